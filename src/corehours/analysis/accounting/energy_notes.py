"""State which hours have no energy figure and which energy has no emissions, and the setting that would supply them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from corehours.analysis.accounting.emissions import build_carbon_coverage
from corehours.analysis.accounting.pieces import WEIGHT, build_pieces
from corehours.common.units import format_number
from corehours.errors import format_count, log_note, warn
from corehours.model import intervals
from corehours.model.intervals import END, START
from corehours.model.selection import Selection
from corehours.model.tables import Tables
from corehours.model.timelines import CLOSE_OPEN_BOUNDS

POWER_HINT = "set `idle_watts` and `peak_watts` in the site file's `node_groups`"
GPU_POWER_HINT = "set `gpus`, `gpu_idle_watts` and `gpu_peak_watts` in the site file's `node_groups`"
_HINT_BY_FACT = {
    "size": "the source does not record their cores or duration",
    "node_list": "the source does not record their nodes",
    "power": POWER_HINT,
    "cores": "the site file's `node_groups` must give the `cores` of all their nodes, for the time at which they ran",
    "gpu_count": "the source does not record how many GPUs they held",
    "gpu_power": GPU_POWER_HINT,
}
_MAX_NODE_LIST_LENGTH = 60
_ENERGY = pl.col("energy_kwh")


class EnergyGaps(NamedTuple):
    """What the energy and emissions of one partition's selected jobs omit."""

    job_count: int = 0  # of those without a figure
    core_hours: float = 0  # likewise
    largest_job: dict[str, Any] | None = None  # its `core_hours`, `entity`, `node_list` and missing `fact`
    uncovered_energy: float = 0  # in kWh, consumed on a cluster or at a time without a PUE or an intensity
    has_measurements: bool = False


def find_energy_gaps(partition: Selection, pieces: pl.DataFrame | None = None) -> EnergyGaps:
    """A step. It is cheap if another step has computed the energy of `partition`, and passes its selected `pieces`."""
    tables = partition.tables
    if not tables.energy.is_available:
        return EnergyGaps()
    if pieces is None:
        pieces = build_pieces(partition, ["started", "cores", "duration", "energy_kwh"], {})
    jobs = (
        pieces.lazy()
        .with_columns(core_hours=pl.col("cores") * pl.col("duration") * WEIGHT / 3600)
        .filter(_ENERGY.is_null(), pl.col("started").ne_missing(False), pl.col("core_hours").ne_missing(0))
        .select("entity", "core_hours")
        .collect()
    )
    return EnergyGaps(
        job_count=jobs["entity"].n_unique(),
        core_hours=float(jobs["core_hours"].sum()),
        largest_job=_describe_largest_job(tables, jobs),
        uncovered_energy=_sum_uncovered_job_energy(partition),
        has_measurements=any(cluster.energy_columns["is_measured"].any() for cluster in tables.energy.clusters),
    )


def report_energy_gaps(tables: Tables, gaps: Sequence[EnergyGaps]) -> None:
    """Merge and report the `gaps` of all partitions."""
    if not tables.energy.is_available:
        return
    _report_jobs_without_energy(tables, gaps)
    # A file does not state whether it omits other users' jobs, as an accounting command may by default.
    may_omit_users = any(gap.has_measurements for gap in gaps) and not tables.window and tables.are_all_jobs_visible
    if may_omit_users and tables.job_source.list_values("user").count() == 1:
        log_note(
            "the source has only one user's jobs, so a measurement may include other users' jobs on the same "
            "nodes; export the jobs of all users"
        )
    settings = "`pue` and `carbon_intensity` in the site file"
    if _select_complete_carbon_rows(tables).is_empty():
        log_note(f"the emissions are unknown; set {settings}")
    elif excluded_energy := sum(gap.uncovered_energy for gap in gaps):
        warn(f"the emissions exclude {format_number(excluded_energy)} kWh; set {settings} for every cluster and time")


def sum_uncovered_energy(tables: Tables, pieces: pl.DataFrame) -> float:
    """Return the `energy_kwh` that `pieces` consumed on a cluster or at a time without a PUE or an intensity."""
    if _select_complete_carbon_rows(tables).is_empty():
        return 0
    return float(pieces.select((_ENERGY * (1 - build_carbon_coverage(tables)).round(9)).sum()).item())


def _select_complete_carbon_rows(tables: Tables) -> pl.DataFrame:
    return tables.site.carbon.drop_nulls(["pue", "carbon_intensity"])


def _sum_uncovered_job_energy(partition: Selection) -> float:
    tables = partition.tables
    carbon = _select_complete_carbon_rows(tables)
    if carbon.is_empty() or _has_full_coverage(tables, carbon):
        return 0
    pieces = build_pieces(partition, ["cluster", "energy_kwh"], {})
    return sum_uncovered_energy(tables, pieces.with_columns(_ENERGY * WEIGHT))


def _has_full_coverage(tables: Tables, carbon: pl.DataFrame) -> bool:
    """Return whether `carbon` has no gap in the time of any cluster's jobs. This test is cheap."""
    offsets = {bound: tables.clock.to_offset_column(f"{bound}_time") for bound in ("start", "end")}
    covered = intervals.merge_intervals(
        carbon.select("cluster", **offsets).with_columns(CLOSE_OPEN_BOUNDS), ["cluster"]
    )
    for cluster in tables.energy.clusters:
        times = cluster.jobs.select(CLOSE_OPEN_BOUNDS)
        is_covering = pl.col("cluster").eq_missing(cluster.name) | pl.col("cluster").is_null()
        if (
            times.height
            and covered.filter(is_covering, START <= times["start"].min(), END >= times["end"].max()).is_empty()
        ):
            return False
    return True


def _describe_largest_job(tables: Tables, jobs: pl.DataFrame) -> dict[str, Any] | None:
    if jobs.is_empty():
        return None
    core_hours = pl.col("core_hours")
    job = jobs.filter(core_hours.eq_missing(core_hours.max())).max()
    facts = pl.concat(cluster.find_missing_facts(job["entity"].to_list()) for cluster in tables.energy.clusters)
    return job.hstack(facts).row(0, named=True)


def _report_jobs_without_energy(tables: Tables, gaps: Sequence[EnergyGaps]) -> None:
    """Warn about the selected jobs that have no figure. The missing fact of the largest one gives the hint."""
    candidates = [gap.largest_job for gap in gaps if gap.largest_job]
    if not candidates:
        return
    largest_job = max(candidates, key=lambda job: (job["core_hours"] or 0, job["entity"]))
    hint, node_list = _HINT_BY_FACT[largest_job["fact"]], largest_job["node_list"]
    if not tables.site.capacity["idle_watts"].count():
        hint = POWER_HINT
    elif node_list and len(node_list) <= _MAX_NODE_LIST_LENGTH:
        hint += f" (the largest ran on {node_list})"
    hours = f" with {format_number(total)} core hours" if (total := sum(gap.core_hours for gap in gaps)) else ""
    warn(f"no energy figure for {format_count(sum(gap.job_count for gap in gaps), 'job')}{hours}; {hint}")
