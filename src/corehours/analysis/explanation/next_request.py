"""The advice of `waste` for one job, as findings and as directives."""

import math
from collections.abc import Iterator

import polars as pl

from corehours.analysis.accounting.job_needs import HEADROOM
from corehours.analysis.explanation.subject import Finding, Subject
from corehours.model.jobs.job_groups import REQUESTED_CORES
from corehours.schedulers.directives import RequestChange
from corehours.schedulers.registry import build_directives

# The causes that are not here only repeat the outcome.
_TOPIC_BY_CAUSE = {
    "idle_cores": "cpu",
    "too_many_cores_per_gpu": "cpu",
    "too_many_nodes": "cpu",
    "unused_nodes": "cpu",
    "oversized_memory": "memory",
    "too_much_memory_per_gpu": "memory",
    "out_of_memory": "memory",
    "idle_gpus": "gpu",
    "timeout": "time",
    "oversized_time_limit": "time",
}
_RESOURCES = ("nodes", "cores", "gpus", "memory", "walltime")


def describe_advice(losses: pl.DataFrame, prefix: str) -> Iterator[Finding]:
    """Yield a finding for each of `losses`, which are rows of `waste`. Each message starts with `prefix`."""
    for cause, suggestion in losses.select("cause", "suggestion").rows():
        if cause in _TOPIC_BY_CAUSE:
            yield Finding(_TOPIC_BY_CAUSE[cause], cause, prefix + suggestion)


def describe_directives(subject: Subject, losses: pl.DataFrame, peak_memory: float | None) -> Iterator[Finding]:
    """Yield the lines that apply the suggestions of `losses`. `peak_memory` is the largest in the job group."""
    # Where two causes suggest different amounts, the larger one suffices for both.
    maxima = losses.select(**{name: pl.max(f"suggested_{name}") for name in _RESOURCES}).row(0, named=True)
    suggested = {name: amount for name, amount in maxima.items() if amount is not None}
    job, cores = subject.first_part, subject.parts.select(REQUESTED_CORES).item(0, 0)
    # The components of a heterogeneous job have separate requests.
    if not suggested or not cores or (subject.parts.height > 1 and not job["array_id"]):
        return
    old_nodes = job["nodes"] or 1
    old_totals = {"cores": cores, "gpus": job["gpus"], "memory": job["requested_memory"]}
    totals = {name: suggested.get(name, total) for name, total in old_totals.items()}
    # The job needs enough nodes for each resource, if no node gets more of it than before.
    needed_nodes = max(math.ceil(old_nodes * totals[name] / total) for name, total in old_totals.items() if total)
    nodes: int = suggested.get("nodes") or min(needed_nodes, old_nodes)
    if nodes < old_nodes and "unused_nodes" in losses["cause"]:
        # The remaining nodes keep their shares.
        for name in ("memory", *({"cores", "gpus"} - suggested.keys())):
            totals[name] = totals[name] and totals[name] * nodes / old_nodes
    elif "nodes" in suggested and "memory" not in suggested and totals["memory"] and peak_memory:
        totals["memory"] = min(totals["memory"], max(peak_memory * HEADROOM, totals["memory"] * nodes / old_nodes))
    request = RequestChange(
        nodes=nodes,
        cores=math.ceil(totals["cores"] / nodes),
        gpus=totals["gpus"] and math.ceil(totals["gpus"] / nodes),
        memory=totals["memory"] and totals["memory"] / nodes,
        walltime=suggested.get("walltime"),
        changes=frozenset(suggested),
    )
    for line in build_directives(job["scheduler"], request):
        yield Finding("next_time", "directive", line)
