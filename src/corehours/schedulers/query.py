"""The jobs that are requested from a scheduler's accounting."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from corehours.common.units import format_duration
from corehours.errors import UsageError

DEFAULT_DURATION = timedelta(days=30)
_PRESENT_TOLERANCE = timedelta(seconds=5)


@dataclass(frozen=True)
class Query:
    """A scheduler may return more jobs than these, because the caller filters the response again."""

    since: datetime
    until: datetime
    users: tuple[str, ...]  # empty for all users
    jobs: tuple[str, ...]  # job ids; if any are set, they apply instead of `since` and `until`
    cluster: str | None
    all_columns: bool

    @classmethod
    def from_interval(
        cls,
        since: datetime | None,
        until: datetime | None,
        users: tuple[str, ...] = (),
        jobs: tuple[str, ...] = (),
        cluster: str | None = None,
        all_columns: bool = False,
    ) -> Self:
        """Build a query whose `until` is now at the latest, and whose `since` defaults to DEFAULT_DURATION earlier."""
        now = datetime.now(UTC).replace(microsecond=0)
        until = min(until or now, now)
        if since and since > until:
            raise UsageError("`since=` must be before `until=`, and not in the future")
        return cls(since or until - DEFAULT_DURATION, until, users, jobs, cluster, all_columns)

    @property
    def is_up_to_now(self) -> bool:
        return is_present(self.until)

    def __str__(self) -> str:
        if self.jobs:
            return f"job {', '.join(self.jobs)}"
        day_count = (self.until - self.since) / timedelta(days=1)
        length = f"{day_count:.3g} days" if day_count >= 1 else format_duration(day_count * 86_400)
        interval = f"the last {length}" if self.is_up_to_now else f"{length} from {self.since:%Y-%m-%d %H:%M} UTC"
        return f"{', '.join(self.users) or 'all visible users'}, for {interval}"


def is_present(timestamp: datetime) -> bool:
    """Return whether `timestamp` is at most a few seconds old."""
    return datetime.now(UTC) - timestamp < _PRESENT_TOLERANCE
