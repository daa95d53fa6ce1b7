"""Slurm."""

from corehours.schedulers.scheduler import BackendSpec, Scheduler, SubmitReply
lazy from corehours.schedulers.slurm.accounting import fetch_accounting, fetch_version
lazy from corehours.schedulers.slurm.backend import SlurmBackend
lazy from corehours.schedulers.slurm.capacity import fetch_capacity
lazy from corehours.schedulers.slurm.directives import iter_directives
lazy from corehours.schedulers.slurm.limits import fetch_settings
lazy from corehours.schedulers.slurm.pending import fetch_pending_jobs
lazy from corehours.schedulers.slurm.scheduling import fetch_scheduling

SCHEDULER = Scheduler(
    "slurm",
    "sacct",
    lambda query: fetch_accounting(query),
    lambda query: fetch_capacity(query),
    fetch_settings=lambda query: fetch_settings(query),
    fetch_scheduling=lambda cluster: fetch_scheduling(cluster),
    fetch_pending_jobs=lambda query: fetch_pending_jobs(query),
    fetch_version=lambda: fetch_version(),
    iter_directives=lambda request: iter_directives(request),
    backend=BackendSpec(
        "sbatch",
        lambda: SlurmBackend,
        config_variables=("SLURM_CONF", "SLURM_CONF_SERVER"),
        config_paths=("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf"),
        submit_replies=(
            # A wrapper script may prefix the line. An id from another cluster would denote a different job here.
            SubmitReply(r".*Submitted batch job ([0-9]++)(?! on cluster)"),
            SubmitReply(r"([0-9]+)$", command_pattern=r"\bsbatch\b.*--parsable"),
        ),
    ),
    detection_order=10,  # first, because Slurm may install wrappers named after other schedulers' commands
)
