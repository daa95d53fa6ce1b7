"""Convert `Trace.utilization` and `Trace.holds` to the structures that notebooks unpack."""

from collections import defaultdict
from typing import Any

import polars as pl

from corehours.errors import UsageError, require_known
from corehours.model import intervals
from corehours.model.sessions import definitions
from corehours.model.sessions.definitions import RELEASED
from corehours.radical.arguments import parse_point
from corehours.trace import Trace

# By activity and uid, rectangles of `[start time, end time, first core, last core]`.
Boxes = dict[str, dict[str, list[list[float]]]]
# The provided boxes, the consumed boxes, seconds by metric, percentages by metric, and a text report.
Utilization = tuple[Boxes, Boxes, dict[str, float], dict[str, float], str]

_PILOT_ACTIVITIES = ("agent", "boot", "setup_1", "term", "warm", "gaps", "drain", "idle")
_REPORT_TOTALS = {"total": "provided", "over": "overhead", "work": "busy", "miss": "idle"}  # label -> summary column


def compute_session_utilization(
    trace: Trace, session_uid: str, metrics: Any, *, resource: str, task_durations: Any, time_zero: float
) -> Utilization:
    """Return the result of `Session.utilization`. A metric is an activity or `[name, [activity, ...], ...]`."""
    activities = _convert_task_durations(task_durations) if task_durations else "task"
    *task_activities, _released = definitions.load_definitions(activities).activities
    activity_names = [*_PILOT_ACTIVITIES, *task_activities]
    summary = trace.utilization(resource=resource, summary=True, activities=activities).row(0, named=True)
    if summary["provided"] is None or summary["busy"] is None:
        raise UsageError(f"{session_uid} does not record what its pilots provided and what its tasks held")
    breakdown = trace.utilization(resource=resource, split_idle=True, activities=activities)
    seconds_by_activity = dict(breakdown.select("activity", "seconds").rows())
    activities_by_metric = dict((metric, [metric]) if isinstance(metric, str) else metric[:2] for metric in metrics)
    require_known("activity", (name for names in activities_by_metric.values() for name in names), activity_names)

    total = summary["provided"]
    seconds_by_metric = {
        metric: sum(seconds_by_activity.get(name, 0.0) for name in names)
        for metric, names in activities_by_metric.items()
    }
    absolute = {"total": total, **seconds_by_metric, "Other": total - sum(seconds_by_metric.values())}
    relative = {metric: 100 * seconds / total if total else 0.0 for metric, seconds in absolute.items()}
    report_lines = [
        f"{session_uid} [{trace.filter(type='task').entities().height}]",
        *(_format_line(metric, absolute[metric], total, str(names)) for metric, names in activities_by_metric.items()),
        "",
        *(_format_line(label, summary[column], total) for label, column in _REPORT_TOTALS.items()),
    ]
    provided, consumed = _build_provided_and_consumed(trace, resource, activities, time_zero)
    consumed = {activity: consumed.get(activity, {}) for activity in activity_names}
    return provided, consumed, absolute, relative, "".join(f"{line}\n" for line in report_lines)


def _convert_task_durations(durations: Any) -> dict[str, Any]:
    """Convert consecutive durations, `{name: [start, end]}`, to a set of activities."""
    points_by_name = durations.get("consume", durations)
    starts = {name: parse_point(events=start) for name, (start, _) in points_by_name.items()}
    _, last_end = list(points_by_name.values())[-1]
    return {"activities": starts | {RELEASED: parse_point(events=last_end)}}


def _format_line(label: str, seconds: float, total: float, comment: str = "") -> str:
    zero_marker = " " if seconds else "!"
    return f"    {label:20}: {seconds:14.3f} {100 * seconds / (total or 1):9.3f}% {zero_marker}  {comment}"


def _build_provided_and_consumed(trace: Trace, resource: str, activities: Any, time_zero: float) -> tuple[Boxes, Boxes]:
    """Return both kinds of boxes, with the cores numbered consecutively across each pilot's nodes."""
    pilots = trace.table("entities").select("entity", pilot="uid")
    core_count = pl.col("amount").cast(pl.Int64)
    nodes = (
        trace.table("capacity", all_columns=True)
        .filter(resource=resource)
        .join(pilots, "entity", maintain_order="left")
        .with_columns(node_list="node", first_core=(core_count.cum_sum() - core_count).over("pilot"))
    )
    # If a pilot's nodes are not listed, number the nodes of its tasks in the order of their names.
    cores_per_node = pl.col("slots").list.max().max() + 1
    holds = (
        trace.holds(resource, activities=activities)
        .drop_nulls(["amount", "start"])
        .join(nodes.select("pilot", "node_list", "first_core"), ["pilot", "node_list"], "left", nulls_equal=True)
        .with_columns(pl.col("first_core").fill_null((pl.col("node_list").rank("dense") - 1) * cores_per_node))
    )
    provided = nodes.with_columns(activity=pl.lit("total"), uid="pilot", slots=pl.lit(None, pl.List(pl.Int64)))
    return _build_boxes(provided, time_zero), _build_boxes(holds, time_zero)


def _build_boxes(holds: pl.DataFrame, time_zero: float) -> Boxes:
    """Return a box for each run of adjacent cores in a hold. A hold without `slots` starts at its node's first core."""
    keys = ["activity", "uid", "start_time", "end_time"]
    slots = pl.coalesce("slots", pl.int_ranges(pl.col("amount").cast(pl.Int64)))
    # Each core is the interval from its number to the next, so that the union merges adjacent ones.
    cores = (
        holds.select("activity", "uid", "first_core", start_time="start", end_time="end", slot=slots)
        .explode("slot")
        .select(*keys, start=pl.col("first_core") + pl.col("slot"))
        .drop_nulls()
        .with_columns(end=pl.col("start") + 1)
    )
    boxes: Boxes = defaultdict(lambda: defaultdict(list))
    for activity, uid, start_time, end_time, first_core, stop_core in intervals.merge_intervals(cores, keys).rows():
        boxes[activity][uid].append([start_time - time_zero, end_time - time_zero, first_core, stop_core - 1])
    return {activity: dict(boxes_by_uid) for activity, boxes_by_uid in boxes.items()}
