"""PBS Pro and OpenPBS, and the accounting of Torque."""

from corehours.schedulers.scheduler import BackendSpec, Scheduler, SubmitReply
lazy from corehours.schedulers.pbs.accounting import fetch_accounting
lazy from corehours.schedulers.pbs.backend import PbsBackend
lazy from corehours.schedulers.pbs.capacity import fetch_capacity
lazy from corehours.schedulers.pbs.directives import iter_directives

SCHEDULER = Scheduler(
    "pbs",
    "qstat",
    lambda query: fetch_accounting(query),
    lambda query: fetch_capacity(query),
    iter_directives=lambda request: iter_directives(request),
    backend=BackendSpec(
        "pbsnodes",
        lambda: PbsBackend,
        submit_replies=(SubmitReply(r"([0-9]+(?:\[\])?\.[A-Za-z][\w.-]*)$", command_pattern=r"\bqsub\b"),),
    ),
    drops_history=True,
    detection_order=30,  # after Slurm and Grid Engine, which may also install a qstat
)
