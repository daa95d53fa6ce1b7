"""LSF 10."""

from corehours.schedulers.scheduler import BackendSpec, Scheduler, SubmitReply
lazy from corehours.schedulers.lsf.accounting import fetch_accounting
lazy from corehours.schedulers.lsf.backend import LsfBackend
lazy from corehours.schedulers.lsf.capacity import fetch_capacity
lazy from corehours.schedulers.lsf.directives import iter_directives

SCHEDULER = Scheduler(
    "lsf",
    "bacct",
    lambda query: fetch_accounting(query),
    lambda query: fetch_capacity(query),
    iter_directives=lambda request: iter_directives(request),
    backend=BackendSpec("bsub", lambda: LsfBackend, submit_replies=(SubmitReply(r".*Job <([0-9]+)> is submitted"),)),
    drops_history=True,
    detection_order=40,
)
