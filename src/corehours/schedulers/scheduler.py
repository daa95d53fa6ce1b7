"""The declaration of a scheduler. Detection loads every declaration, so one imports neither Polars nor a backend."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

lazy import polars as pl

from corehours.errors import log_note
from corehours.schedulers.query import Query
lazy from corehours.model.scheduling import Scheduling
lazy from corehours.model.table_registry import create_empty_table
lazy from corehours.readers.io.files import File
lazy from corehours.schedulers.backend import Backend
lazy from corehours.schedulers.directives import RequestChange

# `dataclass` evaluates the annotations of fields, but not type aliases. So these keep the imports above lazy.
type AccountingFetcher = Callable[[Query], Iterator[File]]
type CapacityFetcher = Callable[[Query], pl.DataFrame]
type SettingsFetcher = Callable[[Query], Mapping[str, pl.DataFrame]]
type SchedulingFetcher = Callable[[str | None], Mapping[str, Scheduling]]
type PendingFetcher = Callable[[Query], pl.DataFrame]
type DirectiveWriter = Callable[[RequestChange], Iterator[str]]
type BackendLoader = Callable[[], type[Backend]]

SETTING_TABLES = ("accounts", "account_limits", "account_usage", "usage_factors")


class SubmitReply(NamedTuple):
    """How to find a job id in the output of a user's command that submits a job itself."""

    line_pattern: str  # matches at the start of a line, and captures the id
    command_pattern: str = ""  # must occur in the command; a bare number is an id only if the command requests one


@dataclass(frozen=True)
class BackendSpec:
    """How to detect and load the backend that runs benchmark jobs through a scheduler.

    The scheduler is installed if `command` is on the PATH. A Linux distribution's package may be installed without a
    cluster, so a `command` in /usr/bin or /bin counts only if one of `config_variables` is set or one of
    `config_paths` exists, unless both are empty.
    """

    command: str
    load_class: BackendLoader
    _: KW_ONLY
    config_variables: tuple[str, ...] = ()
    config_paths: tuple[str, ...] = ()
    submit_replies: tuple[SubmitReply, ...] = ()


@dataclass(frozen=True)
class Scheduler:
    """A scheduler with accounting, a backend, or both.

    `fetch_accounting` yields the scheduler's native output with times in UTC, which the readers parse like any file.
    It is available if `accounting_command` is on the PATH. `fetch_capacity` returns rows of the table `capacity`.
    `fetch_settings` returns the current rows of those SETTING_TABLES that it can read. An import records their changes.
    `fetch_scheduling` returns the policy and limits of a cluster, or of the local one, by its name, for `site init`.
    `fetch_pending_jobs` returns `job_id`, `pending_reason` and the expected `start_time`, if the accounting lacks them.
    `iter_directives` yields the lines of a job script that make a changed request, for `explain`.
    Detection tries a lower `detection_order` first, which matters where schedulers have commands of the same name.
    With `drops_history`, the accounting may no longer have the jobs that ended before the oldest one it returns.
    """

    name: str
    accounting_command: str | None = None
    fetch_accounting: AccountingFetcher = lambda _: iter(())
    fetch_capacity: CapacityFetcher = lambda _: create_empty_table("capacity")
    _: KW_ONLY
    fetch_settings: SettingsFetcher = lambda _: {}
    fetch_scheduling: SchedulingFetcher = lambda _: {}
    fetch_pending_jobs: PendingFetcher | None = None
    fetch_version: Callable[[], str | None] = lambda: None  # for a reader whose figures depend on it
    iter_directives: DirectiveWriter = lambda _: iter(())
    backend: BackendSpec | None = None
    detection_order: int = 100
    drops_history: bool = False

    def run_query(self, query: Query) -> Iterator[File]:
        """Log `query`, and return the accounting output for it."""
        log_note(f"querying {self.accounting_command}: {query}")
        return self.fetch_accounting(query)
