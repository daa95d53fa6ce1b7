"""LSF's termination reasons, and the job state for each."""

# The exitInfo code in lsb.acct, the keyword after `TERM_` in command output, and the state.
_REASONS = (
    (1, "PREEMPT", "preempted"),
    (4, "OTHER", "requeued"),
    (5, "RUNLIMIT", "timeout"),
    (6, "DEADLINE", "timeout"),
    (8, "FORCE_OWNER", "cancelled"),
    (9, "FORCE_ADMIN", "cancelled"),
    (10, "REQUEUE_OWNER", "requeued"),
    (11, "REQUEUE_ADMIN", "requeued"),
    (12, "CPULIMIT", "timeout"),
    (14, "OWNER", "cancelled"),
    (15, "ADMIN", "cancelled"),
    (16, "MEMLIMIT", "out_of_memory"),
    (19, "ZOMBIE", "node_fail"),
    (20, "SWAP", "out_of_memory"),
    (22, "SLURM", "node_fail"),
    (23, "BUCKET_KILL", "cancelled"),
    (27, "ORPHAN_SYSTEM", "cancelled"),
    (31, "REQUEUE_RC", "requeued"),
    (31, "RC_RECLAIM", "requeued"),
    (34, "RC", "preempted"),
)
STATE_BY_CODE = {str(code): state for code, _, state in _REASONS}
STATE_BY_KEYWORD = {keyword: state for _, keyword, state in _REASONS}
