"""Derive the capacity of pilots, and the holds of pilots and tasks, from placements and events.

A boundary is the offset at which an activity starts, and so at which the previous one ends. A table of boundaries has
one row per entity, and the columns `boundary0`, `boundary1`, ... in the order of the activities.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from corehours.errors import UsageError, format_count, warn
from corehours.model.event_points import Condition, Point
from corehours.model.intervals import END, START
from corehours.model.sessions import definitions
from corehours.model.sessions.definitions import RELEASED, Definitions
from corehours.model.sessions.lifecycle import load_lifecycle

AGENT = "agent"  # the activity of the nodes that the runtime reserves for itself
IDLE = "idle"  # the pilot's activity during which its cores are available to tasks

_UNBOUNDED = 1e300


@dataclass(frozen=True)
class PilotResources:
    """The resources of all pilots and tasks. The column `host` is the entity of a task's pilot, or a pilot's own."""

    entities: pl.LazyFrame  # with the offsets `start` and `end`
    placements: pl.LazyFrame
    events: pl.LazyFrame  # with the offset `time`
    known_states: Collection[str]
    task_definitions: Definitions

    @cached_property
    def phases(self) -> pl.DataFrame:
        """Each pilot's activities, from `start` to `end`."""
        return _build_activity_intervals(self._pilot_boundaries, self._pilot_definitions).collect()

    @cached_property
    def task_allocations(self) -> pl.DataFrame:
        """Each task's placements, from its first boundary (`start`) to its last (`end`)."""
        columns = _list_boundary_columns(self.task_definitions)
        lifetimes = self._task_boundaries.select("entity", start=columns[0], end=columns[-1])
        return self._hosted_placements.join(lifetimes, "entity")

    @cached_property
    def capacity(self) -> pl.DataFrame:
        """Each pilot's placements, which it provides for its lifetime."""
        lifetimes = self.phases.group_by("entity").agg(START.min(), END.max())
        provided = self._hosted_placements.join(lifetimes, "entity", maintain_order="left")
        return provided.with_columns(role=pl.lit("provided"))

    @cached_property
    def holds(self) -> pl.LazyFrame:
        """One row for each placement and each activity that uses it."""
        placements = self._hosted_placements.lazy()
        is_reserved = pl.col("reserved")
        overhead_phases = self.phases.lazy().filter(pl.col("activity") != IDLE, START < END)
        task_activities = _build_activity_intervals(self._task_boundaries, self.task_definitions)
        # A task with unknown times keeps its busy row, so that analyses can report it as missing.
        task_activities = task_activities.filter((START < END).fill_null(pl.col("role") == "busy"))
        holds = [
            self.capacity.lazy().filter(is_reserved).with_columns(activity=pl.lit(AGENT), role=pl.lit("overhead")),
            placements.filter(~is_reserved).join(overhead_phases, "entity"),
            placements.join(task_activities, "entity"),
        ]
        return pl.concat(holds, how="diagonal").filter(pl.col("amount").ne_missing(0))

    @cached_property
    def _pilot_definitions(self) -> Definitions:
        return definitions.load_definitions("pilot")

    @cached_property
    def _hosted_placements(self) -> pl.DataFrame:
        """The placements, each with its entity's `source`, `host` and `last_event` offset."""
        hosts = self.entities.filter(pl.col("type") == "pilot").select("source", "pilot", host="entity")
        owners = self.entities.select("entity", "source", "pilot", last_event="end")
        owners = owners.join(hosts, ["source", "pilot"], "left").drop("pilot")
        return self.placements.join(owners, "entity", maintain_order="left").collect()

    @cached_property
    def _pilot_boundaries(self) -> pl.DataFrame:
        """A pilot without a stop event was killed or still runs. It ends at its last event, or that of its tasks."""
        columns = _list_boundary_columns(self._pilot_definitions)
        pilots = self._hosted_placements.filter(pl.col("entity") == pl.col("host"))
        pilots = pilots.select("entity", "last_event").unique("entity")
        last_task_boundary = pl.max_horizontal(_list_boundary_columns(self.task_definitions)).max()
        task_ends = self._recorded_task_times.group_by(entity="host").agg(last_task_boundary=last_task_boundary)
        boundaries = (
            pilots.join(self._find_event_times(self._pilot_definitions), "entity")
            .join(task_ends, "entity", "left")
            .filter(pl.coalesce(columns[:-2]).is_not_null())  # A pilot with only shutdown events never started.
            .with_columns(pl.col(columns[-1]).fill_null(pl.max_horizontal("last_event", "last_task_boundary")))
        )
        return _make_monotonic(boundaries, columns)

    @cached_property
    def _recorded_task_times(self) -> pl.DataFrame:
        """The tasks' boundaries as recorded, and the times that can substitute for missing ones."""
        tasks = self._hosted_placements.filter(pl.col("entity").ne_missing(pl.col("host")))
        tasks = tasks.select("entity", "host", "last_event").unique("entity")
        lifecycle = load_lifecycle()
        times = self._find_event_times(
            self.task_definitions,
            earliest={
                "final_state": _build_point(f"state:{state}" for state in lifecycle.final_states),
                "script_event": _build_point(lifecycle.script_milestones),
                "executor_start": _build_point([lifecycle.executor_start_milestone]),
            },
            latest={"executor_stop": _build_point([lifecycle.executor_stop_milestone])},
        )
        return tasks.join(times, "entity", "left")

    @cached_property
    def _task_boundaries(self) -> pl.DataFrame:
        """The tasks' boundaries, completed and clipped to their pilots' lifetimes."""
        columns = _list_boundary_columns(self.task_definitions)
        pilot_columns = _list_boundary_columns(self._pilot_definitions)
        tasks = _substitute_executor_times(self._recorded_task_times, self.task_definitions)
        pilots = self._pilot_boundaries.select(host="entity", pilot_start=pilot_columns[0], pilot_end=pilot_columns[-1])
        tasks = tasks.join(pilots, "host", "left")
        release = pl.coalesce(columns[-1], pl.min_horizontal("final_state", "pilot_end"), "last_event")
        # A task without any recorded boundary held its cores for an unknown time, so all its boundaries stay null.
        tasks = tasks.with_columns(pl.when(pl.coalesce(columns).is_not_null()).then(release).alias(columns[-1]))
        return _make_monotonic(tasks, columns).with_columns(
            pl.col(columns).clip(pl.coalesce("pilot_start", -_UNBOUNDED), pl.coalesce("pilot_end", _UNBOUNDED))
        )

    def _find_event_times(
        self,
        activity_set: Definitions,
        earliest: Mapping[str, Point] = frozendict(),
        latest: Mapping[str, Point] = frozendict(),
    ) -> pl.DataFrame:
        """Return each entity's boundaries, and a column for each point in `earliest` and `latest`, in one pass.

        An event can recur, for example once per rank. The boundaries up to the first busy activity take its earliest
        time, and the others its latest. Of a point's alternatives, the first that occurs counts.
        """
        boundaries = list(zip(_list_boundary_columns(activity_set), activity_set.activities.values(), strict=True))
        busy_indices = _find_busy_indices(activity_set)
        early_count = busy_indices[0] + 1 if busy_indices else len(boundaries) - 1
        latest = {**dict(boundaries[early_count:]), **latest}
        points = {**dict(boundaries), **earliest, **latest}
        predicates = {}
        aggregates = {}
        for column, point in points.items():
            for index, condition in enumerate(point):
                alternative = f"{column} {index}"
                predicates[alternative] = condition.to_predicate(self.known_states)
                times = pl.when(alternative).then("time")
                aggregates[alternative] = times.max() if column in latest else times.min()
        return (
            self.events.filter(pl.any_horizontal(predicates.values()))
            .select("entity", "time", **predicates)
            .group_by("entity")
            .agg(**aggregates)
            .select("entity", *(pl.coalesce(f"^{column} [0-9]+$").alias(column) for column in points))
            .collect()
        )


def _build_point(milestones: Iterable[str]) -> Point:
    return tuple(Condition(milestone=milestone) for milestone in milestones)


def _list_boundary_columns(activity_set: Definitions) -> list[str]:
    return [f"boundary{index}" for index in range(len(activity_set.activities))]


def _find_busy_indices(activity_set: Definitions) -> list[int]:
    return [index for index, activity in enumerate(activity_set.activities) if activity in activity_set.busy]


def _substitute_executor_times(tasks: pl.DataFrame, activity_set: Definitions) -> pl.DataFrame:
    """Use the executor's start and stop as the busy interval of each task whose script recorded no events."""
    busy_indices = _find_busy_indices(activity_set)
    if not busy_indices:
        raise UsageError(f"{activity_set.name} does not define the activities of tasks")
    columns = _list_boundary_columns(activity_set)
    busy_start = columns[busy_indices[0]]
    busy_end = columns[busy_indices[-1] + 1]
    lacks_script_events = pl.all_horizontal(pl.col("script_event", busy_start).is_null())
    needs_substitute = lacks_script_events & pl.col("executor_start").is_not_null()
    if task_count := tasks.select(needs_substitute.sum()).item():
        warn(
            f"the script of {format_count(task_count, 'task')} left no events, "
            "so their busy time is measured from the executor's start to its stop"
        )
    return tasks.with_columns(
        pl.when(needs_substitute).then(pl.coalesce(boundary, substitute)).otherwise(boundary).alias(boundary)
        for boundary, substitute in ((busy_start, "executor_start"), (busy_end, "executor_stop"))
    )


def _make_monotonic(boundaries: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Fill each missing boundary from the next one, and then raise each to at least the previous one."""
    boundaries = boundaries.with_columns(pl.coalesce(columns[index:]) for index in range(len(columns)))
    return boundaries.with_columns(
        pl.max_horizontal(columns[: index + 1]).alias(column) for index, column in enumerate(columns)
    )


def _build_activity_intervals(boundaries: pl.DataFrame, activity_set: Definitions) -> pl.LazyFrame:
    """Return one row for each entity and activity, with its `role`, `start` and `end`."""
    columns = _list_boundary_columns(activity_set)
    return pl.concat(
        boundaries.lazy().select(
            "entity",
            activity=pl.lit(activity),
            role=pl.lit("busy" if activity in activity_set.busy else "overhead"),
            start=columns[index],
            end=columns[index + 1],
        )
        for index, activity in enumerate(activity_set.activities)
        if activity != RELEASED
    )
