"""Keep a run on one cluster. Another cluster does not know its jobs, so they would count as lost and run again."""

from collections.abc import Callable

from corehours.errors import SchedulerError
from corehours.journal.state import RunState
from corehours.schedulers.backend import Backend


class WrongClusterError(SchedulerError):
    """The scheduler's commands address another cluster than the one that the journal names."""


class ClusterGuard:
    def __init__(self, state: RunState, get_backend: Callable[[str], Backend]) -> None:
        self._state = state
        self._get_backend = get_backend
        self._names: dict[str, str | None] = {}

    def require_run_cluster(self, scheduler: str, max_age: float = 0) -> str | None:
        """Return the cluster that `scheduler` addresses. Raise WrongClusterError if the run's jobs are on another."""
        if scheduler not in self._names:
            self._names[scheduler] = self._get_backend(scheduler).fetch_cluster_name(max_age)
        name = self._names[scheduler]
        expected_name = self._state.clusters.get(scheduler, name)
        if name != expected_name:
            raise WrongClusterError(
                f"the run's jobs are on the cluster {expected_name}, but {scheduler} here addresses "
                f"{name or 'an unnamed cluster'}; run this command on {expected_name}"
            )
        return name
