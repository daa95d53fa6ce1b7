"""Classify the reasons that schedulers give for a pending job."""

import re

from corehours.model.scheduler_facts import load_scheduler_facts

# A reason has the first cause for which a scheduler's pattern matches.
_CAUSES = (
    "cannot_start", "dependency", "dependency_or_hold", "hold", "begin_time", "nodes_unavailable", "reservation",
    "license", "machine_full", "limit", "priority",
)  # fmt: skip


def classify_pending_reason(reason: str | None) -> str | None:
    """Return the cause that `reason` states, such as `dependency` or `limit`, or None if it is not a known one."""
    causes = (
        cause
        for facts in load_scheduler_facts().values()
        for cause, pattern in facts.pending_reason_patterns.items()
        if re.search(pattern, reason or "")
    )
    return min(causes, key=_CAUSES.index, default=None)
