"""The results of `Trace.simulate` and `Trace.simulate_schedule`, which document the parameters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from corehours.analysis.groups import create_group_keys, restore_group_names
from corehours.analysis.options import require_at_most_one
from corehours.analysis.result_types import cast_to_schema
from corehours.errors import MissingDataError, UsageError, format_count, log_note, require_known, warn
from corehours.model.intervals import START
from corehours.model.jobs.derived import build_size_order
from corehours.model.names import Names, parse_names
from corehours.model.selection import Selection
from corehours.simulation import charges, summary
from corehours.simulation.experiment import Experiment, Outcome, build_experiment
from corehours.simulation.parameter_table import describe_calibration, list_parameters
from corehours.simulation.scenarios import Scenario, build_scenarios
from corehours.simulation.schedule_tables import JOB_ID, build_schedule_selection
from corehours.simulation.target import find_least_capacity, parse_target

_RESULT_COLUMNS = (
    "jobs", *summary.WAIT_STATISTICS, "utilization", "wait_error", "mean_wait_change", "change_low", "change_high",
    "capacity", "core_hours", "cost", "energy_kwh", "idle_energy_kwh",
)  # fmt: skip


class _Simulation:
    """The calibrated experiment of one call, and its outcomes."""

    def __init__(
        self,
        selection: Selection,
        keys: Mapping[str, str] = frozendict(),
        columns: Sequence[str] = (),
        *,
        needs_one_scenario: bool,
        capacity: float | None = None,
        policy: str | None = None,
        priority: str | None = None,
        calibrate: bool = True,
        target: str | None = None,
        **scenario_options: Any,
    ) -> None:
        self._target = None if target is None else parse_target(target)
        self._scenarios = build_scenarios(**scenario_options)
        if needs_one_scenario and len(self._scenarios) > 1:
            raise UsageError(f"a schedule belongs to one scenario, but the options give {len(self._scenarios)}")
        if self._target and any(scenario.capacity_scale != 1 for scenario in self._scenarios):
            raise UsageError("`target=` and `capacity_scale=` cannot be combined")
        experiment = build_experiment(
            selection, capacity=capacity, policy=policy, priority=priority, columns=columns, copied_columns=keys
        )
        for scenario in self._scenarios:  # An unknown queue is reported before the calibration takes its time.
            experiment.build_machines(scenario)
        self.plain_baseline = experiment.run_scenario(Scenario())
        if not self.plain_baseline.jobs["is_selected"].any():
            raise MissingDataError("no selected job fits on the machine; check `capacity=` or the site file")
        self.experiment = experiment.calibrate_models() if calibrate else experiment
        is_calibrated = self.experiment.is_calibrated
        self.baseline = self.experiment.run_scenario(Scenario()) if is_calibrated else self.plain_baseline
        self._report_baseline(calibrate=calibrate)

    @property
    def has_scenarios(self) -> bool:
        return bool(self._scenarios or self._target)

    def run_scenarios(self) -> Iterator[Outcome]:
        for scenario in self._scenarios or ([Scenario()] if self._target else []):
            if self._target:
                outcome = find_least_capacity(self.experiment, scenario, self._target, self.baseline.unfit_entities)
            else:
                outcome = self.experiment.run_scenario(scenario)
            if unfit_entities := outcome.unfit_entities - self.baseline.unfit_entities:
                job_count = format_count(len(unfit_entities), "job")
                warn(f"{job_count} left out of {scenario.name!r}: they do not fit on its machine")
            if fitting_entities := self.baseline.unfit_entities - outcome.unfit_entities:
                log_note(f"{format_count(len(fitting_entities), 'more job')} can run in {outcome.scenario.name!r}")
            yield outcome

    def _report_baseline(self, *, calibrate: bool) -> None:
        if self.baseline.unfit_count:
            warn(f"{format_count(self.baseline.unfit_count, 'job')} left out: they do not fit on the machine")
        for model in self.experiment.models if calibrate else ():
            subject = f"calibration of {model.name!r}" if len(self.experiment.models) > 1 else "calibration"
            if model.calibration.is_empty:
                log_note(f"{subject}: the log has too few waits, or no parameter brings them closer to the record")
            else:
                for phrase in describe_calibration(model):
                    log_note(f"{subject}: {phrase}")
        if (error := summary.compute_wait_error(self.baseline).item()) is None:
            log_note("no selected job has a recorded wait above 0, so the baseline's error is unknown")
            return
        message = f"the baseline's total wait in 14-day periods is {error:.0%} off the record"
        if self.experiment.is_calibrated:
            message += f" ({summary.compute_wait_error(self.plain_baseline).item():.0%} without calibration)"
        log_note(f"{message}; single start times are not predictions")


def compute_simulation(
    selection: Selection, by: Names | None = None, *, per_job: bool = False, parameters: bool = False, **options: Any
) -> pl.DataFrame:
    require_at_most_one(by=by, per_job=per_job, parameters=parameters)
    if parameters:
        return list_parameters(_Simulation(selection, needs_one_scenario=False, **options).experiment)
    if per_job:
        return _list_job_waits(*_run_one_scenario(selection, options))
    names = list(dict.fromkeys(parse_names(by or [])))
    require_known("column", names, selection.tables.jobs.collect_schema())
    keys = create_group_keys(names)
    columns = charges.list_input_columns(selection.tables)
    simulation = _Simulation(selection, keys, columns, needs_one_scenario=False, **options)
    sort_keys = [build_size_order(key) if name == "size_class" else pl.col(key) for key, name in keys.items()]
    rows = pl.concat(_iter_summaries(simulation, list(keys)), how="diagonal_relaxed")
    rows = rows.with_columns(pl.lit(None).alias(name) for name in _RESULT_COLUMNS if name not in rows)
    rows = rows.sort(sort_keys, nulls_last=True, maintain_order=True) if keys else rows
    return restore_group_names(cast_to_schema(rows.select("scenario", *keys, *_RESULT_COLUMNS)), keys)


def compute_schedule(selection: Selection, **options: Any) -> Selection:
    return build_schedule_selection(*_run_one_scenario(selection, options))


def _run_one_scenario(selection: Selection, options: Mapping[str, Any]) -> tuple[Experiment, Outcome]:
    simulation = _Simulation(selection, needs_one_scenario=True, **options)
    return simulation.experiment, next(simulation.run_scenarios(), simulation.baseline)


def _iter_summaries(simulation: _Simulation, keys: list[str]) -> Iterator[pl.DataFrame]:
    experiment, baseline = simulation.experiment, simulation.baseline

    def build_rows(outcome: Outcome, *other_columns: pl.DataFrame, has_idle_energy: bool = True) -> pl.DataFrame:
        rows = summary.summarize_outcome(outcome, keys, experiment.window)
        for columns in (charges.sum_charges(experiment, outcome, keys), *other_columns):
            rows = summary.join_groups(rows, columns, keys)
        # Idle nodes belong to no group, and their energy matters only in a comparison of machines.
        if has_idle_energy and simulation.has_scenarios and not keys:
            rows = rows.with_columns(idle_energy_kwh=charges.compute_idle_energy(experiment, outcome))
        return rows.with_columns(scenario=pl.lit(outcome.scenario.name))

    recorded_jobs = baseline.jobs.with_columns(start="recorded_start").drop_nulls("start")
    yield build_rows(Outcome(Scenario(name="recorded"), recorded_jobs, baseline.machines), has_idle_energy=False)
    yield build_rows(baseline, summary.compute_wait_error(baseline, keys))
    for outcome in simulation.run_scenarios():
        pairs = [(baseline, outcome)]
        if experiment.is_calibrated:
            pairs.append((simulation.plain_baseline, experiment.run_scenario(outcome.scenario, use_calibration=False)))
        yield build_rows(outcome, summary.compute_change(pairs, keys))


def _list_job_waits(experiment: Experiment, outcome: Outcome) -> pl.DataFrame:
    to_timestamp, submit = experiment.scope.tables.clock.to_timestamp_column, pl.col("submit")
    jobs = outcome.jobs.filter("is_selected").sort("entity", "copy")
    return jobs.select(
        job_id=JOB_ID,
        submit_time=to_timestamp(submit),
        start_time=to_timestamp(START),
        wait=(START - submit).round(6),
        recorded_wait=pl.when(pl.col("copy") == 0).then((pl.col("recorded_start") - submit).round(6)),
        queue_wait=summary.WAIT.round(6),
        cluster="cluster",
    )
