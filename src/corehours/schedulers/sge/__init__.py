"""Grid Engine."""

from corehours.schedulers.scheduler import BackendSpec, Scheduler, SubmitReply
lazy from corehours.schedulers.sge.accounting import fetch_accounting
lazy from corehours.schedulers.sge.backend import GridEngineBackend
lazy from corehours.schedulers.sge.capacity import fetch_capacity
lazy from corehours.schedulers.sge.directives import iter_directives

SCHEDULER = Scheduler(
    "sge",
    "qacct",
    lambda query: fetch_accounting(query),
    lambda query: fetch_capacity(query),
    iter_directives=lambda request: iter_directives(request),
    backend=BackendSpec(
        "qconf",
        lambda: GridEngineBackend,
        config_variables=("SGE_ROOT",),
        submit_replies=(
            SubmitReply(r".*Your job(?:-array)? ([0-9]+)\S* \(.*\) has been submitted"),
            SubmitReply(r"([0-9]+)(?:\.[0-9:-]+)?$", command_pattern=r"\bqsub\b.*-terse"),
        ),
    ),
    drops_history=True,
    detection_order=20,
)
