"""Turn a simulated schedule into the tables of a trace, so that every analysis works on it."""

import math
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from corehours.model import tables as model_tables
from corehours.model.expressions import divide_or_null
from corehours.model.intervals import START
from corehours.model.selection import Selection
from corehours.model.table_registry import TABLES, conform_to_table
from corehours.simulation.calibration.evidence import build_capacity_steps
from corehours.simulation.conversion import fetch_jobs
from corehours.simulation.experiment import Experiment, Outcome
from corehours.simulation.inputs import Machine

_COPIED_TABLES = ("accounts", "account_limits", "usage_factors")
# These describe the nodes, the wait or the counters of the recorded run.
_RECORDED_ONLY_COLUMNS = (
    "node_list",
    "node_usage",
    "consumed_energy",
    "pending_reason",
    "recorded_wait",
    "fingerprint",
)
_SIMULATED_COLUMNS = ("cluster", "cores", "nodes", "gpus", "duration")
_COPY, _IS_RESIZED = pl.col("copy"), pl.col("is_resized")
JOB_ID = pl.when(_COPY > 0).then(pl.format("{}-copy{}", "job_id", _COPY)).otherwise("job_id")


def build_schedule_selection(
    experiment: Experiment, outcome: Outcome, overrides: Mapping[str, pl.Expr] = frozendict()
) -> Selection:
    """Return a selection whose jobs are those of `outcome`, in the same order, and whose machine is its machine.

    `overrides` replaces columns of the jobs.
    """
    tables = experiment.scope.tables
    capacity = pl.concat(
        _list_capacity(tables, model.name, machine)
        for model, machine in zip(experiment.models, outcome.machines, strict=True)
    )
    recorded = {name: table for name, table in tables.recorded.items() if name in _COPIED_TABLES}
    schedule_tables = model_tables.Tables(
        recorded={
            **recorded,
            "jobs": _list_jobs(experiment, outcome).with_columns(**overrides),
            "capacity": capacity.filter(pl.col("node").is_null()),
        },
        timezone=tables.timezone,
        sources=tables.sources,
        parse_errors=tables.parse_errors,
        column_hints={},
        site=replace(tables.site, capacity=capacity.drop_nulls("node")),
    )
    selection = Selection(schedule_tables)
    is_selected = outcome.jobs["is_selected"]
    if is_selected.all():
        return selection
    return selection.add_condition(pl.col("entity").is_in(is_selected.arg_true().cast(pl.Int64).implode()))


def _list_jobs(experiment: Experiment, outcome: Outcome) -> pl.DataFrame:
    to_timestamp = experiment.scope.tables.clock.to_timestamp_column
    names = [name for name in TABLES["jobs"].columns if name not in (*_RECORDED_ONLY_COLUMNS, *_SIMULATED_COLUMNS)]
    recorded_jobs = fetch_jobs(experiment.scope, columns=("entity", "gpus", *names))
    schedule = outcome.jobs.select(
        "entity", "copy", "is_resized", "submit", "arrival", "start", "time_limit", "memory", *_SIMULATED_COLUMNS
    )
    memory, gpus = pl.col("memory"), pl.col("gpus")
    gpu_load = pl.col("gpu_efficiency") * pl.col("gpus_recorded")
    gpu_efficiency = pl.when(_IS_RESIZED).then(divide_or_null(gpu_load, gpus).clip(0, 1)).otherwise("gpu_efficiency")
    jobs = schedule.join(recorded_jobs, "entity", "left", suffix="_recorded", maintain_order="left").with_columns(
        # The scheduler's weights are unknown, and the other measurements refer to the recorded size.
        pl.when(~_IS_RESIZED).then(pl.col("billing", "unused_gpus", "unused_nodes")),
        pl.col("requested_cores").clip(upper_bound=pl.when(_IS_RESIZED).then("cores")),
        pl.col("requested_gpus").clip(upper_bound=pl.when(_IS_RESIZED).then("gpus")),
        pl.col("requested_memory", "allocated_memory").clip(upper_bound=memory),
        gpu_efficiency=gpu_efficiency,
        job_id=JOB_ID,
        submit_time=to_timestamp(pl.col("submit")),
        start_time=to_timestamp(START),
        end_time=pl.when(pl.col("state").ne_missing("running")).then(to_timestamp(START + pl.col("duration"))),
        requested_walltime="time_limit",
        started=True,
    )
    return conform_to_table(jobs.lazy().select(*names, *_SIMULATED_COLUMNS), "jobs").collect()


def _list_capacity(tables: model_tables.Tables, cluster: str | None, machine: Machine) -> pl.DataFrame:
    """Return the rows of `capacity` for a pool's size, or for each node a copy of those of its original."""
    if machine.node_names is None:
        steps = build_capacity_steps(machine, include_downtime=True)
        bounds = pl.Series([*steps.times, math.inf]).replace([-math.inf, math.inf], None)
        rows = pl.LazyFrame({"start": bounds[:-1], "end": bounds[1:], "amount": steps.values[1:]}).select(
            "amount",
            cluster=pl.lit(cluster, pl.String),
            resource=pl.lit("cpu"),
            role=pl.lit("total"),
            start_time=tables.clock.to_timestamp_column(START),
            end_time=tables.clock.to_timestamp_column(pl.col("end")),
        )
    else:
        nodes = pl.LazyFrame({"node": list(map(str, machine.node_names))})
        nodes = nodes.with_columns(copy=pl.int_range(pl.len()).over("node"))
        rows = tables.capacity.filter(pl.col("cluster").eq_missing(cluster), pl.col("entity").is_null())
        name = pl.when(_COPY > 0).then(pl.format("copy{}-{}", _COPY, "node")).otherwise("node")
        rows = rows.join(nodes, "node", maintain_order="left_right").with_columns(node=name)
    return conform_to_table(rows, "capacity").select(TABLES["capacity"].columns).collect()
