"""Sum up a replay, both as planned and as measured."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from corehours.journal.state import RunState

# For a metric of the cases: the name of its total, the divisor and the unit. Other metrics keep theirs.
_CONVERSIONS = {"cpu_time": ("cpu_hours", 3600, "h"), "memory": ("memory", 2**20, "MiB")}


class Total(NamedTuple):
    metric: str
    planned: float | None
    replayed: float | None
    unit: str | None


def sum_replay(state: RunState, core_hours: dict[int, float | None], label: str | None = None) -> list[Total]:
    """Return the totals of all jobs, or of those with `label`. `core_hours` has what each task held, by its id.

    A planned metric is measured only over the jobs for which the file specifies it.
    """
    arrivals = {
        task_id: task.arrival
        for task_id, task in enumerate(state.tasks)
        if task.arrival and label in (None, task.arrival.label)
    }
    results = {task_id: state.results[task_id] for task_id in arrivals if task_id in state.results}
    durations = {task_id: arrival.planned.get("duration") for task_id, arrival in arrivals.items()}
    planned_core_hours = planned_makespan = None
    if all(durations.values()):
        planned_core_hours = sum(arrivals[key].rank_count * (value or 0) for key, value in durations.items()) / 3600
        planned_makespan = max(arrivals[key].offset + (value or 0) for key, value in durations.items())
    held_hours = [hours for task_id in arrivals if (hours := core_hours.get(task_id)) is not None]
    totals = [
        Total("jobs", len(arrivals), sum(result.state == "completed" for result in results.values()), None),
        Total("core_hours", planned_core_hours, sum(held_hours) if held_hours else None, "h"),
    ]
    for name, metric in state.header.plan.metrics.items():
        planned = {task_id: arrival.planned[name] for task_id, arrival in arrivals.items() if name in arrival.planned}
        measured = [
            result.metrics[name]
            for task_id, result in results.items()
            if name in result.metrics and (task_id in planned or not planned)
        ]
        total_name, divisor, unit = _CONVERSIONS.get(name, (name, 1, metric.unit))
        planned_total = sum(planned.values()) / divisor if planned else None
        totals.append(Total(total_name, planned_total, sum(measured) / divisor if measured else None, unit))
    times = _collect_times(state, list(results))
    return [
        *totals,
        Total("makespan", planned_makespan, max(times["end"], default=None), "s"),
        Total("mean_wait", None, fmean(times["wait"]) if times["wait"] else None, "s"),
        Total("max_submit_delay", None, max(times["delay"], default=None), "s"),
    ]


def _collect_times(state: RunState, task_ids: list[int]) -> dict[str, list[float]]:
    """Return the `end` on the replay's clock, the `wait` and the submit `delay` of those `task_ids` that started."""
    times = defaultdict(list)
    for task_id in task_ids:
        result = state.results[task_id]
        if result.start_time is None or task_id not in state.assignments:
            continue
        submission, _ = state.assignments[task_id]
        due_time = state.get_due_time(task_id)
        times["wait"].append(max(result.start_time - due_time, 0))
        if result.duration is not None:
            times["end"].append(result.start_time + result.duration - (submission.replay_origin or 0))
        if not submission.is_local:
            times["delay"].append(max(submission.submit_time - due_time, 0))
    return times
