"""What groups of jobs run and have run: their limits, and their decaying usage for fair-share."""

from corehours.simulation.loop.state import NONE, State

SHARE_UPDATE_INTERVAL = 300.0  # seconds; real schedulers also update priorities periodically
_NOT_COMPUTED = -1.0


def charge_job(state: State, job: int, sign: float) -> None:
    """Record that `job` starts if `sign` is 1, or ends if `sign` is -1."""
    cores = sign * state.chunk_count[job] * state.chunk_cores[job]
    for index in range(job * state.limit_count, (job + 1) * state.limit_count):
        group = state.limit_groups[index]
        state.group_cores[group] += cores
        state.group_jobs[group] += sign
    if state.share_count:
        group = state.share_group[job]
        state.share_running_cores[group] += cores
        # The next update charges the running cores for its entire interval.
        state.share_new_usage[group] -= cores * (state.now - state.share_update_time)


def find_blocking_group(state: State, job: int, cores: float) -> int:
    """Return a group of `job` that may not start another job of `cores`, or NONE."""
    for index in range(job * state.limit_count, (job + 1) * state.limit_count):
        group = state.limit_groups[index]
        running_count = state.group_jobs[group]
        if running_count >= state.group_max_jobs[group]:
            return int(group)
        if running_count > 0 and state.group_cores[group] + cores > state.group_max_cores[group]:
            return int(group)
    return NONE


def update_usage(state: State) -> None:
    """Decay each group's usage and add its core seconds since the last update, if an update is due."""
    elapsed = state.now - state.share_update_time
    if elapsed < SHARE_UPDATE_INTERVAL or not state.share_count:
        return
    decay = 0.5 ** (elapsed / state.half_life)
    mean_decay = 0.5 ** (elapsed / 2 / state.half_life)
    total_usage = 0.0
    for group in range(state.share_count):
        new_usage = state.share_new_usage[group] + state.share_running_cores[group] * elapsed
        state.share_usage[group] = state.share_usage[group] * decay + new_usage * mean_decay
        state.share_new_usage[group] = 0.0
        state.share_factor[group] = _NOT_COMPUTED
        total_usage += state.share_usage[group]
    state.total_usage = total_usage
    state.share_update_time = state.now


def compute_share_factor(state: State, job: int) -> float:
    """Return the fair-share factor of the group of `job`: 1 without usage, and 0.5 if it used exactly its share."""
    group = state.share_group[job]
    if state.share_factor[group] == _NOT_COMPUTED:
        usage_share = state.share_usage[group] / state.total_usage if state.total_usage > 0 else 0.0
        state.share_factor[group] = min(0.5 ** (usage_share / state.target_share[group]), 1.0)
    factor: float = state.share_factor[group]
    return factor
