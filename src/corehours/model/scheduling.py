"""The scheduler's policy, as the section `scheduling` of a site file states it. The field names are its keys."""

from collections.abc import Mapping
from typing import NamedTuple

POLICIES = ("fcfs", "easy", "conservative")
PRIORITIES = ("fifo", "multifactor")
LIMIT_COLUMNS = ("user", "account", "queue", "qos")


class RunningLimit(NamedTuple):
    """What the jobs that match all `selectors` may run at once, for each combination of the columns in `per`."""

    selectors: Mapping[str, tuple[str, ...]] = frozendict()  # for some of LIMIT_COLUMNS, the names that match
    per: tuple[str, ...] = ()
    max_cores: int | None = None
    max_jobs: int | None = None


class Scheduling(NamedTuple):
    """None is a setting that is not stated."""

    policy: str | None = None
    reservation_depth: int | None = None
    priority: str | None = None
    age_weight: float | None = None
    max_age: float | None = None  # seconds
    size_weight: float | None = None
    fair_share_weight: float | None = None
    fair_share_by: str | None = None  # `user` or `account`
    half_life: float | None = None  # seconds; 0 means that usage never decays
    shares: Mapping[str, float] | None = None
    queue_priorities: Mapping[str, float] | None = None
    qos_priorities: Mapping[str, float] | None = None
    limits: tuple[RunningLimit, ...] = ()

    @property
    def has_weights(self) -> bool:
        weights = (
            self.age_weight,
            self.size_weight,
            self.fair_share_weight,
            self.queue_priorities,
            self.qos_priorities,
        )
        return any(weight is not None for weight in weights)
