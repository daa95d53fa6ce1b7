"""`Trace`, the public facade over the analyses. Its docstrings are the Python reference in the manual.

Each analysis is imported on first use, which keeps the start-up time of every command short.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import polars as pl

from corehours.errors import require_known
from corehours.model.batches import RowStream, start_stream
from corehours.model.event_points import PointSpec
from corehours.model.filters import filter_selection
from corehours.model.jobs.classes import ClassSpec
from corehours.model.names import Names
from corehours.model.selection import Selection
from corehours.model.sessions.definitions import DefinitionsSpec
from corehours.model.time_axis import TimeSpec
lazy from corehours.analysis.accounting.energy import compute_energy
lazy from corehours.analysis.accounting.usage import compute_usage
lazy from corehours.analysis.accounting.utilization import compute_utilization
lazy from corehours.analysis.accounting.waste import stream_waste
lazy from corehours.analysis.budgets.budget import compute_budget
lazy from corehours.analysis.counters.classes import compute_classes, iter_classes
lazy from corehours.analysis.counters.series import compute_series, iter_series
lazy from corehours.analysis.events.concurrency import compute_concurrency, iter_concurrency
lazy from corehours.analysis.events.durations import compute_durations, compute_ranges, iter_durations, iter_ranges
lazy from corehours.analysis.events.rates import compute_rate, iter_rate
lazy from corehours.analysis.explanation.findings import compute_explanation
lazy from corehours.analysis.health.screening import build_screening_list
lazy from corehours.analysis.health.suspects import compute_node_health
lazy from corehours.analysis.listing import list_holds, stream_entities, stream_events, stream_jobs
lazy from corehours.analysis.result_types import keep_calendar_times
lazy from corehours.analysis.sampling.workload import SamplingOptions, sample_workload
lazy from corehours.analysis.sources import describe_sources
lazy from corehours.analysis.sql import get_table, stream_query
lazy from corehours.analysis.summary import compute_summary
lazy from corehours.analysis.validation import validate_records
lazy from corehours.charts.plots import Plots
lazy from corehours.export import writers
lazy from corehours.output.target import OutputTarget
lazy from corehours.report.builder import write_report
lazy from corehours.report.mail.notify import notify_users
lazy from corehours.report.statements import write_statements
lazy from corehours.simulation.simulate import compute_schedule, compute_simulation


@dataclass(frozen=True, repr=False)
class Trace:
    """The records of one or more sources, as `corehours.load` returns them. A trace is immutable.

    An *entity* is anything with a life cycle: a job, a pilot, a task, a component or a session. A *point* names an
    event of an entity: an event name such as `start` or `exec_start`, a state transition such as `state:DONE`, or
    several of these separated by commas. The columns `time`, `start` and `end` are in seconds from the *origin*, which
    is the first job start or recorded event. A parameter that takes names accepts one name, a comma-separated string
    or a list. Unknown values are null.
    """

    _selection: Selection

    def __repr__(self) -> str:
        return f"<Trace of {', '.join(self._selection.tables.sources['source'].head(5))}>"

    @property
    def timezone(self) -> str:
        """The name of the time zone in which dates are parsed and shown, such as `Europe/Paris`."""
        return self._selection.tables.timezone

    @property
    def currency(self) -> str | None:
        """The currency of `cost`, such as `EUR`, if the site file names one."""
        return self._selection.tables.site.currency

    @property
    def origin(self) -> datetime | None:
        """The time from which the columns `time`, `start` and `end` count. It is None for a source without dates."""
        clock = self._selection.tables.clock
        return None if clock.is_relative else clock.origin

    @property
    def plot(self) -> Plots:
        """The charts, such as `trace.plot.utilization()`. A notebook displays a chart, and `save` writes a file."""
        return Plots(self._selection)

    def filter(
        self,
        *,
        user: Names | None = None,
        account: Names | None = None,
        queue: Names | None = None,
        state: Names | None = None,
        job: Names | None = None,
        node: Names | None = None,
        type: Names | None = None,
        uid: Names | None = None,
        name: Names | None = None,
        pilot: Names | None = None,
        session: Names | None = None,
        label: str | None = None,
        event: PointSpec | None = None,
        where: str | pl.Expr | None = None,
        since: TimeSpec | float | None = None,
        until: TimeSpec | float | None = None,
        period: str | int | None = None,
    ) -> Trace:
        """Return a new trace of the entities that match all arguments. `utilization` counts the rest as `other`.

        - `user`, `account`, `queue`, `uid`, `name`, `pilot`, `session`: values of that column. `*` matches any text.
        - `state`, `type`: states such as `failed`, and entity types such as `job`, `pilot` or `task`.
        - `job`: job ids. The id of a job array or a heterogeneous job selects all its parts.
        - `node`: a node list such as `cn[01-04]`. A job counts with the share of its nodes that is in the list.
        - `label`: a regular expression that must match at the start of a job's label.
        - `event`: a point that the entity must have reached.
        - `where`: an SQL condition such as `"cores > 8"`, or a Polars expression.
        - `since`, `until`: keep what overlaps this interval, and clip totals to it. Each is a date or timestamp, the
          start of a period such as `2026Q4`, a duration before now such as `7d` or `1y`, or a number of seconds from
          the origin.
        - `period`: a whole calendar period, in place of `since` and `until`: `2026`, `2026Q4`, `2026-07`, `2026-W27`, a
          date, or `this-` or `last-` followed by `day`, `week`, `month`, `quarter` or `year`.
        """
        selection = filter_selection(
            self._selection,
            user=user,
            account=account,
            queue=queue,
            state=state,
            job=job,
            node=node,
            type=type,
            uid=uid,
            name=name,
            pilot=pilot,
            session=session,
            label=label,
            event=event,
            where=where,
            since=since,
            until=until,
            period=period,
        )
        return Trace(selection)

    def table(self, name: str, *, all_columns: bool = False) -> pl.DataFrame:
        """Return a whole table of the data model. Filters do not apply.

        - `name`: `jobs`, `entities`, `events`, `placements`, `capacity`, `holds`, `frames`, `operations`, `results` or
          `workflow_tasks`.
        - `all_columns`: add the derived columns, such as `start` and `end`.

        Result columns: those that the column reference lists for the table.
        """
        return get_table(self._selection, name, all_columns=all_columns)

    def summary(self, *, capacity: float | None = None) -> dict[str, pl.DataFrame]:
        """Return a dict of the main results: `jobs` (usage by state), `usage` (by user), `utilization` and `waste`.

        For pilot sessions without batch jobs, the keys are `entities` (counts by type and state), `utilization` and
        `durations` (statistics of the set `pilot`).

        - `capacity`: the number of cores, as in `utilization`.

        Result columns: for `entities`, `type`, `state`, `entities`; for the others, those of the respective method.
        """
        return {name: rows.collect() for name, rows in self.stream_summary(capacity=capacity).items()}

    def stream_summary(self, *, capacity: float | None = None) -> dict[str, RowStream]:
        """Return the results of `summary` as iterables of frames, as `stream` does.

        - `capacity`: the number of cores, as in `utilization`.
        """
        return compute_summary(self._selection, capacity=capacity)

    def info(self, *, damaged: bool = False) -> pl.DataFrame:
        """Return a row for each source, with its format, its time range and counts of what it contains.

        - `damaged`: return a row for each record that could not be parsed instead.

        Result columns: `source`, `format`, `start_time`, `end_time`, `runtime`, `jobs`, `users`, `entities`,
        `entity_types`, `events`, `event_names`, `metric_names`, `damaged`. With `damaged`: `source`, `line`, `cause`.
        """
        return keep_calendar_times(describe_sources(self._selection, damaged=damaged))

    def stream(self, method: str, /, *args: Any, **kwargs: Any) -> RowStream:
        """Return the result of a method as an iterable of frames, for a result that is too large for memory.

        - `method`: `jobs`, `entities`, `events`, `waste`, `sql`, `durations`, `ranges`, `concurrency`, `rate`, `series`
          or `classes`.
        - `args`: the arguments of that method.
        - `kwargs`: its keyword arguments.
        """
        # The lambdas defer the imports.
        functions: dict[str, Callable[[], Callable[..., RowStream]]] = {
            "jobs": lambda: stream_jobs,
            "entities": lambda: stream_entities,
            "events": lambda: stream_events,
            "waste": lambda: stream_waste,
            "sql": lambda: stream_query,
            "durations": lambda: partial(start_stream, iter_durations),
            "ranges": lambda: partial(start_stream, iter_ranges),
            "concurrency": lambda: partial(start_stream, iter_concurrency),
            "rate": lambda: partial(start_stream, iter_rate),
            "series": lambda: partial(start_stream, iter_series),
            "classes": lambda: partial(start_stream, iter_classes),
        }
        require_known("method with a streamed result", [method], functions)
        return functions[method]()(self._selection, *args, **kwargs)

    def jobs(self, *, all_columns: bool = False) -> pl.DataFrame:
        """Return a row for each job. A job that was requeued has a row for each attempt. `load` accepts the result.

        - `all_columns`: add `size_class`, and the scheduler's own fields if `load` has read them.

        Result columns: `scheduler`, `cluster`, `job_id`, `name`, `user`, `group`, `account`, `queue`, `state`,
        `exit_code`, `signal`, `submit_time`, `start_time`, `end_time`, `duration`, `used_cpu_time`, `max_used_memory`,
        `cores`, `nodes`, `node_list`, `gpus`, `requested_walltime`, `requested_memory`, `stdout_path`, `stderr_path`,
        `label`, `wait`, `core_hours`, `cpu_efficiency`, `memory_efficiency`, `time_efficiency`, `source`, `qos`,
        `eligible_time`, `queue_wait`, `allocated_memory`, `cost`, `energy_kwh`, `energy_basis`, `gpu_efficiency`,
        `max_used_gpu_memory`, `array_id`, `requested_cores`, `billing`, `peak_gpus`, `memory_basis`,
        `cpu_time_complete`, `started`, `cut_id`, `fingerprint`, `batch_job`, `recorded_wait`, `consumed_energy`,
        `requested_gpus`, `gpu_memory`, `unused_gpus`, `unused_nodes`, `node_usage`, `workflow_step`,
        `workflow_wildcards`, `pending_reason`, `recorded_submit`.
        """
        return self.stream("jobs", all_columns=all_columns).collect()

    def entities(self) -> pl.DataFrame:
        """Return a row for each job, pilot, task, component and session.

        Result columns: `uid`, `type`, `name`, `parent`, `state`, `start`, `end`, `source`. With pilot sessions, also
        `cores`, `gpus`, `node_list`, `exit_code`, `job_id`.
        """
        return self.stream("entities").collect()

    def events(self, name: PointSpec | None = None, *, first: bool = False) -> pl.DataFrame:
        """Return a row for each event, in time order. A job has the events `submit`, `start` and `end`.

        - `name`: keep only the events at this point, or at any of a list of points.
        - `first`: keep only the earliest of each entity's matching events.

        Result columns: `time`, `timestamp`, `uid`, `type`, `name`, `state`, `component`, `thread`, `message`, `source`.
        """
        return self.stream("events", name, first=first).collect()

    def holds(self, resource: str | None = None, *, activities: DefinitionsSpec | None = None) -> pl.DataFrame:
        """Return a row for each interval in which an entity held cores or GPUs for one activity.

        - `resource`: `cpu` or `gpu`. The default is both.
        - `activities`: the set that defines the activities of tasks, as in `utilization`.

        Result columns: `uid`, `type`, `pilot`, `resource`, `activity`, `role`, `node_list`, `slots`, `amount`, `start`,
        `end`, `source`.
        """
        return list_holds(self._selection, resource, activities=activities)

    def validate(self, *, capacity: float | None = None) -> pl.DataFrame:
        """Return a row for each inconsistency in the records, such as an end before its start, and each parse error.

        - `capacity`: the number of cores. Also report if all jobs together held more than that.

        Result columns: `uid`, `type`, `problem`, `message`, `source`.
        """
        return validate_records(self._selection, capacity=capacity)

    def usage(
        self,
        by: Names | None = None,
        *,
        total: bool = False,
        every: str | float | None = None,
        compare: str | None = None,
    ) -> pl.DataFrame:
        """Return the number of jobs and their hours, cost, energy and waits by group, with the most core hours first.

        - `by`: the job columns to group by, such as `qos`, `size_class` or an attribute, or `node`. The default is
          `user`. Size classes are in order of size.
        - `total`: do not group.
        - `every`: also group by period: `day`, `week`, `month`, `quarter`, `year`, or a duration such as `6h`. A job's
          hours are divided among the periods in which it ran.
        - `compare`: compare each period, or else the selected time, with the `previous` one or with that a `year`
          before. This adds columns such as `previous_cost` and `cost_change`, which are null if the source does not
          cover the earlier period.

        Result columns: the `by` columns, `jobs`, `core_hours`, `gpu_hours`, `billing_hours`, `cpu_hours`,
        `cpu_efficiency`, `failed_core_hours`, `median_wait`, `node_hours`, `cost`, `unpriced_core_hours`, `energy_kwh`,
        `measured_energy_share`, `emissions_kg`, `failure_rate`, `median_queue_wait`, `p90_wait`. With `every`, also
        `period`, `start`, `end`, `period_name`.
        """
        return compute_usage(self._selection, by, total=total, every=every, compare=compare)

    def energy(self, by: Names | None = None, *, every: str | float | None = None) -> pl.DataFrame:
        """Return the energy and emissions of the machine, in rows that add up to its total.

        `activity` is `allocated` for the selected jobs, `other` for the remaining jobs, and `idle` for the cores and
        GPUs that were up but not allocated. `energy_basis` is `measured` or `estimated`, or null for the core hours
        that have no figure. The time covered is that of `utilization`.

        - `by`: the job columns to group the allocated energy by. Only `cluster` also divides the other rows.
        - `every`: also group by period: `day`, `week`, `month`, `quarter`, `year`, or a duration such as `6h`.

        Result columns: the `by` columns, `activity`, `core_hours`, `energy_kwh`, `energy_basis`, `emissions_kg`,
        `share`. With `every`, also `period`, `period_name`, `start`, `end`.
        """
        return compute_energy(self._selection, by, every=every)

    def budget(self, at: TimeSpec | float | None = None) -> pl.DataFrame:
        """Return a row for each allocation, with how much of it is used and when it runs out.

        The allocations are those of the site file, or else Slurm's GrpTRESMins limits. Filters choose the rows: the
        allocations that overlap the selected time, and that a selected job or account is charged to. `used` always
        counts all jobs of an allocation, and a live scheduler is queried for its entire time. A figure is null if the
        source is known to lack jobs that it depends on.

        - `at`: the time of the figures, in the same forms as `since` in `filter`. The default is now, or for a store
          its last import from the scheduler.

        Result columns: `account`, `since`, `until`, `unit`, `amount`, `used`, `remaining`, `committed`, `burn_rate`,
        `exhaustion_time`, `status`, `attribute`, `cluster`, `used_share`.
        """
        return compute_budget(self._selection, at)

    def waste(self, by: Names | None = None, *, threads_per_core: int | None = None) -> pl.DataFrame:
        """Return the core hours lost to failures and oversized requests, with a better request, largest loss first.

        There is a row for each job group and cause. A job group is a user's array, Nextflow process, Snakemake rule or
        name stem, with one number of cores and GPUs.

        - `by`: give totals by these columns instead: `cause`, or any job column or attribute, such as `account`.
        - `threads_per_core`: how many CPUs share a physical core, which a saved file does not record. With 2, a job
          that uses one thread of each core counts as efficient. With 1, every allocated CPU counts as a core.

        Result columns: `user`, `name`, `jobs`, `cause`, `lost_core_hours`, `suggestion`, `lost_gpu_hours`, `array_id`,
        `suggested_cores`, `suggested_gpus`, `suggested_memory`, `suggested_walltime`, `suggested_nodes`, `lost_cost`,
        `lost_energy_kwh`, `excess_requested_core_hours`, `cluster`, `requested_cores`, `gpus`, `requested_memory`,
        `requested_walltime`. With `by`: those columns, `jobs`, `lost_core_hours`, `lost_gpu_hours`, `lost_cost`,
        `lost_energy_kwh`, `excess_requested_core_hours`, `unassessed_jobs`, `unpriced_core_hours`.
        """
        return self.stream("waste", by, threads_per_core=threads_per_core).collect()

    def node_health(self) -> pl.DataFrame:
        """Return each node's failed and slow jobs, how many were expected, and a verdict, with suspect nodes first.

        The expected numbers come from similar jobs of the same users on other nodes. A filter chooses the nodes to
        list: those on which a selected job ran. The counts always include all jobs of the selected time.

        Result columns: `node`, `jobs`, `failed`, `expected_failed`, `p_value`, `verdict`, `slow`, `expected_slow`,
        `slow_p_value`, `cluster`, `reason`.
        """
        return compute_node_health(self._selection)

    def list_nodes_to_screen(self) -> str:
        """Return a node list for `bench.screen`: each suspect node, and two healthy ones to compare it with.

        It is empty if `node_health` finds no suspect node.
        """
        return build_screening_list(self.node_health())

    def notify(
        self,
        output_directory: str | os.PathLike[str],
        *,
        send: bool = False,
        threshold: float | None = None,
        gpu_threshold: float | None = None,
        interval: str | None = None,
        state_file: str | os.PathLike[str] | None = None,
        template: str | os.PathLike[str] | None = None,
        sender: str | None = None,
        address_attribute: str | None = None,
        domain: str | None = None,
        smtp_server: str | None = None,
        smtp_user: str | None = None,
        starttls: bool | None = None,
        threads_per_core: int | None = None,
    ) -> pl.DataFrame:
        """Write each user above a threshold a mail with their largest losses in `waste`, and return a row for each.

        The section `notify` of the site file has the defaults of the parameters from `threshold` to `starttls`.

        - `output_directory`: receives a file `USER.eml` for each mail.
        - `send`: also send the mails, and record them in `state_file`. It requires `smtp_server` and `sender`.
        - `threshold`, `gpu_threshold`: the lost core hours (by default 1,000) or GPU hours that a user must exceed.
        - `interval`: the minimum time between two mails to a user, by default `30d`. `0` disregards earlier mails.
        - `state_file`: by default `notified.json` in `$XDG_STATE_HOME/corehours`.
        - `template`: a Jinja template. `corehours.get_mail_template` returns the default one.
        - `sender`: the From address, such as `Support <help@example.org>`.
        - `address_attribute`: the site's attribute of users that has their addresses, by default `email`.
        - `domain`: a user without that attribute has the address `USER@DOMAIN`.
        - `smtp_server`: `HOST` or `HOST:PORT`.
        - `smtp_user`: the login name. The password is in `$COREHOURS_SMTP_PASSWORD`.
        - `starttls`: whether to require STARTTLS. By default it is required, except on loopback without a login.
        - `threads_per_core`: as in `waste`.

        Result columns: `user`, `lost_core_hours`, `lost_gpu_hours`, `recipient`, `mail_status`, `notified_time`,
        `mail_file`.
        """
        settings = {
            "threshold": threshold, "gpu_threshold": gpu_threshold, "interval": interval, "state_file": state_file,
            "template": template, "sender": sender, "address_attribute": address_attribute, "domain": domain,
            "smtp_server": smtp_server, "smtp_user": smtp_user, "starttls": starttls,
        }  # fmt: skip
        return notify_users(self._selection, output_directory, settings, send=send, threads_per_core=threads_per_core)

    def explain(
        self, job: str | int | os.PathLike[str], *, cluster: str | None = None, threads_per_core: int | None = None
    ) -> pl.DataFrame:
        """Return the findings about one job: its outcome, wait, efficiency and cost, and the directives for next time.

        Filters choose among the jobs that have the same id; of the rest, the newest is explained. To query a scheduler
        for this job alone, load the trace with `job=`. The jobs around it are then queried as needed.

        - `job`: the id of a job or an array, or the name of its output file, such as `slurm-123_4.out` or `md.o123`.
        - `cluster`: the job's cluster, if the source has several.
        - `threads_per_core`: as in `waste`.

        Result columns: `job_id`, `topic`, `finding`, `message`.
        """
        return compute_explanation(self._selection, job, cluster=cluster, threads_per_core=threads_per_core)

    def simulate(
        self,
        by: Names | None = None,
        *,
        capacity: float | None = None,
        policy: str | None = None,
        priority: str | None = None,
        calibrate: bool = True,
        capacity_scale: float | str | Iterable[float] | None = None,
        add_nodes: str | Mapping[str, int | Iterable[int]] | None = None,
        load_scale: float | str | Iterable[float] | None = None,
        right_size: bool = False,
        accurate_limits: bool = False,
        scenario_file: str | os.PathLike[str] | None = None,
        target: str | None = None,
        per_job: bool = False,
        parameters: bool = False,
    ) -> pl.DataFrame:
        """Simulate the scheduler on the jobs, and return rows for the record, the baseline and each scenario.

        Filters choose the jobs that are reported; the other jobs of their cluster still compete with them. The
        parameters from `capacity_scale` to `accurate_limits` combine, with a scenario for each combination of values.

        - `by`: the job columns to group by, such as `queue`, `size_class` or an attribute.
        - `capacity`: simulate one pool of this many cores. The default is the site's or the store's nodes and queues.
        - `policy`: `fcfs`, `easy` or `conservative`. The default is the site file's, or else `easy`.
        - `priority`: `fifo` or `multifactor`. The default is the site file's, or else `fifo`.
        - `calibrate`: infer outages, the effective capacity and limits of users and queues from the recorded waits.
        - `capacity_scale`: one or more factors on the number of nodes, or on the cores of a pool.
        - `add_nodes`: the nodes to add to queues, such as `{"gpu": 4}` or `"gpu=2,4"`. A negative number removes some.
        - `load_scale`: one or more factors on the number of jobs.
        - `right_size`: lower the requests as `waste` advises.
        - `accurate_limits`: set each time limit to the job's duration.
        - `scenario_file`: the path of a YAML file with more scenarios.
        - `target`: a bound such as `"p90_wait<=4h"`. Each scenario gets the least capacity that meets it.
        - `per_job`: return a row for each job of the baseline, or of the one scenario, instead.
        - `parameters`: return a row for each calibrated parameter instead.

        Result columns: `scenario`, the `by` columns, `jobs`, `mean_wait`, `median_wait`, `p90_wait`,
        `mean_bounded_slowdown`, `utilization`, `wait_error`, `mean_wait_change`, `change_low`, `change_high`,
        `capacity`, `core_hours`, `cost`, `energy_kwh`, `idle_energy_kwh`. With `per_job`: `job_id`, `submit_time`,
        `start_time`, `wait`, `recorded_wait`, `queue_wait`, `cluster`. With `parameters`: `cluster`, `parameter`,
        `user`, `queue`, `value`, `start_time`, `end_time`.
        """
        return compute_simulation(
            self._selection,
            by,
            capacity=capacity,
            policy=policy,
            priority=priority,
            calibrate=calibrate,
            capacity_scale=capacity_scale,
            add_nodes=add_nodes,
            load_scale=load_scale,
            right_size=right_size,
            accurate_limits=accurate_limits,
            scenario_file=scenario_file,
            target=target,
            per_job=per_job,
            parameters=parameters,
        )

    def simulate_schedule(self, **options: Any) -> Trace:
        """Return the simulated schedule of the baseline, or of the one scenario, as a trace with its machine.

        Its jobs have no `node_list`, because the simulated placement says nothing about the real one.

        - `options`: the parameters of `simulate` from `capacity` to `target`.
        """
        return Trace(compute_schedule(self._selection, **options))

    def utilization(
        self,
        *,
        resource: str = "cpu",
        capacity: float | None = None,
        by: Names | None = None,
        summary: bool = False,
        at: TimeSpec | float | None = None,
        every: str | float | None = None,
        split_idle: bool = False,
        activities: DefinitionsSpec | None = None,
    ) -> pl.DataFrame:
        """Return how the capacity was used: the core- or GPU-seconds of each activity, and the idle remainder.

        A job's activity is its state. At most one of `summary`, `at` and `every` may be set.

        - `resource`: `cpu` or `gpu`.
        - `capacity`: the number of cores or GPUs. The default is the dated capacity that a pilot session, a live
          scheduler, a store or the site file records. Where it is unknown, `provided` and the idle time are null.
        - `by`: divide the work by these entity columns or by `node`, instead of by activity. Add `activity` for both.
        - `summary`: return one row of totals, or one for each group that has its own capacity: each cluster,
          queue, node or pilot.
        - `at`: return the numbers of cores or GPUs at this time, which has the same forms as `since` in `filter`.
        - `every`: return their means in each period, such as `10m` or `day`.
        - `split_idle`: divide a pilot's idle time into `warm` (before a core's first task), `gaps`, `drain` (after its
          last task) and `idle` (never used). It cannot be combined with `summary`.
        - `activities`: the set that defines the activities of tasks: `task` (the default), `task-app`, or a YAML file.

        Result columns: the `by` columns, `activity`, `seconds`, `share`, `share_of_work`. With `summary`: the `by`
        columns, `provided`, `consumed`, `busy`, `idle`, `utilization`, `overhead`, `other`, `down`, `start_time`,
        `end_time`, `idle_while_waiting`. With `at`: `time`, `timestamp`, `provided`, `busy`, `overhead`, `idle`,
        `other`, `down`, `utilization`, `idle_while_waiting`. With `at` and either `by` or `split_idle`: `time`,
        `timestamp`, the `by` columns, `activity`, `amount`, `share`. With `every`: those of `at`, and `start`, `end`;
        for calendar periods, also `period_name`.
        """
        result = compute_utilization(
            self._selection,
            resource=resource,
            capacity=capacity,
            by=by,
            summary=summary,
            at=at,
            every=every,
            split_idle=split_idle,
            activities=activities,
        )
        return keep_calendar_times(result)

    def durations(
        self,
        start: PointSpec | None = None,
        end: PointSpec | None = None,
        *,
        set: DefinitionsSpec | None = None,
        union: bool = False,
        stats: bool = False,
        by: Names | None = None,
    ) -> pl.DataFrame:
        """Return the seconds that each entity spent between two points. An entity that lacks either has no row.

        - `start`, `end`: the two points, such as `submit` and `start`.
        - `set`: instead of two points, a set of named durations: `pilot`, `task`, or a YAML file.
        - `union`: return the time during which at least one entity was between the points.
        - `stats`: return statistics over the entities.
        - `by`: return these statistics for each group of these entity columns.

        Result columns: `uid`, `start`, `end`, `duration`, `source`. With `union`: `uid` (null), `start`, `end`,
        `duration`. With `stats` or `by`: the `by` columns, `count`, `missing`, `total`, `mean`, `std`, `min`, `median`,
        `max`, `union`. With `set`, each variant also has `name`, the name of the duration.
        """
        return compute_durations(self._selection, start, end, set=set, union=union, stats=stats, by=by)

    def ranges(self, start: PointSpec, end: PointSpec, *, union: bool = False) -> pl.DataFrame:
        """Return a row for each interval in which an entity was between two points. An entity can have several.

        - `start`, `end`: the two points.
        - `union`: merge the intervals of all entities where they overlap or touch.

        Result columns: `uid`, `start`, `end`, `source`. With `union`: `start`, `end`.
        """
        return compute_ranges(self._selection, start, end, union=union)

    def concurrency(
        self,
        start: PointSpec = "start",
        end: PointSpec = "end",
        *,
        peak: bool = False,
        every: str | float | None = None,
        count: str = "entities",
    ) -> pl.DataFrame:
        """Return how many entities were between two points at once: a row of 0, then a row for each change.

        - `start`, `end`: the two points. The defaults count running jobs; `submit` and `start` count pending ones.
        - `peak`: return only the first row with the highest count.
        - `every`: sample the count at this interval, such as `10m`. Each sample is the count just before its time.
        - `count`: what to count: `entities` (or `jobs`), or their `cores`, `gpus` or `nodes`. Shared nodes count once.

        Result columns: `time`, `count`. With `every`, also `start`, `end`.
        """
        return compute_concurrency(self._selection, start, end, peak=peak, every=every, count=count)

    def rate(
        self, name: PointSpec, every: str | float | None = None, *, first: bool = False, trim: bool = False
    ) -> pl.DataFrame:
        """Return the number of events per second in consecutive bins. A bin includes its end, which is its `time`.

        - `name`: the point whose events are counted.
        - `every`: the width of the bins, such as `1m`; they start at the first event. By default each bin extends from
          one event to the next.
        - `first`: count only the earliest of each entity's matching events.
        - `trim`: end the last bin at the last event. By default it has the full width, which avoids a false spike.

        Result columns: `time`, `rate`, `start`, `end`.
        """
        return compute_rate(self._selection, name, every, first=first, trim=trim)

    def series(
        self,
        metric: str,
        *,
        bins: str | Iterable[str | float] | None = None,
        every: str | float | None = None,
        nbins: int | None = None,
        spread: str = "overlap",
        by: Names | None = None,
    ) -> pl.DataFrame:
        """Return the frames of a performance counter, or their sums. A frame is what one rank did in one interval.

        One of `bins`, `every` and `nbins` sums the frames in time bins. A bin includes its end, which is its `time`.

        - `metric`: the counter, such as `flops`. `info` lists the available ones.
        - `bins`: the ends of the bins, in seconds from the origin or as durations, such as `"60,2m,1h"`.
        - `every`: the width of equal bins, such as `10s`.
        - `nbins`: the number of equal bins.
        - `spread`: how a frame is divided among bins. `overlap` divides it in proportion to the time in each bin;
          `kronos` reproduces the figures of Kronos.
        - `by`: sum for each `job`, `rank` or `node`, or for each group of other job columns.

        Result columns: `job_id`, `time`, `value`, `elapsed`, `rate`, `rank`, `node`, `source`. With `by`: the `by`
        columns, `value`, `elapsed`, `rate`, `processes`, `imbalance`, `time_imbalance`. With bins: `time`, the `by`
        columns, `value`, `elapsed`, `rate`, `processes`, `throughput`, `start`, `end`. Grouping by `job` or `rank`
        adds `job_id` and `source`; without bins, `rank` also adds `node`.
        """
        return compute_series(self._selection, metric, bins=bins, every=every, nbins=nbins, spread=spread, by=by)

    def classes(self, classes: ClassSpec | None = None, *, jobs: bool = False) -> pl.DataFrame:
        """Return the operation totals and rates in Kronos results, for each job class, kind of operation and run.

        - `classes`: a dict from class names to regular expressions that must match at the start of a job's label. By
          default each label is a class. `all_classes` contains every job, and `generic_class` the jobs in no class.
        - `jobs`: return a row for each job, with its classes, instead.

        Result columns: `class`, `kind`, `source`, `jobs`, `operations`, `bytes`, `elapsed`, `rate`, `unit`, `relative`.
        With `jobs`: `job_id`, `name`, `label`, `classes`, `cores`, `start_time`, `end_time`, `duration`, `source`.
        """
        return compute_classes(self._selection, classes, jobs=jobs)

    def sql(self, query: str) -> pl.DataFrame:
        """Return the result of an SQL query over the tables that `table` offers.

        - `query`: a `SELECT` statement. Filters apply to all tables except `capacity` and `results`. Dates and calendar
          fields in it are in the trace's time zone. In `jobs`, the columns `core_hours`, `gpu_hours` and
          `billing_hours` count only the selected time and nodes, as in `usage`.

        Result columns: those that the query selects.
        """
        return self.stream("sql", query).collect()

    def report(
        self,
        file: str | os.PathLike[str],
        *,
        split_by: str | None = None,
        capacity: float | None = None,
        notes: str | os.PathLike[str] | None = None,
        anonymize: bool = False,
    ) -> pl.DataFrame | None:
        """Write a self-contained HTML report with the key figures, findings, charts and tables.

        - `file`: the path of the report. If it ends in `.xlsx`, the report is a workbook of the tables.
        - `split_by`: a job column, such as `account` or an attribute. `file` is then a directory, which receives a
          statement for each value, as HTML and as xlsx. Only then is there a result, with a row for each statement.
        - `capacity`: the number of cores, as in `utilization`.
        - `notes`: the path of a YAML file with a title and comments for the report.
        - `anonymize`: replace users, accounts, groups, attributes, job and benchmark names, labels, sessions and
          sources with numbered names.

        Result columns: the `split_by` column, `jobs`, `core_hours`, `gpu_hours`, `cost`, `html_file`, `xlsx_file`.
        """
        if split_by is not None:
            return write_statements(self._selection, file, split_by, notes=notes, anonymize=anonymize)
        write_report(self._selection, file, capacity=capacity, notes=notes, anonymize=anonymize)
        return None

    def workload(
        self,
        file: str | os.PathLike[str],
        *,
        jobs: int = 1000,
        duration: str | float | None = None,
        capacity: float | None = None,
        target_capacity: int | None = None,
        seed: int = 0,
    ) -> pl.DataFrame:
        """Write a sample of the finished jobs for `corehours.bench.replay`, and return how close it is to them.

        - `file`: the path of the YAML file, which is a source too. It has no user or job names.
        - `jobs`: the size of the sample. A trace with fewer jobs is kept whole.
        - `duration`: scale all times so that, without waits, the last job ends after this duration, such as `2h`.
        - `capacity`: the cores of the recorded machine. The default is what the source or the site file says.
        - `target_capacity`: scale the sizes of the jobs to a machine with this many cores.
        - `seed`: selects one of the possible samples.

        Result columns: `grouping`, `class`, `job_share`, `sampled_job_share`, `hour_share`, `sampled_hour_share`.
        """
        options = SamplingOptions(
            jobs=jobs, duration=duration, capacity=capacity, target_capacity=target_capacity, seed=seed
        )
        target = OutputTarget.from_options("yaml", os.fspath(file), self._selection.tables.sources["source"])
        text, shares = sample_workload(self._selection, options)
        with target.open_stream() as stream:
            stream.write(text.encode())
        return shares

    def export(self, file: str | os.PathLike[str], *, to: str) -> None:
        """Write the trace in the format of another tool.

        - `file`: the output path, or `-` for standard output. For `ubench` it is a directory.
        - `to`: `swf` (jobs in the Standard Workload Format), `kprofile` (a Kronos workload), `perfetto` (a timeline)
          or `ubench` (benchmark results as UncleBench files).
        """
        writers.export_selection(self._selection, os.fspath(file), to)
