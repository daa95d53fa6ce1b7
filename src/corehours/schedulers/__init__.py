"""Live schedulers: query their accounting, and run benchmark jobs through them.

Each subpackage declares one scheduler as its `SCHEDULER`. Another distribution declares one as an entry point in the
group `corehours.schedulers`. `registry` finds both.
"""

from corehours.schedulers.query import Query
from corehours.schedulers.scheduler import BackendSpec, Scheduler, SubmitReply

__all__ = ["BackendSpec", "Query", "Scheduler", "SubmitReply"]
