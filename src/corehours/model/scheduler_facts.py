"""What generic code must know about each built-in scheduler, which `schedulers/NAME/facts.toml` declares.

The facts are data, because stored jobs are merged and analysed without their reader or scheduler. The jobs of a plain
table need not name their scheduler, so most callers apply the facts of all schedulers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
lazy import tomllib

_SCHEDULERS_DIRECTORY = Path(__file__).parents[1] / "schedulers"


@dataclass(frozen=True, kw_only=True)
class SchedulerFacts:
    # An export may truncate a job to the queried interval. Each attempt's own submit time identifies its parts.
    truncates_jobs: bool = False
    # Before this time, `peak_gpus` was the load of only one GPU of each node.
    first_summed_gpu_peak_time: datetime | None = None
    # Completes the advice "query or import from ..." for a source without allocations.
    allocation_source: str | None = None
    # Matches the default name of a job's output file, with the groups `number` and `task`.
    output_name_patterns: Sequence[str] = ()
    # Fields of its own export, whose reader also accepts `job_id`. A header with one is not that of a plain table.
    export_fields: Sequence[str] = ()
    # Matches an id which shows that a plain table has rows for job steps. The id of each step then contains a `.`.
    step_id_pattern: str | None = None
    # Matches a message on stderr which means that a command failed, even if its exit status is 0.
    server_error_patterns: Sequence[str] = ()
    # For each cause in `schedulers.pending_reasons`, a pattern for the values of `pending_reason` that state it.
    pending_reason_patterns: Mapping[str, str] = frozendict()
    # The values of `pending_reason` that mean that a job is not yet or never eligible, although their causes do not.
    not_yet_eligible_reasons: Sequence[str] = ()
    never_eligible_reasons: Sequence[str] = ()


@cache
def load_scheduler_facts() -> dict[str, SchedulerFacts]:
    """Return the facts by the value of the column `scheduler`."""
    paths = sorted(_SCHEDULERS_DIRECTORY.glob("*/facts.toml"))
    return {path.parent.name: SchedulerFacts(**tomllib.loads(path.read_text("utf-8"))) for path in paths}
