"""Find schedulers by name or by what is installed: first the subpackages of this package, then the entry points."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from shutil import which

# Reading the entry points takes tens of milliseconds, so it happens only if no built-in scheduler matches.
lazy from importlib.metadata import entry_points

from corehours.common.clock import SYSTEM_CLOCK, Clock
from corehours.errors import SchedulerError, UsageError, format_unknown_name, log_note
from corehours.schedulers.scheduler import BackendSpec, Scheduler
lazy from corehours.jobspec import Platform
lazy from corehours.journal.records import LOCAL
lazy from corehours.journal.state import Submission
lazy from corehours.schedulers.backend import Backend
lazy from corehours.schedulers.directives import RequestChange

ENTRY_POINT_GROUP = "corehours.schedulers"
_SYSTEM_DIRECTORIES = (Path("/usr/bin"), Path("/bin"))


def iter_schedulers() -> Iterator[Scheduler]:
    """Yield the built-in schedulers and then those of other distributions, each group in detection order."""
    yield from _load_builtin_schedulers()
    yield from _sort_for_detection(entry_point.load() for entry_point in entry_points(group=ENTRY_POINT_GROUP))


@cache
def _load_builtin_schedulers() -> list[Scheduler]:
    packages = [path.parent.name for path in Path(__file__).parent.glob("*/__init__.py")]
    return _sort_for_detection(import_module(f"{__package__}.{package}").SCHEDULER for package in packages)


def _sort_for_detection(schedulers: Iterable[Scheduler]) -> list[Scheduler]:
    return sorted(schedulers, key=lambda scheduler: (scheduler.detection_order, scheduler.name))


def find_accounting_scheduler(name: str | None) -> Scheduler:
    """Return the scheduler called `name`, whose accounting command must be on the PATH.

    Without a name, it is the one that `detect_scheduler` finds, or else the first with such a command.
    """
    names, missing_commands, fallbacks = [], [], []
    for scheduler in iter_schedulers():
        if not scheduler.accounting_command:
            continue
        if name and scheduler.name != name:
            names.append(scheduler.name)
            continue
        if not which(scheduler.accounting_command):
            missing_commands.append(scheduler.accounting_command)
        elif scheduler.backend is None or _is_available(scheduler.backend):
            return scheduler
        else:
            fallbacks.append(scheduler)
    if fallbacks:
        return fallbacks[0]
    if name and not missing_commands:
        raise UsageError(format_unknown_name("scheduler", name, names))
    cause = f"{missing_commands[0]} is not" if name else f"none of {', '.join(missing_commands)} is"
    raise SchedulerError(f"no source was given, and {cause} on the PATH; name a saved file, or run this on the cluster")


def build_directives(name: str | None, request: RequestChange) -> list[str]:
    """Return the lines for a job script of the scheduler `name`. There are none if its syntax is unknown."""
    scheduler = next((scheduler for scheduler in iter_schedulers() if scheduler.name == name), None)
    return list(scheduler.iter_directives(request)) if scheduler else []


def _iter_backend_specs() -> Iterator[tuple[str, BackendSpec]]:
    return ((scheduler.name, scheduler.backend) for scheduler in iter_schedulers() if scheduler.backend)


def get_backend_spec(name: str) -> BackendSpec:
    for scheduler_name, spec in _iter_backend_specs():
        if scheduler_name == name:
            return spec
    raise UsageError(format_unknown_name("scheduler", name, dict(_iter_backend_specs())))


def create_backend(
    name: str, platform: Platform, run_directory: Path, user: str, clock: Clock = SYSTEM_CLOCK
) -> Backend:
    return _load_backend_class(name)(name, platform, run_directory, user, clock)


def format_job_id(submission: Submission, index: int) -> str:
    """Return the id under which the scheduler of `submission` records its job number `index`."""
    return _load_backend_class(submission.scheduler).format_job_id(submission, index)


@cache  # `format_job_id` is called for each job of a run
def _load_backend_class(name: str) -> type[Backend]:
    return get_backend_spec(name).load_class()


def detect_scheduler() -> str:
    """Return the name of the first batch scheduler that is installed and configured on this host, or else LOCAL."""
    unconfigured = []
    for name, spec in _iter_backend_specs():
        if name != LOCAL and which(spec.command):
            if _is_available(spec):
                return name
            unconfigured.append(name)
    if unconfigured:
        log_note(
            f"{unconfigured[0]} is installed but not configured, so the scheduler is local; `scheduler=` overrides it"
        )
    return LOCAL


def _is_available(spec: BackendSpec) -> bool:
    """Return False if `spec.command` is missing, or is from a system package that is not configured for a cluster."""
    if (command_path := which(spec.command)) is None:
        return False
    if Path(command_path).parent not in _SYSTEM_DIRECTORIES or not (spec.config_variables or spec.config_paths):
        return True
    has_variable = any(variable in os.environ for variable in spec.config_variables)
    return has_variable or any(Path(path).exists() for path in spec.config_paths)


def find_submitted_job(output: str, command: str) -> tuple[str, str] | None:
    """Return the scheduler name and id of the last job that a user's shell `command` submitted, from its `output`.

    Only schedulers that are installed on this host count, since no other can be polled.
    """
    for name, spec in _iter_backend_specs():
        for reply in spec.submit_replies:
            job_ids = re.findall(f"(?m)^{reply.line_pattern}", output)
            if job_ids and re.search(reply.command_pattern, command) and which(spec.command):
                return name, job_ids[-1]
    return None
