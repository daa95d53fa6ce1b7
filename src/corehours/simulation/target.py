"""Find the least capacity at which a statistic of the waits meets a target."""

import re
from dataclasses import replace
from typing import NamedTuple

from corehours.common.units import format_duration, format_number, parse_duration
from corehours.errors import UsageError, require_known, warn
from corehours.simulation.experiment import Experiment, Outcome
from corehours.simulation.scenarios import Scenario
from corehours.simulation.summary import WAIT_STATISTICS, aggregate_jobs

_MAX_SCALE = 16


class Target(NamedTuple):
    statistic: str
    bound: float
    is_strict: bool

    def measure_outcome(self, outcome: Outcome) -> float:
        value = aggregate_jobs(outcome.jobs, [], value=WAIT_STATISTICS[self.statistic]).item()
        return float(value or 0)

    def is_met_by(self, outcome: Outcome) -> bool:
        value = self.measure_outcome(outcome)
        return value < self.bound if self.is_strict else value <= self.bound

    def format_value(self, value: float) -> str:
        return format_duration(value) if self.statistic.endswith("_wait") else format_number(value)


def parse_target(text: str) -> Target:
    match = re.fullmatch(r"\s*(\w+)\s*(<=|<|≤)(.+)", text)
    bound = parse_duration(match[3]) if match else None
    if not match or bound is None or bound < 0:
        raise UsageError(f"`target=` must be a statistic and its upper bound, such as 'p90_wait<=4h', not {text!r}")
    require_known("statistic", [match[1]], WAIT_STATISTICS)
    if not match[1].endswith("_wait") and re.search(r"[^0-9.\s]", match[3]):
        raise UsageError(f"the statistic {match[1]} is a ratio, so its bound has no unit, unlike {match[3].strip()!r}")
    return Target(match[1], bound, is_strict=match[2] == "<")


def find_least_capacity(
    experiment: Experiment, scenario: Scenario, target: Target, unfit_entities: frozenset[int]
) -> Outcome:
    """Return `scenario` at a capacity that meets `target`, and at which the next smaller machine does not.

    A machine on which other jobs than `unfit_entities` are left out does not meet it, even if they are not selected.
    """
    core_count = sum(int(model.machine.cores.sum()) for model in experiment.models)
    name = "target" if scenario == Scenario() else f"{scenario.name} target"

    def resize_scenario(cores: int, *, scale_limits: bool) -> Scenario:
        scale = cores / core_count
        limit_scale = scenario.limit_scale * (max(scale, 1) if scale_limits else 1)
        label = name if limit_scale == scenario.limit_scale else f"{name} limit_scale={limit_scale:.3g}"
        return replace(scenario, name=label, capacity_scale=scale, limit_scale=limit_scale)

    def is_sufficient(outcome: Outcome) -> bool:
        return outcome.unfit_entities <= unfit_entities and target.is_met_by(outcome)

    low, high = 0, _MAX_SCALE * core_count
    best = experiment.run_scenario(resize_scenario(high, scale_limits=False))
    scale_limits = not is_sufficient(best)
    if scale_limits:
        remaining_value = target.format_value(target.measure_outcome(best))
        cause = f"on {_MAX_SCALE} times the machine, {target.statistic} is still {remaining_value}"
        best = experiment.run_scenario(resize_scenario(high, scale_limits=True))
        if not is_sufficient(best):
            raise UsageError(f"no capacity meets the target: {cause}, because of outages or limits")
        warn(f"capacity alone cannot meet the target: {cause}; the limits of users and queues are raised with it")
    # Starting at the present size avoids the long queues of a much smaller machine.
    cores = core_count
    verdicts: dict[object, bool] = {}  # Many core counts round to the same nodes.
    while high - low > 1:
        candidate = resize_scenario(cores, scale_limits=scale_limits)
        size = tuple(int(machine.cores.sum()) for machine in experiment.build_machines(candidate))
        if size not in verdicts:
            outcome = experiment.run_scenario(candidate)
            verdicts[size] = is_sufficient(outcome)
            best = outcome if verdicts[size] else best
        low, high = (low, cores) if verdicts[size] else (cores, high)
        cores = min((low + high) // 2, 2 * low or high)
    return best
