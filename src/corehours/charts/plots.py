"""`trace.plot`: each method runs an analysis on the selection and plots its result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from corehours.charts.benchmark_scaling import scaling
from corehours.charts.budget import plot_budget
from corehours.charts.chart import Chart
from corehours.charts.counters import plot_binned_series, plot_class_rates, plot_totals
from corehours.charts.distributions import plot_boxes, plot_histogram
from corehours.charts.energy import plot_energy
from corehours.charts.events import plot_concurrency, plot_rates, plot_states
from corehours.charts.jobs import plot_efficiency, plot_waste
from corehours.charts.node_health import plot_node_health
from corehours.charts.resource_map import plot_resource_map
from corehours.charts.simulation import plot_simulation
from corehours.charts.time_series import TimeAxis, choose_bin_width
from corehours.charts.usage import plot_usage
from corehours.charts.utilization import plot_shares, plot_utilization
from corehours.common.escaping import escape_control_characters
from corehours.model.event_points import PointSpec
from corehours.model.jobs.classes import ClassSpec
from corehours.model.names import Names, parse_names
from corehours.model.partitions import fold_frames, map_partitions
from corehours.model.selection import Selection
from corehours.model.time_axis import Clock, TimeSpec
lazy from corehours.analysis.accounting.energy import compute_energy
lazy from corehours.analysis.accounting.usage import compute_usage
lazy from corehours.analysis.accounting.utilization import compute_utilization
lazy from corehours.analysis.accounting.waste import stream_waste
lazy from corehours.analysis.benchmarks.directions import resolve_directions
lazy from corehours.analysis.budgets.budget import compute_burn_down
lazy from corehours.analysis.counters.classes import compute_classes
lazy from corehours.analysis.counters.series import compute_series
lazy from corehours.analysis.events.concurrency import compute_concurrency
lazy from corehours.analysis.events.durations import compute_durations
lazy from corehours.analysis.events.rates import compute_rate
lazy from corehours.analysis.health.suspects import compute_node_health
lazy from corehours.analysis.listing import list_holds, map_entities
lazy from corehours.analysis.sql import get_table
lazy from corehours.simulation.simulate import compute_simulation

_DEFAULT_SERIES_BINS = 200


@dataclass(frozen=True)
class Plots:
    """The charts of a trace, available as `trace.plot`.

    Each method returns a `Chart` of the selected data, and raises `UsageError` if there is nothing to plot.
    """

    _selection: Selection

    @property
    def _clock(self) -> Clock:
        return self._selection.tables.clock

    def utilization(self, *, by: Names | None = None, every: str | float | None = None, **options: Any) -> Chart:
        """Plot busy, overhead and idle cores over time as stacked areas, with the capacity as a line.

        `by` splits the used cores by columns such as `"user"`, or by `"activity"`. `every` is the width of a time bin,
        such as `"1h"`; the default makes at most 360 bins. `options` are passed to `trace.utilization`: `resource`
        (`"cpu"` or `"gpu"`), `capacity` (the number of cores or GPUs available), `split_idle` and `activities`.
        """
        resource = options.get("resource", "cpu")
        if every is None:
            capacity = options.get("capacity")
            summary = compute_utilization(self._selection, resource=resource, capacity=capacity, summary=True)
            start, end = summary.select("start_time", "end_time").row(0)
            every = choose_bin_width((end - start).total_seconds() if start and end else 1)
        result = compute_utilization(self._selection, by=by, every=every, **options)
        return plot_utilization(result, self._clock, resource, _find_group_columns(result, by))

    def shares(self, *, by: Names | None = None, **options: Any) -> Chart:
        """Plot the core hours of each activity, including idle time, as horizontal bars.

        `by` makes a bar for each group instead, such as each `"user"`. `options` are passed to `trace.utilization`:
        `resource`, `capacity`, `summary`, `split_idle`, `activities`, and `at` for the cores in use at one instant.
        """
        result = compute_utilization(self._selection, by=by, **options)
        return plot_shares(result, options.get("resource", "cpu"), _find_group_columns(result, by))

    def map(self, resource: str = "cpu", **options: Any) -> Chart:
        """Plot an allocation map: cores against time, colored by activity.

        The rows are nodes if the source does not record which cores were used. `resource` is `"cpu"` or `"gpu"`.
        `options` are passed to `trace.holds`, which accepts `activities`.
        """
        return plot_resource_map(list_holds(self._selection, resource, **options), self._clock, resource)

    def usage(
        self,
        by: Names | None = None,
        *,
        total: bool = False,
        every: str | float | None = None,
        compare: str | None = None,
        column: str = "core_hours",
    ) -> Chart:
        """Plot core hours as a bar for each user.

        `by` groups by other columns, such as `"account"`, and `total=True` does not group. `every`, such as `"month"`
        or `"6h"`, plots a stacked bar for each period. The smallest groups are combined as `others`. `compare` marks
        the total of the earlier period. `column` plots `gpu_hours`, `node_hours`, `billing_hours`, `cost`,
        `energy_kwh` or `emissions_kg` instead.
        """
        result = compute_usage(self._selection, by, total=total, every=every, compare=compare)
        group_columns = [] if total else _find_group_columns(result, by or "user")
        return plot_usage(result, self._clock.timezone, group_columns, column, self._selection.tables.site.currency)

    def energy(self, by: Names | None = None, *, every: str | float | None = None, column: str = "energy_kwh") -> Chart:
        """Plot the measured and the estimated energy of jobs, and that of idle nodes, as bars.

        `by` makes a bar for each group, such as each `"account"`. `every`, such as `"month"`, plots a stacked bar for
        each period. `column="emissions_kg"` plots the emissions instead.
        """
        result = compute_energy(self._selection, by, every=every)
        group_columns = [name for name in _find_group_columns(result, by) if name != "energy_basis"]
        return plot_energy(result, self._clock.timezone, group_columns, column)

    def budget(self, at: TimeSpec | float | None = None) -> Chart:
        """Plot what remained of each allocation over time, with the projection at its burn rate and a line of even use.

        `at` is the time of the budget, as in `trace.budget`. At most six allocations are shown, the most urgent first.
        """
        return plot_budget(compute_burn_down(self._selection, at), self._selection.tables.site.currency)

    def simulate(self, by: Names | None = None, **options: Any) -> Chart:
        """Plot the mean wait of the record, the baseline and each scenario, and each change with its uncertainty.

        `by` makes bars for each group, such as each `"queue"`. `options` are passed to `trace.simulate`, except
        `per_job` and `parameters`.
        """
        return plot_simulation(compute_simulation(self._selection, by, per_job=False, parameters=False, **options))

    def waste(self, by: Names | None = None, **options: Any) -> Chart:
        """Plot lost core hours as a bar for each user, or for each group of `by`, stacked by cause.

        `options` are passed to `trace.waste`, which accepts `threads_per_core`.
        """
        groups = parse_names(by or "user")
        totals = stream_waste(self._selection, [*groups, "cause"], **options).collect()
        return plot_waste(totals, totals.columns[: len(groups)])

    def node_health(self) -> Chart:
        """Plot each node's failed jobs and slow jobs against the expected numbers. Suspect nodes are labelled."""
        return plot_node_health(compute_node_health(self._selection))

    def efficiency(self) -> Chart:
        """Plot the CPU efficiency of jobs against their core hours.

        Jobs of similar size and efficiency share a circle, whose area shows their total core hours.
        """
        return plot_efficiency(self._selection)

    def waits(self) -> Chart:
        """Plot a histogram of queue wait times, and a box plot for each queue if there are several.

        A wait counts from the job's eligible time, or from its submission if that is not recorded.
        """
        jobs = fold_frames(map_partitions(self._selection, _count_waits), _sum_counts)
        chart = plot_histogram(jobs, "Queue wait times", "wait time")
        if jobs["queue"].n_unique() > 1:
            chart += plot_boxes(jobs, "queue", "Wait times by queue", "wait time")
        return chart

    def durations(self, start: PointSpec | None = None, end: PointSpec | None = None, *, set: Any = None) -> Chart:
        """Plot a histogram of the time that each job or task took from the event `start` to the event `end`.

        An event is a name such as `"submit"`, or `"state:NAME"`. Alternatively, `set` selects named durations
        (`"pilot"`, `"task"` or a YAML file), and the chart has a box plot for each.
        """
        result = compute_durations(self._selection, start, end, set=set)
        if set:
            return plot_boxes(result, "name", "Durations", "duration")
        return plot_histogram(result, escape_control_characters(f"Duration from {start} to {end}"), "duration")

    def states(self) -> Chart:
        """Plot a timeline for each job, pilot or task, colored by its state.

        Beyond 150 entities, the chart shows an evenly spaced sample, plus those with a rare state such as a failure.
        """
        return plot_states(pl.concat(map_entities(self._selection, _list_transitions)), self._clock)

    def concurrency(
        self,
        start: PointSpec = "start",
        end: PointSpec = "end",
        *,
        count: str = "entities",
        named: Mapping[str, tuple[PointSpec, PointSpec]] | None = None,
    ) -> Chart:
        """Plot the number of jobs or tasks that are between the events `start` and `end`, over time.

        The default events count running jobs. `count` may also be `"cores"`, `"gpus"` or `"nodes"`, to sum their
        resources. `named` plots several lines instead, by mapping each label to a pair of events, as in
        `{"queued": ("submit", "start"), "running": ("start", "end")}`.
        """
        event_pairs = named or {count: (start, end)}
        results = {
            label: compute_concurrency(self._selection, *pair, count=count) for label, pair in event_pairs.items()
        }
        title = "Concurrency" if named else escape_control_characters(f"Concurrency between {start} and {end}")
        return plot_concurrency(results, self._clock, title, count)

    def rate(self, name: PointSpec | Mapping[str, PointSpec], every: str | float) -> Chart:
        """Plot how often the event `name` occurs per second, in time bins of width `every`, such as `"10m"`.

        For several lines, `name` maps each label to an event, as in `{"submitted": "submit", "started": "start"}`.
        """
        events = name if isinstance(name, Mapping) else {str(name): name}
        results = {label: compute_rate(self._selection, event, every) for label, event in events.items()}
        title = "Event rates" if len(events) > 1 else escape_control_characters(f"Rate of {next(iter(events))}")
        return plot_rates(results, self._clock, title)

    def series(self, metric: str, *, by: Names | None = None, jobs: bool = True, **bins: Any) -> Chart:
        """Plot the counter `metric`, such as `"flops"` or `"cpu_time"`, over time, stacked by job label.

        `bins` are the binning options of `trace.series`: `bins`, `every` or `nbins` (200 by default), and `spread`.
        With one of the first three, `by` stacks by other columns, such as `"node"`. Without them, `by` plots the total
        of each group as a bar. `jobs=False` omits the panel of running jobs below the time series.
        """
        selection = self._selection
        if all(bins.get(option) is None for option in ("bins", "every", "nbins")):
            if by:
                totals = compute_series(selection, metric, by=by)
                key_columns = totals.columns[: totals.columns.index("value")]
                return plot_totals(totals, metric, key_columns[: len(parse_names(by)) + 1])
            bins["nbins"] = _DEFAULT_SERIES_BINS
        if not by:
            label_count = selection.jobs.select(pl.col("label").n_unique()).collect().item()
            by = "label" if label_count > 1 else None
        result = compute_series(selection, metric, by=by, **bins)
        group_columns = [name for name in result.columns[: result.columns.index("value")] if name != "time"]
        axis = TimeAxis.from_rows(self._clock, result)
        chart = plot_binned_series(result, axis, metric, group_columns)
        if jobs:
            running_jobs = {"jobs": compute_concurrency(selection)}
            chart += plot_concurrency(running_jobs, self._clock, "Running jobs", "jobs", shared_axis=axis)
        return chart

    def classes(self, classes: ClassSpec | None = None) -> Chart:
        """Plot the rate of each kind of operation by job class. Several runs are plotted relative to the first.

        `classes` maps class names to regular expressions that match job labels. By default, each label is a class.
        """
        return plot_class_rates(compute_classes(self._selection, classes))

    def scaling(self) -> Chart:
        """Plot each metric of a benchmark run against the node or core count, as `corehours.charts.scaling` does.

        The chart shows the mean and range of the repeats, and a line of ideal scaling.
        """
        return scaling(resolve_directions(get_table(self._selection, "results")))


def _list_transitions(partition: Selection) -> pl.DataFrame:
    is_in_window = pl.col("time").is_between(partition.window_start, partition.until)
    transitions = partition.tables.compact_events.filter(partition.is_selected, "transition", is_in_window)
    transitions = transitions.select("entity", "time", pl.col("state").cast(pl.String))
    return transitions.join(partition.tables.entities.select("entity", "uid"), "entity").collect()


def _count_waits(partition: Selection) -> pl.DataFrame:
    jobs = partition.jobs.select("queue", "start", "end", duration=pl.coalesce("queue_wait", "wait")).collect()
    return _sum_counts(partition.filter_to_window(jobs).with_columns(count=pl.lit(1, pl.Int64)))


def _sum_counts(waits: pl.DataFrame) -> pl.DataFrame:
    return waits.group_by("queue", "duration", maintain_order=True).agg(pl.sum("count"))


def _find_group_columns(result: pl.DataFrame, by: Names | None) -> list[str]:
    """Return the columns of `result` that hold the groups `by`. One whose name is in use there is called `by_NAME`."""
    return [f"by_{name}" if f"by_{name}" in result else name for name in parse_names(by or []) if name != "activity"]
