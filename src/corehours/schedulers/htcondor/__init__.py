"""HTCondor: accounting only."""

from corehours.schedulers.scheduler import Scheduler
lazy from corehours.schedulers.htcondor.accounting import fetch_accounting
lazy from corehours.schedulers.htcondor.directives import iter_directives

SCHEDULER = Scheduler(
    "htcondor",
    "condor_history",
    lambda query: fetch_accounting(query),
    iter_directives=lambda request: iter_directives(request),
    drops_history=True,
    detection_order=50,
)
