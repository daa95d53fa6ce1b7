"""A model of each selected cluster, calibrated once, on which the baseline and the scenarios run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from corehours.errors import MissingDataError, UsageError, format_count, log_note, require_known, warn
from corehours.model.intervals import START
from corehours.model.selection import Selection
from corehours.simulation.calibration.parameters import Calibration
from corehours.simulation.calibration.record import Record
from corehours.simulation.conversion import build_jobs, build_machine, encode_groups, fetch_jobs
from corehours.simulation.inputs import Integers, Machine, Policy
from corehours.simulation.policies import build_policy
from corehours.simulation.scenarios import Scenario
from corehours.simulation.schedule import run_schedule
lazy from corehours.simulation import demand
lazy from corehours.simulation.calibration.search import fit_calibration

_LIMIT_COLUMNS = ("user", "queue")
_ARRIVAL = pl.col("arrival")


@dataclass(frozen=True, kw_only=True, eq=False)
class ClusterModel:
    name: str | None
    jobs: pl.DataFrame
    machine: Machine
    calibration: Calibration = field(default_factory=Calibration)


class Outcome(NamedTuple):
    """A schedule: the recorded one, or that of a scenario."""

    scenario: Scenario
    jobs: pl.DataFrame  # those that ran; `start` is that of this schedule, and `model` indexes `machines`
    machines: Sequence[Machine]
    unfit_count: int = 0  # the selected jobs that were left out
    unfit_entities: frozenset[int] = frozenset()  # of all the jobs that were left out, also unselected ones


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    selection: Selection  # the jobs to report on
    scope: Selection  # all the jobs that compete with them
    models: Sequence[ClusterModel]
    policy: str | None
    priority: str | None

    @property
    def is_calibrated(self) -> bool:
        return not all(model.calibration.is_empty for model in self.models)

    @property
    def window(self) -> tuple[float, float]:
        """The selected interval, whose bounds may be infinite."""
        return self.selection.window_start, self.selection.until

    def run_scenario(self, scenario: Scenario, *, use_calibration: bool = True) -> Outcome:
        parts, machines = [], self.build_machines(scenario)
        for model, machine in zip(self.models, machines, strict=True):
            jobs = self._change_jobs(model.jobs, scenario)
            if jobs.is_empty():
                parts.append(jobs)
                continue
            calibration = model.calibration if use_calibration else Calibration()
            policy = self._build_policy(model, jobs, scenario)
            if calibration.limits:
                policy = calibration.apply_to_policy(policy, _get_limit_groups(jobs))
            policy = _scale_limits(policy, scenario.limit_scale)
            start = run_schedule(build_jobs(jobs, machine), calibration.apply_to_machine(machine), policy).start
            parts.append(jobs.with_columns(start=pl.Series(start, nan_to_null=True)))
        jobs = pl.concat(parts)
        unfit_jobs = jobs.select("entity", "is_selected", "start").filter(START.is_null())
        unfit_count = int(unfit_jobs["is_selected"].sum())
        return Outcome(scenario, jobs.drop_nulls("start"), machines, unfit_count, frozenset(unfit_jobs["entity"]))

    def build_machines(self, scenario: Scenario) -> list[Machine]:
        machines = [model.machine for model in self.models]
        if scenario.capacity_scale != 1:
            machines = [machine.scale(scenario.capacity_scale) for machine in machines]
        for queue, node_count in scenario.add_nodes.items():
            index = _find_queue(machines, queue, node_count)
            machines[index] = machines[index].add_nodes(queue, node_count)
        return machines

    def calibrate_models(self) -> Experiment:
        models = []
        for model in self.models:
            jobs = model.jobs.with_columns(
                pl.Series(f"{column}_index", encode_groups(model.jobs, column)) for column in _LIMIT_COLUMNS
            )
            record = Record(build_jobs(jobs, model.machine), jobs["start"].to_numpy(), _get_limit_groups(jobs))
            calibration = fit_calibration(record, model.machine, self._build_policy(model, jobs, Scenario()))
            models.append(replace(model, jobs=jobs, calibration=calibration))
        return replace(self, models=models)

    def _build_policy(self, model: ClusterModel, jobs: pl.DataFrame, scenario: Scenario) -> Policy:
        site = self.scope.tables.site
        return build_policy(site, model.name, jobs, scenario.policy or self.policy, scenario.priority or self.priority)

    def _change_jobs(self, jobs: pl.DataFrame, scenario: Scenario) -> pl.DataFrame:
        if scenario.right_size:
            jobs = demand.apply_advice(jobs, self._advice)
        if scenario.accurate_limits:
            jobs = jobs.with_columns(time_limit="duration")
        return jobs if scenario.load_scale == 1 else demand.scale_load(jobs, scenario.load_scale)

    @cached_property
    def _advice(self) -> pl.DataFrame:
        return demand.fetch_advice(self.scope)


def build_experiment(
    selection: Selection,
    *,
    capacity: float | None,
    policy: str | None,
    priority: str | None,
    columns: Sequence[str] = (),
    copied_columns: Mapping[str, str] = frozendict(),
) -> Experiment:
    """Return the uncalibrated models. Their jobs also have `columns`, and `copied_columns` under new names."""
    scope = Selection(selection.tables, selection.cluster_conditions, selection.since, selection.until)
    if capacity is not None and selection.queues is not None:
        scope = scope.add_condition(pl.col("queue").is_in(list(selection.queues)))
    is_selected = pl.col("entity").is_in(fetch_jobs(selection, columns=["entity"])["entity"].implode())
    jobs = fetch_jobs(scope, [*columns, *copied_columns.values()]).with_columns(
        **copied_columns,
        recorded_start="start",
        matches_filters=is_selected,
        is_selected=is_selected & (_ARRIVAL >= selection.window_start).fill_null(True),
        is_resized=False,
        copy=pl.lit(0, pl.Int64),
    )
    if selection.has_time_limits:
        # The jobs that were running or waiting at the start of the window fill the machine, but are not reported.
        end = pl.coalesce(START + pl.col("duration"), _ARRIVAL)
        jobs = jobs.filter(end >= selection.window_start, _ARRIVAL.fill_null(START) < selection.until)
    jobs = _drop_unusable_jobs(selection, jobs)
    clusters = jobs.filter("is_selected")["cluster"].unique().sort().to_list()
    if capacity is not None:
        cluster_jobs = {clusters[0] if len(clusters) == 1 else None: jobs}
    else:
        cluster_jobs = {name: jobs.filter(pl.col("cluster").eq_missing(name)) for name in clusters}
    models = [
        _build_model(name, rows.with_columns(model=index), build_machine(scope, name, capacity))
        for index, (name, rows) in enumerate(cluster_jobs.items())
    ]
    return Experiment(selection=selection, scope=scope, models=models, policy=policy, priority=priority)


def _build_model(name: str | None, jobs: pl.DataFrame, machine: Machine) -> ClusterModel:
    last_end = (START.fill_null(_ARRIVAL) + pl.col("duration")).max()
    machine = machine.keep_nodes_in_service(*jobs.select(_ARRIVAL.min(), last_end).row(0))
    if not len(machine.cores):
        raise MissingDataError(
            f"no node of cluster {name!r} is in service while its jobs run; check `since` and `until` in the site "
            "file, or specify `capacity=`"
        )
    return ClusterModel(name=name, jobs=jobs, machine=machine)


def _drop_unusable_jobs(selection: Selection, jobs: pl.DataFrame) -> pl.DataFrame:
    has_run = pl.col("started").ne_missing(False)
    is_complete = (_ARRIVAL.is_not_null() & (pl.col("duration") >= 0) & (pl.col("cores") > 0)).fill_null(False)
    counts = {"never_ran": ~has_run, "incomplete": has_run & ~is_complete, "usable": has_run & is_complete}
    never_ran, incomplete, usable = jobs.select(
        **{k: (v & pl.col("is_selected")).sum() for k, v in counts.items()}
    ).row(0)
    cause = "the source does not record their submit time, duration or cores"
    if not usable:
        message = f"no job can be simulated: {cause}" if incomplete else "no selected job has run; nothing to simulate"
        raise MissingDataError(selection.tables.append_column_hint("submit_time", message) if incomplete else message)
    if never_ran:
        log_note(f"{format_count(never_ran, 'job')} left out: they never ran")
    if incomplete:
        warn(f"{format_count(incomplete, 'job')} left out: {cause}")
    return jobs.filter(counts["usable"])


def _get_limit_groups(jobs: pl.DataFrame) -> dict[str, Integers]:
    return {column: jobs[f"{column}_index"].to_numpy() for column in _LIMIT_COLUMNS}


def _scale_limits(policy: Policy, factor: float) -> Policy:
    limits = (
        replace(limit, max_cores=np.ceil(limit.max_cores * factor), max_jobs=np.ceil(limit.max_jobs * factor))
        for limit in policy.limits
    )
    return replace(policy, limits=tuple(limits))


def _find_queue(machines: Sequence[Machine], queue: str, added_node_count: int) -> int:
    """Return the index of the machine that has `queue`, which must keep a node."""
    machine_queues = [
        [name for name, nodes in zip(machine.queue_names, machine.queue_nodes, strict=True) if name and nodes.any()]
        for machine in machines
    ]
    queue_names = {*names for names in machine_queues}
    if not queue_names:
        raise UsageError("`add_nodes=` needs the nodes and queues of a site file or a store; use `capacity_scale=`")
    require_known("queue", [queue], queue_names)
    index, *other_indexes = (index for index, names in enumerate(machine_queues) if queue in names)
    if other_indexes:
        raise UsageError(f"several clusters have a queue {queue!r}; select one cluster with `where=`")
    node_count = int(machines[index].queue_nodes[machines[index].queue_names.index(queue)].sum())
    if node_count + added_node_count < 1:
        raise UsageError(f"cannot remove {-added_node_count:,} nodes from queue {queue!r}, which has {node_count:,}")
    return index
