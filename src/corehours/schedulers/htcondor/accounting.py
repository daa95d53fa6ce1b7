"""Query the queue and the history of this host's HTCondor scheduler daemon."""

from collections.abc import Iterator

from corehours.errors import log_note
from corehours.schedulers import commands
from corehours.schedulers.query import Query
lazy from corehours.readers.io.files import File


def fetch_accounting(query: Query) -> Iterator[File]:
    log_note("condor_history has only this access point's jobs, as far back as its rotated history files go")
    yield from commands.answer(["condor_q", "-allusers", "-long"])
    # -completedsince would omit removed jobs, which have no CompletionDate.
    constraint = [] if query.jobs else ["-constraint", f"EnteredCurrentStatus >= {query.since.timestamp():.0f}"]
    yield from commands.answer(["condor_history", "-long", *constraint])
