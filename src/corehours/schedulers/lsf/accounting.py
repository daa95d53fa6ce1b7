"""Query LSF's unfinished jobs with bjobs, and its finished jobs with bacct."""

from collections.abc import Iterator

from corehours.errors import log_note
from corehours.schedulers import commands
from corehours.schedulers.query import Query
lazy from corehours.readers.io.files import File

NO_JOBS_MESSAGE = r"(?i)no (?:unfinished |matching )?job found"


def fetch_accounting(query: Query) -> Iterator[File]:
    log_note("bacct has only the jobs in the current lsb.acct; read the archived ones as files")
    yield from commands.answer(["bjobs", "-l", "-u", "all"], nothing=NO_JOBS_MESSAGE)
    # -C selects by end time. The interval has no upper bound, as a job that ended after `until` may have run before it.
    end_time_filter = [] if query.jobs else ["-C", f"{query.since:%Y/%m/%d/%H:%M},"]
    yield from run_bacct("-u", "all", *end_time_filter)


def run_bacct(*arguments: str) -> Iterator[File]:
    # bacct may print its header before it reports that there are no jobs.
    return commands.answer(["bacct", "-l", *arguments], nothing=NO_JOBS_MESSAGE, ignored_error=NO_JOBS_MESSAGE)
