"""The machine's energy and emissions, divided into those of the selected jobs, of other jobs, and of idle resources."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from corehours.analysis.accounting.capacity import Capacity, match_selected_nodes, resolve_capacity
from corehours.analysis.accounting.cluster_scope import describe_intervals, find_import_gaps, iter_memberships
from corehours.analysis.accounting.emissions import build_emissions
from corehours.analysis.accounting.energy_notes import (
    GPU_POWER_HINT,
    POWER_HINT,
    EnergyGaps,
    find_energy_gaps,
    report_energy_gaps,
    sum_uncovered_energy,
)
from corehours.analysis.accounting.usage_amounts import sum_amounts
from corehours.analysis.accounting.window import Window, resolve_window, select_coverage
from corehours.analysis.groups import GroupKeys, create_group_keys, restore_group_names
from corehours.analysis.result_types import cast_to_schema
from corehours.common.units import format_number
from corehours.errors import MissingDataError, log_note, warn
from corehours.model import intervals, time_axis, timelines
from corehours.model.energy import JOULES_PER_KWH
from corehours.model.energy.cluster_energy import HAS_POWER
from corehours.model.energy.idle_power import compute_idle_power
from corehours.model.expressions import divide_or_null, has_rows, round_total, sum_or_null
from corehours.model.filters import require_entity_columns
from corehours.model.intervals import END, LENGTH, START
from corehours.model.names import Names, parse_names
from corehours.model.partitions import split_selection, split_time
from corehours.model.selection import Selection

_ACTIVITIES = ("allocated", "other", "idle")
_AMOUNTS = ("core_hours", "energy_kwh", "emissions_kg")
_ENERGY, _CORE_HOURS = pl.col("energy_kwh"), pl.col("core_hours")


def compute_energy(selection: Selection, by: Names | None = None, *, every: str | float | None = None) -> pl.DataFrame:
    """Return the result of `Trace.energy`, which documents the parameters."""
    tables, clock = selection.tables, selection.tables.clock
    groups = [name for name in dict.fromkeys(parse_names(by or [])) if name not in ("activity", "energy_basis")]
    require_entity_columns(tables, groups)
    keys = create_group_keys(groups)
    capacity = resolve_capacity(selection, "cpu", None, includes_host_jobs=False)
    window = resolve_window(selection, capacity)
    if window is None:
        if tables.has_jobs:
            cause = "the source does not record when its jobs ran, so the idle time is unknown; see `usage`"
            raise MissingDataError(tables.append_column_hint("start_time", cause))
        window = Window(0.0, 0.0)
    log_note(f"window: {clock.format_offset(window.start)} to {clock.format_offset(window.end)}")
    if every is None:
        bins = pl.DataFrame({"bin": [0], "start": [window.start], "end": [window.end]})
    else:
        bins = clock.build_bins(every, *window)
    edges = time_axis.get_bin_edges(bins)

    selection = replace(selection, since=window.start, until=window.end)
    machine = replace(selection, conditions=selection.cluster_conditions)
    job_parts = split_selection(selection, job_filter=selection.machine_filter, relative_size=0.5).map_step(
        _sum_job_energy, list(_iter_other_jobs(selection, capacity)), keys, edges
    )
    job_totals, job_gaps = zip(*job_parts, strict=True)
    coverage = select_coverage(machine, capacity)
    if not (import_gaps := find_import_gaps(coverage, window)).is_empty():
        warn(f"the energy excludes the time without imports {describe_intervals(clock, import_gaps)}")
    idle_parts = list(
        split_time(machine, relative_size=0.5).map_step(_sum_idle_energy, capacity, coverage, keys, edges)
    )
    report_energy_gaps(
        tables, [*job_gaps, *(EnergyGaps(uncovered_energy=part.uncovered_energy) for part in idle_parts)]
    )
    _report_unknown_idle_energy(machine, idle_parts)

    parts = [*job_totals, *(part.totals for part in idle_parts)]
    result = _sum_parts(pl.concat(parts, how="diagonal_relaxed"), keys)
    if every is not None:
        periods = bins.with_columns(
            period=clock.to_timestamp_column(pl.col("time")), period_name=clock.name_bins(every, bins["time"])
        )
        result = result.join(periods, "bin", maintain_order="left").select(
            "period", "period_name", *result.columns, START, END
        )
    return cast_to_schema(restore_group_names(result.drop("bin"), keys))


def _sum_parts(parts: pl.DataFrame, keys: GroupKeys) -> pl.DataFrame:
    """Sum `parts`, add their `share` of the bin, and sort the groups of each activity by their energy."""
    activity_rank = pl.col("activity").cast(pl.Enum(_ACTIVITIES))
    group_energy = _ENERGY.sum().over("bin", "activity", *keys)
    share = round_total(divide_or_null(_ENERGY, _ENERGY.sum().over("bin")))
    return (
        parts.group_by("bin", *keys, "activity", "energy_basis")
        .agg(round_total(sum_or_null(pl.col(name))) for name in _AMOUNTS)
        .filter((_CORE_HOURS > 0) | (_ENERGY > 0))
        .sort("bin", activity_rank, -group_energy, *keys, pl.col("energy_basis") != "measured", nulls_last=True)
        .select("bin", *keys, "activity", "core_hours", "energy_kwh", "energy_basis", "emissions_kg", share=share)
    )


class _OtherJobs(NamedTuple):
    """The fields in which a selection of unselected jobs differs from that of the selected ones."""

    conditions: tuple[pl.Expr, ...]
    since: float
    until: float
    nodes: frozenset[str] | None


class _IdleEnergy(NamedTuple):
    totals: pl.DataFrame
    is_known: bool  # whether the idle resources are known at any time
    uncovered_energy: float  # see `EnergyGaps`
    unrated_core_hours: float
    unrated_gpu_hours: float


def _iter_other_jobs(selection: Selection, capacity: Capacity) -> Iterator[_OtherJobs]:
    """Yield disjoint selections of the unselected jobs that ran on the selected clusters and nodes."""
    if len(selection.conditions) == len(selection.cluster_conditions):
        return
    conditions = (*selection.cluster_conditions, ~pl.all_horizontal(selection.conditions))
    others = _OtherJobs(conditions, selection.since, selection.until, selection.nodes)
    if selection.queues is None:
        yield others
    elif capacity.origin != "cluster":
        yield others._replace(conditions=(*conditions, pl.col("queue").is_in(list(selection.queues))))
    else:
        # Queues can share nodes, so the jobs of other queues also consume the energy of the selected nodes.
        for cluster, start, end, nodes in iter_memberships(capacity):
            since, until = max(start, selection.since), min(end, selection.until)
            if since < until:
                yield _OtherJobs((*conditions, selection.tables.cluster_name.eq_missing(cluster)), since, until, nodes)


def _sum_job_energy(
    partition: Selection, other_jobs: list[_OtherJobs], keys: GroupKeys, edges: pl.Series
) -> tuple[pl.DataFrame, EnergyGaps]:
    totals = [_sum_jobs(partition, keys, edges, "allocated")]
    for others in other_jobs:
        totals.append(_sum_jobs(replace(partition, **others._asdict()), _select_cluster_keys(keys), edges, "other"))
    machine = replace(partition, conditions=partition.cluster_conditions)
    return pl.concat(totals, how="diagonal_relaxed"), find_energy_gaps(partition if partition.queues else machine)


def _select_cluster_keys(keys: GroupKeys) -> GroupKeys:
    return {key: name for key, name in keys.items() if name == "cluster"}


def _sum_jobs(selection: Selection, keys: GroupKeys, edges: pl.Series, activity: str) -> pl.DataFrame:
    totals = sum_amounts(selection, _AMOUNTS, [*keys.values(), "energy_basis"], edges)
    totals.columns = ["bin", *keys, "energy_basis", *_AMOUNTS]
    # Jobs that name no cluster belong to the only one.
    for key in (key for key, name in keys.items() if name == "cluster"):
        totals = totals.with_columns(totals.select(cluster=key).select(selection.tables.cluster_name.alias(key)))
    return totals.with_columns(activity=pl.lit(activity))


def _sum_idle_energy(
    machine: Selection, capacity: Capacity, coverage: pl.DataFrame, keys: GroupKeys, edges: pl.Series
) -> _IdleEnergy:
    pieces = _build_idle_pieces(machine, capacity, coverage, edges)
    cluster_keys = _select_cluster_keys(keys)
    totals = (
        _list_idle_amounts(machine, pieces, cluster_keys)
        .group_by("bin", *cluster_keys, "activity", "energy_basis")
        .agg(sum_or_null(pl.col(name)) for name in _AMOUNTS)
    )
    unrated_hours = pieces.select((pl.col("unrated_cores", "unrated_gpus") * LENGTH).sum() / 3600).row(0)
    return _IdleEnergy(totals, not pieces.is_empty(), sum_uncovered_energy(machine.tables, pieces), *unrated_hours)


def _build_idle_pieces(
    machine: Selection, capacity: Capacity, coverage: pl.DataFrame, edges: pl.Series
) -> pl.DataFrame:
    """Return the steps of `compute_idle_power` for each `cluster` and `bin`, with their `energy_kwh`."""
    columns = ["start", "end", "watts", "rated_cores", "unrated_cores", "unrated_gpus"]
    steps = [pl.DataFrame(schema={**dict.fromkeys(columns, pl.Float64), "cluster": pl.String})]
    if capacity.origin == "cluster" and edges[0] < edges[-1]:
        is_selected = None if machine.queues is None and machine.nodes is None else match_selected_nodes(machine)
        steps += (
            compute_idle_power(cluster, is_selected).with_columns(cluster=pl.lit(cluster.name, pl.String))
            for cluster in machine.tables.energy.clusters
            if cluster.name in capacity.clusters.to_list()
        )
    selected_steps = intervals.clip_intervals(pl.concat(steps), machine.since, machine.until)
    pieces = intervals.split_intervals(_clip_to_imports(selected_steps, coverage), edges)
    return pieces.with_columns(energy_kwh=pl.col("watts") * LENGTH / JOULES_PER_KWH)


def _clip_to_imports(steps: pl.DataFrame, coverage: pl.DataFrame) -> pl.DataFrame:
    """Drop the time for which a store that is filled from a scheduler lacks the jobs, since that is not idle time."""
    unlimited_steps = steps.join(coverage, "cluster", "anti", nulls_equal=True)
    return pl.concat(
        [unlimited_steps, timelines.intersect_timelines(steps, coverage, ["cluster"]).select(steps.columns)]
    )


def _list_idle_amounts(machine: Selection, pieces: pl.DataFrame, cluster_keys: GroupKeys) -> pl.DataFrame:
    """Return rows for the idle resources that have power settings, and rows without a basis for the other cores."""
    hours = LENGTH / 3600
    rated = pieces.select(
        "bin", "energy_kwh", **cluster_keys, energy_basis=pl.lit("estimated"), core_hours=pl.col("rated_cores") * hours,
        emissions_kg=build_emissions(machine.tables),
    )  # fmt: skip
    unrated = pieces.select("bin", **cluster_keys, core_hours=pl.col("unrated_cores") * hours)
    return pl.concat([rated, unrated], how="diagonal").with_columns(activity=pl.lit("idle"))


def _report_unknown_idle_energy(machine: Selection, parts: list[_IdleEnergy]) -> None:
    tables = machine.tables
    if not tables.energy.is_available:
        log_note(f"no job has a measurement of its energy; to estimate it, {POWER_HINT}")
        return
    core_hours = sum(part.unrated_core_hours for part in parts)
    gpu_hours = sum(part.unrated_gpu_hours for part in parts)
    if not tables.are_all_jobs_visible:
        log_note("other users' jobs are not visible, so their energy and the idle energy are unknown")
    elif not any(part.is_known for part in parts) and machine.since < machine.until:
        log_note(f"the idle energy is unknown; {POWER_HINT}")
    elif core_hours:
        nodes = tables.cluster_capacity.filter(role="provided", resource="cpu")
        hint = POWER_HINT if has_rows(nodes.remove(HAS_POWER)) else "the source does not record which nodes were idle"
        warn(f"no energy figure for {format_number(core_hours)} idle core hours; {hint}")
    elif gpu_hours:
        warn(f"no energy figure for {format_number(gpu_hours)} idle GPU hours; {GPU_POWER_HINT}")
