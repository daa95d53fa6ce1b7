"""Collect the findings about a job, in the order of their topics."""

import polars as pl

from corehours.analysis.accounting.waste import stream_waste
from corehours.analysis.explanation import next_request, nodes, outcome
from corehours.analysis.explanation.context import JobContext, build_evidence_tables
from corehours.analysis.explanation.subject import Finding, JobSpec, Subject, find_subject
from corehours.analysis.explanation.usage import describe_usage
from corehours.analysis.explanation.wait import explain_wait
from corehours.model.jobs.gpu_peaks import mask_unreliable_peaks
from corehours.model.schema import UNFINISHED_STATES
from corehours.model.selection import Selection

TOPICS = ("job", "outcome", "wait", "cpu", "memory", "gpu", "time", "balance", "nodes", "cost", "next_time")


def compute_explanation(
    selection: Selection, job: JobSpec, *, cluster: str | None = None, threads_per_core: int | None = None
) -> pl.DataFrame:
    """Return the result of `Trace.explain`, which documents the parameters."""
    subject = find_subject(selection, job, cluster)
    context = JobContext(subject)
    group = _select_job_group(subject, context)
    is_subject = group.tables.job_index < subject.attempts.height
    jobs = group.jobs.drop("node_list", "energy_kwh", "energy_basis").collect(engine="in-memory")
    jobs = mask_unreliable_peaks(jobs, group.tables.job_source.get_statistics)
    parts = jobs.filter(is_subject).unique("job_id", keep="last", maintain_order=True)
    similar_jobs = jobs.filter(~is_subject, state="completed")
    suspects = nodes.find_suspects(subject, context, similar_jobs)

    model_job = _find_model_job(subject, similar_jobs)
    has_ended_job = not jobs["state"].is_in(UNFINISHED_STATES).fill_null(False).all()
    losses = stream_waste(
        # Without an ended job, `waste` would note that none has a CPU time.
        group.add_condition(pl.lit(has_ended_job)),
        threads_per_core=threads_per_core,
        assessed=is_subject if model_job.is_empty() else pl.col("entity") == model_job["entity"].item(),
        suspect_nodes=suspects,
    ).collect()
    peak_memory = jobs.filter(memory_basis="job").select(pl.max("max_used_memory")).item()
    findings = [
        *outcome.describe_job(subject),
        *outcome.describe_outcome(subject),
        *explain_wait(subject, context),
        *describe_usage(subject.tables, parts, similar_jobs),
        *next_request.describe_advice(losses, "".join(f"as for job {job_id}: " for job_id in model_job["job_id"])),
        *nodes.describe_balance(subject),
        *nodes.describe_suspects(subject, context, suspects),
        *outcome.describe_cost(subject, float(losses["lost_core_hours"].sum()) if model_job.is_empty() else 0),
        *next_request.describe_directives(subject, losses, peak_memory),
    ]
    findings.sort(key=lambda finding: TOPICS.index(finding.topic))
    rows = pl.DataFrame(findings, dict.fromkeys(Finding._fields, pl.String), orient="row")
    return rows.select(pl.lit(subject.job_id).alias("job_id"), pl.all())


def _select_job_group(subject: Subject, context: JobContext) -> Selection:
    """Select the subject's attempts, which get the lowest job indexes, and then the similar jobs."""
    records = pl.concat([subject.records, context.similar_jobs])
    frames = [records]
    if subject.attempts["peak_gpus"].count():
        # Only the GPU jobs of other users may show whether the recorded peaks are reliable.
        is_selected = pl.col("job_id").is_in(records["job_id"].implode())
        frames.append(context.neighbors.scan_jobs().drop_nulls("peak_gpus").remove(is_selected).collect())
    tables = build_evidence_tables(subject.tables, pl.concat(frames))
    return Selection(tables).add_condition(tables.job_index < records.height)


def _find_model_job(subject: Subject, similar_jobs: pl.DataFrame) -> pl.DataFrame:
    """For a subject that has not ended, return the nearest of `similar_jobs` with the same request, if there is one."""
    if not subject.parts["state"].is_in(UNFINISHED_STATES).fill_null(False).all():
        return similar_jobs.clear()
    request = (pl.col(name).eq_missing(subject.first_part[name]) for name in ("requested_memory", "requested_walltime"))
    return similar_jobs.filter(request).head(1)
