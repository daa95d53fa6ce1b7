"""The keyword arguments of the benchmark functions. The comment after each key is its text in the Python reference."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

PathOrName = str | os.PathLike[str]
NodeSpec = str | Iterable[str | int]
Assignments = Mapping[str, Any] | Iterable[str]


class SiteOptions(TypedDict, total=False):
    scheduler: str | None  # The scheduler's name, or "local". Default: the platform's, else the one on the PATH.
    platform: PathOrName | None  # A platform file or a platform's name. Default: $COREHOURS_PLATFORM.
    partition: str | None  # The partition or queue to submit to. It overrides the platform's.
    account: str | None  # The account to charge. It overrides the platform's.


class RunOptions(SiteOptions, total=False):
    run_dir: PathOrName | None  # The run directory. Default: a new one in runs/, or in a JUBE definition's `outpath`.
    set: Assignments  # New values for parameters or settings: a mapping, or strings of the form NAME=VALUE,VALUE.
    jobs: int | None  # The maximum number of cases that run concurrently. Default: 1 with the local scheduler.
    pack: bool  # Run the cases sequentially in one job, or in `jobs` jobs.
    measure: bool  # Run each case under `corehours measure`.
    max_wait: str | float | None  # Cancel the queued jobs when none has run for this duration.
    custom: Mapping[str, str]  # New text for parameters, in the syntax of the definition.
    tags: Iterable[str]  # JUBE only: the tags to set.
    include_path: Iterable[PathOrName]  # JUBE only: additional directories to search for included files.
    execute_only: bool  # JUBE only: start at the step named `execute`.


class ReplayOptions(SiteOptions, total=False):
    run_dir: PathOrName | None  # The run directory. Default: a new one in runs/.
    max_wait: str | float | None  # Cancel the queued jobs when none has run for this duration.
    cores_per_node: int | None  # The cores to use on each node. Default: the partition's most common node size.
    time_limit: str | float | None  # The time limit of the jobs of a schedule, which specifies none.
