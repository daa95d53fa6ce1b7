"""Apply the advice of `waste` on earlier jobs to the later jobs of the same groups, and count what it would cause."""

import math
import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import polars as pl

import corehours
from corehours.model.jobs.job_groups import add_job_groups

GIB = 1 << 30
_REDUCING_CAUSES = ["oversized_time_limit", "oversized_memory", "too_much_memory_per_gpu"]
_TIME_LIMITS = [hours * 3600 for hours in (1, 2, 4, 8, 12, 24, 48, 72)]
_NAME_FORMATS = ("run_{number}", "nf-WORKFLOW_PROCESS_(sample{number})", "model", "md{number}_T300")


@dataclass(frozen=True)
class BacktestResult:
    later_jobs: int
    advised_jobs: int  # the later jobs whose time limit or memory the advice reduced
    killed_jobs: int  # those of them that exceed a reduced request, but not their original one
    saved_time_share: float  # of cores times time limit, over all later jobs
    saved_memory_share: float  # of requested memory times duration, over all later jobs

    @property
    def killed_share(self):
        return self.killed_jobs / self.advised_jobs if self.advised_jobs else 0.0


def run_backtest(trace, part_count):
    """Cut the jobs into `part_count` parts by submit time, and advise each part from the jobs that ended before it.

    Return two results. A suggestion reads "X instead of Y", so the first leaves out the jobs that request more than Y.
    The second lowers their requests too.
    """
    jobs = add_job_groups(trace.jobs().lazy()).filter(pl.col("duration") > 0).sort("submit_time").collect()
    cuts = [jobs.height * index // part_count for index in range(1, part_count + 1)]
    parts = []
    for first, end in pairwise(cuts):
        waste = trace.filter(where=pl.col("end_time") < jobs["submit_time"][first]).waste()
        parts.append(jobs[first:end].join(_list_reductions(waste, jobs), "job_group", "left"))
    later_jobs = pl.concat(parts)
    return tuple(_apply_advice(later_jobs, lowers_larger_requests) for lowers_larger_requests in (False, True))


def _apply_advice(jobs, lowers_larger_requests):
    limit, memory, duration = pl.col("requested_walltime"), pl.col("requested_memory"), pl.col("duration")
    new_limit, new_memory = (
        pl.when(suggestion < request, (request <= replaced_request) | lowers_larger_requests).then(suggestion)
        for request, suggestion, replaced_request in (
            (limit, pl.col("suggested_walltime"), pl.col("replaced_walltime")),
            (memory, pl.col("suggested_memory"), pl.col("replaced_memory")),
        )
    )
    peak = pl.col("max_used_memory")
    is_killed = ((duration > new_limit) & (duration < limit)) | ((peak > new_memory) & (peak < memory))
    totals = jobs.select(
        later_jobs=pl.len(),
        advised_jobs=pl.coalesce(new_limit, new_memory).count(),
        killed_jobs=is_killed.sum(),
        saved_time_share=((limit - new_limit) * pl.col("cores")).sum() / (limit * pl.col("cores")).sum(),
        saved_memory_share=((memory - new_memory) * duration).sum() / (memory * duration).sum(),
    )
    return BacktestResult(**totals.fill_nan(0).row(0, named=True))


def _list_reductions(waste, jobs):
    """Return the smaller time limit and memory that `waste` suggests for each `job_group`, and what they replace."""
    steps = jobs.filter("is_step")["group_name"].unique().implode()
    rows = waste.lazy().filter(pl.col("cause").is_in(_REDUCING_CAUSES))
    rows = rows.with_columns(cores="requested_cores", workflow_step=pl.when(pl.col("name").is_in(steps)).then("name"))
    replaced_requests = {
        f"replaced_{name}": pl.col(f"requested_{name}").filter(pl.col(f"suggested_{name}").is_not_null()).max()
        for name in ("walltime", "memory")
    }
    groups = add_job_groups(rows).group_by("job_group")
    return groups.agg(pl.max("suggested_walltime", "suggested_memory"), **replaced_requests).collect()


def generate_job_groups(seed, group_count):
    """Return a trace of one year, with groups of 2 to 300 jobs whose usage is log-normal and may drift."""
    rng = random.Random(seed)
    jobs = [job for index in range(group_count) for job in _generate_group(rng, f"user{index}")]
    frame = pl.DataFrame(jobs).with_columns(job_id=pl.int_range(1, pl.len() + 1), memory_basis=pl.lit("job"))
    return corehours.load(frame, timezone="UTC")


def _generate_group(rng, user):
    name_format, cores = rng.choice(_NAME_FORMATS), rng.choice((1, 4, 16, 64))
    limit, memory = rng.choice(_TIME_LIMITS), rng.choice((4, 16, 64, 256)) * GIB
    median_duration, median_peak = limit * 0.02 * 40 ** rng.random(), memory * 0.03 * 25 ** rng.random()
    time_sigma, memory_sigma = rng.choice((0.05, 0.2, 0.5, 1.0)), rng.choice((0.02, 0.1, 0.3, 0.6))
    drift = rng.choice((1, 1, 0.7, 1.5))  # of the medians, from the group's first day to its last
    first_day, day_count = rng.uniform(0, 200), rng.uniform(5, 165)
    for number in range(round(2 * 150 ** rng.random())):
        progress = rng.random()
        duration = math.ceil(median_duration * drift**progress * rng.lognormvariate(0, time_sigma))
        peak = round(median_peak * drift**progress * rng.lognormvariate(0, memory_sigma))
        state = "timeout" if duration >= limit else "out_of_memory" if peak >= memory else "completed"
        if rng.random() < 0.05:
            state, duration = "failed", math.ceil(duration * rng.random())
        submit_time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=first_day + progress * day_count)
        yield {
            "user": user,
            "name": name_format.format(number=number),
            "state": state,
            "submit_time": submit_time,
            "start_time": submit_time,
            "end_time": submit_time + timedelta(seconds=min(duration, limit)),
            "cores": cores,
            "requested_walltime": limit,
            "requested_memory": memory,
            "max_used_memory": min(peak, memory),
        }
