"""The type, unit and description of every column. A name has the same meaning in every table and result."""

from enum import Enum
from typing import NamedTuple

import polars as pl

TIMESTAMP = pl.Datetime("us", "UTC")


class Kind(Enum):
    """The kind of value in a column: its unit in the manual, and its Polars type."""

    TEXT = "text", pl.String()
    TEXTS = "list of text", pl.List(pl.String)
    FLAG = "true or false", pl.Boolean()
    CODE = "integer", pl.Int64()
    CODES = "list of integers", pl.List(pl.Int64)
    COUNT = "count", pl.Int64()
    NUMBER = "number", pl.Float64()
    NUMBERS = "list of numbers", pl.List(pl.Float64)
    BYTES = "bytes", pl.Int64()
    SIZE = "bytes, possibly fractional", pl.Float64()
    SECONDS = "seconds", pl.Float64()
    OFFSET = "seconds from the origin", pl.Float64()
    TIMESTAMP = "timestamp", TIMESTAMP
    HOURS = "hours", pl.Float64()
    RESOURCE = "core- or GPU-seconds; over time, cores or GPUs", pl.Float64()
    SHARE = "fraction", pl.Float64()
    CHANGE = "relative change, as a fraction", pl.Float64()
    MONEY = "the site's currency", pl.Float64()
    ENERGY = "kWh", pl.Float64()
    JOULES = "joules", pl.Float64()
    POWER = "watts", pl.Float64()
    EMISSIONS = "kg of CO2 equivalent", pl.Float64()
    ALLOCATED = "the row's `unit`", pl.Float64()
    ALLOCATED_PER_DAY = "the row's `unit` per day", pl.Float64()

    def __init__(self, unit: str, dtype: pl.DataType) -> None:
        self.unit = unit
        self.dtype = dtype


class Column(NamedTuple):
    kind: Kind
    description: str


JOB_STATES = (
    "pending",
    "running",
    "completed",
    "failed",
    "cancelled",
    "timeout",
    "out_of_memory",
    "node_fail",
    "preempted",
    "requeued",
    "unknown",
)
UNFINISHED_STATES = ("pending", "running")
FAILURE_STATES = ("failed", "timeout", "out_of_memory", "node_fail")

_STATISTICS = {"mean": "mean", "std": "standard deviation", "min": "minimum", "median": "median", "max": "maximum"}
_DECLARATIONS = {
    # Jobs
    "source": (Kind.TEXT, "The file, session or query that the row was read from"),
    "scheduler": (Kind.TEXT, "The batch system, such as `slurm`"),
    "cluster": (Kind.TEXT, "The cluster's name"),
    "job_id": (Kind.TEXT, "The id that users see, such as `11_3`. All attempts of a job have the same id"),
    "name": (Kind.TEXT, "The name of the job, entity or event"),
    "user": (Kind.TEXT, "The user who owns it"),
    "group": (Kind.TEXT, "The owner's Unix group. For a task, its name without the trailing number"),
    "account": (Kind.TEXT, "The account or project charged"),
    "queue": (Kind.TEXT, "The queue or partition"),
    "state": (Kind.TEXT, f"The latest state. For a job, one of {', '.join(f'`{s}`' for s in JOB_STATES)}"),
    "exit_code": (Kind.CODE, "The exit code of the script. Null if a signal ended it"),
    "signal": (Kind.CODE, "The signal that ended it, if the scheduler records that"),
    "submit_time": (Kind.TIMESTAMP, "When it was submitted, or requeued"),
    "start_time": (Kind.TIMESTAMP, "When it started"),
    "end_time": (Kind.TIMESTAMP, "When it ended"),
    "duration": (Kind.SECONDS, "Elapsed time. For a job, this excludes suspended time"),
    "used_cpu_time": (Kind.SECONDS, "User and system CPU time of all its processes"),
    "max_used_memory": (Kind.BYTES, "Peak memory. `memory_basis` gives the scope of the measurement"),
    "cores": (Kind.COUNT, "CPUs allocated, or requested if it never started"),
    "nodes": (Kind.COUNT, "Nodes allocated, or requested if it never started"),
    "node_list": (Kind.TEXT, "The node names in range notation: `cn[01-04]`"),
    "gpus": (Kind.COUNT, "GPUs allocated. Null unless the record has a count"),
    "requested_walltime": (Kind.SECONDS, "The time limit"),
    "requested_memory": (Kind.BYTES, "Requested memory, summed over all its nodes"),
    "stdout_path": (Kind.TEXT, "The file of its standard output"),
    "stderr_path": (Kind.TEXT, "The file of its standard error"),
    "label": (Kind.TEXT, "The workload that it belongs to, if the source has workloads"),
    "array_id": (Kind.TEXT, "The id of the job array that it belongs to"),
    "workflow_wildcards": (Kind.TEXT, "The wildcard values of its Snakemake rule, joined by `_`"),
    "workflow_step": (Kind.TEXT, "Its Nextflow process or Snakemake rule, from a workflow file or Slurm's Comment"),
    "requested_cores": (Kind.COUNT, "Requested CPUs"),
    "requested_gpus": (Kind.COUNT, "Requested GPUs, if the record has them apart from `gpus`"),
    "allocated_memory": (Kind.BYTES, "Allocated memory, summed over all its nodes. Null unless the record has it"),
    "fingerprint": (Kind.TEXT, "Identifies a job that has no scheduler id, and links it to its counters"),
    "batch_job": (Kind.TEXT, "The id of the batch job that a measured command ran in; Nextflow's `native_id`"),
    "is_cached": (Kind.FLAG, "True if a resumed workflow repeated the record of a task, and did not run it again"),
    "billing": (Kind.NUMBER, "The site's charge for each unit of its duration"),
    "peak_gpus": (Kind.NUMBER, "Peak GPU load, summed over its GPUs: 1.5 is one and a half fully busy GPUs"),
    "gpu_efficiency": (Kind.SHARE, "The mean load of its GPUs: the fraction of the time in which they ran a kernel"),
    "max_used_gpu_memory": (Kind.BYTES, "Peak memory of its fullest GPU"),
    "gpu_memory": (Kind.BYTES, "The total memory of that GPU"),
    "unused_gpus": (Kind.COUNT, "Its GPUs with a mean load of 0. Null unless the load of each was measured"),
    "unused_nodes": (Kind.COUNT, "Its nodes with next to no CPU time and no GPU load. Null unless each was measured"),
    "node_usage": (
        Kind.TEXT,
        "For a job on several nodes, a JSON list with each node's `node`, `cores`, `used_cpu_time`, "
        "`max_used_memory`, `allocated_memory` and `gpu_efficiency`",
    ),
    "started": (Kind.FLAG, "False if the record shows that it never ran"),
    "cut_id": (Kind.FLAG, "True if the id is truncated in the record, so that other jobs may have the same one"),
    "cpu_time_complete": (Kind.FLAG, "False if `used_cpu_time` omits, or probably omits, some processes"),
    "memory_basis": (
        Kind.TEXT,
        "`job`: resident memory of the entire job. `step`: that of its largest step, while other steps ran "
        "concurrently or on other nodes. `task`: that of one task. `virtual`: virtual memory. "
        "`resident`: `job` or `step`, in an export that does not say which",
    ),
    "recorded_wait": (
        Kind.SECONDS,
        "The queue wait, if the source records it without timestamps. In `simulate`, the job's `wait` in the log",
    ),
    "recorded_submit": (Kind.SECONDS, "The submit time from the start of a log that records no date"),
    "wait": (Kind.SECONDS, "Queue wait: start time minus submit time"),
    "core_hours": (Kind.HOURS, "Cores times duration"),
    "cpu_efficiency": (Kind.SHARE, "CPU time divided by cores times duration. Null while a job runs"),
    "memory_efficiency": (
        Kind.SHARE,
        "Peak memory divided by allocated memory, or by requested memory if the allocation is not recorded. "
        "Null for a `task` or `virtual` peak",
    ),
    "time_efficiency": (Kind.SHARE, "Duration divided by the time limit"),
    "qos": (Kind.TEXT, "The quality of service"),
    "eligible_time": (Kind.TIMESTAMP, "When no hold, dependency or begin time kept it from starting any longer"),
    "queue_wait": (Kind.SECONDS, "Start time minus eligible time. Null if the eligible time is not recorded"),
    "pending_reason": (Kind.TEXT, "The last recorded reason why it could not start, in the scheduler's words"),
    # Energy
    "consumed_energy": (Kind.JOULES, "The scheduler's measurement of the job's entire nodes, even if it shared them"),
    "energy_kwh": (Kind.ENERGY, "The energy of the nodes or of a job's share of them, without PUE"),
    "energy_basis": (Kind.TEXT, "`measured` by the scheduler, or `estimated` from the site's power settings"),
    "measured_energy_share": (Kind.SHARE, "The part of `energy_kwh` that was measured. The rest is estimated"),
    "emissions_kg": (Kind.EMISSIONS, "`energy_kwh` times PUE times the carbon intensity at the time"),
    # Entities and events
    "entity": (Kind.CODE, "The key that links an entity to its events and holds, within one trace"),
    "uid": (Kind.TEXT, "The entity's id in its source. For a job, its `job_id`"),
    "type": (Kind.TEXT, "The kind of entity, such as `job`, `pilot` or `task`"),
    "session": (Kind.TEXT, "The session's name"),
    "pilot": (Kind.TEXT, "The uid of the pilot that ran it. For a pilot, its own uid"),
    "parent": (Kind.TEXT, "The id of the entity that it is part of, such as a task's array or pilot"),
    "timestamp": (Kind.TIMESTAMP, "The date and time of the row"),
    "time": (Kind.OFFSET, "The time of the row. In a job's series, it counts from the start of the job"),
    "start": (Kind.OFFSET, "The start of the interval, or of the part of the bin that is inside the window"),
    "end": (Kind.OFFSET, "The end of the interval, exclusive"),
    "transition": (Kind.FLAG, "True if the event is the first record of the transition to its `state`"),
    "milestone": (
        Kind.TEXT,
        "The event's name in the current version of the runtime. For a state transition, `state:NAME`",
    ),
    "component": (Kind.TEXT, "The program that recorded the event"),
    "thread": (Kind.TEXT, "The thread that recorded it"),
    "message": (Kind.TEXT, "The event's free text, or the description of a problem or a finding"),
    # Capacity and holds
    "resource": (Kind.TEXT, "`cpu` or `gpu`"),
    "amount": (Kind.NUMBER, "The number of cores or GPUs. For an allocation or a limit, its size in `unit`"),
    "activity": (Kind.TEXT, "What the resource was used for. For a job, its state"),
    "role": (Kind.TEXT, "How an activity counts: `provided`, `down`, `busy` or `overhead`"),
    "node": (Kind.TEXT, "One node's name"),
    "queues": (Kind.TEXTS, "The queues that the node belongs to"),
    "threads_per_core": (Kind.COUNT, "The number of the node's CPUs that share one physical core"),
    "memory": (Kind.BYTES, "The node's memory"),
    "idle_watts": (Kind.NUMBER, "The power in watts of the idle node, or in a `gpu` row of one idle GPU"),
    "peak_watts": (Kind.NUMBER, "The power in watts of the node at full load, or in a `gpu` row of one GPU"),
    "slots": (Kind.CODES, "The indexes of the cores or GPUs, if they are recorded"),
    "reserved": (Kind.FLAG, "True if the runtime reserves the node for itself"),
    # Accounts and budgets
    "parent_account": (Kind.TEXT, "The account whose limits also apply to this account"),
    "reset_period": (Kind.TEXT, "When the scheduler resets usage: each `day`, `week`, `month`, `quarter` or `year`"),
    "reset_timezone": (Kind.TEXT, "The time zone of those resets"),
    "decay_half_life": (Kind.SECONDS, "The half-life of the usage that counts against a limit. Null without decay"),
    "usage_factor": (Kind.NUMBER, "The factor by which the QOS multiplies the usage that its jobs are charged"),
    "attribute": (Kind.TEXT, "The job column that selects an allocation's jobs. Its value is in `account`"),
    "since": (Kind.TIMESTAMP, "The start of the allocation. Null if it has none"),
    "until": (Kind.TIMESTAMP, "The end of the allocation, exclusive. Null if it has none"),
    "used": (Kind.ALLOCATED, "The usage that counts against the allocation"),
    "used_share": (Kind.SHARE, "`used` divided by `amount`"),
    "remaining": (Kind.ALLOCATED, "`amount` minus `used`. Negative if the allocation is overdrawn"),
    "committed": (Kind.ALLOCATED, "What the running jobs can still use before their time limits"),
    "burn_rate": (Kind.ALLOCATED_PER_DAY, "The mean daily usage of the last 720 hours, or since the allocation began"),
    "exhaustion_time": (Kind.TIMESTAMP, "When the allocation ran out, or when it will at `burn_rate`"),
    "status": (Kind.TEXT, "Of an allocation: `exhausted`, `at_risk` (it runs out before `until`) or `ok`"),
    # Counters and benchmark results
    "rank": (Kind.CODE, "The index of a process in a parallel job"),
    "metric": (Kind.TEXT, "The name of the measured quantity"),
    "value": (Kind.NUMBER, "The measured value"),
    "elapsed": (Kind.SECONDS, "The time spent on it, summed over the ranks"),
    "kind": (Kind.TEXT, "The kind of operation, such as `cpu`, `write` or `mpi-pairwise`"),
    "operations": (Kind.NUMBER, "The number of operations. For `cpu`, floating-point operations"),
    "bytes": (Kind.SIZE, "The bytes that the operations transferred"),
    "unit": (Kind.TEXT, "The unit of `value`, of a class's `rate`, or of an allocation"),
    "better": (Kind.TEXT, "Which direction of the metric is better: `higher` or `lower`"),
    "run": (Kind.TEXT, "The unique id of a benchmark run"),
    "case": (Kind.CODE, "The number of one combination of a benchmark's parameters"),
    "repeat": (Kind.COUNT, "The number of the repetition of the case"),
    "parameters": (Kind.TEXT, "The case's parameters, as a JSON object"),
    "reason": (Kind.TEXT, "Why a case failed or is waiting, or why a node or a change has its verdict"),
    "command_time": (Kind.SECONDS, "The duration of a case's command, without warm-ups and job set-up"),
    "host": (Kind.TEXT, "The node on which a case's script ran"),
    "cpu_model": (Kind.TEXT, "The processor model of that node"),
    "kernel_version": (Kind.TEXT, "The kernel version of that node"),
    "loaded_modules": (Kind.TEXT, "The loaded environment modules, separated by `:`"),
    "definition_hash": (Kind.TEXT, "The first digits of the SHA-256 of the benchmark definition"),
    "command_line": (Kind.TEXT, "The command that started the run"),
    "case_dir": (Kind.TEXT, "The directory in which a case ran, with its `stdout` and `stderr`"),
    "verdict": (
        Kind.TEXT,
        "Of a node: `ok`, `slow`, `failed` or `untested`; from its jobs, `ok` or `suspect`. "
        "Of a change: `better`, `worse`, `same`, `unclear` or `missing`",
    ),
    "median_value": (Kind.NUMBER, "The median `value` of the nodes with the same `hardware`"),
    "change": (Kind.SHARE, "The relative difference from the reference: 0.1 is 10% higher"),
    "hardware": (Kind.TEXT, "A node's type, as the scheduler describes it"),
    # Node health
    "failed": (Kind.COUNT, "The node's jobs that ended in `failed` or `node_fail`"),
    "expected_failed": (Kind.NUMBER, "How many would have failed at the rate of similar jobs on other nodes"),
    "p_value": (Kind.NUMBER, "The probability that chance gives any node such an excess of failed jobs"),
    "slow": (Kind.COUNT, "The node's jobs that took over 10% longer than the median of their job group"),
    "expected_slow": (Kind.NUMBER, "How many would have been slow at the rate of their job groups on other nodes"),
    "slow_p_value": (Kind.NUMBER, "The probability that chance gives any node such an excess of slow jobs"),
    # Workloads and replays
    "grouping": (Kind.TEXT, "What defines a `class` of a workload: `size`, `label`, `duration`, or the arrivals"),
    "job_share": (Kind.SHARE, "The class's fraction of the recorded jobs"),
    "sampled_job_share": (Kind.SHARE, "The class's fraction of the sampled jobs"),
    "hour_share": (Kind.SHARE, "The class's fraction of the recorded core hours"),
    "sampled_hour_share": (Kind.SHARE, "The class's fraction of the sampled core hours"),
    "offset": (Kind.SECONDS, "When a job is submitted, counted from the start of the replay"),
    "planned": (Kind.NUMBER, "The metric's value according to the replayed file"),
    "replayed": (Kind.NUMBER, "The metric's value as measured in the replay"),
    # Simulation
    "scenario": (Kind.TEXT, "`recorded` for the log itself, `baseline` for its simulation, or a scenario's name"),
    "mean_wait": (Kind.SECONDS, "The mean of the same waits as `median_queue_wait`, from the eligible time"),
    "mean_bounded_slowdown": (Kind.NUMBER, "The mean of (wait + duration) / max(duration, 10 s), each at least 1"),
    "wait_error": (
        Kind.SHARE,
        "The absolute differences between the simulated and the recorded total wait of each 14-day period, summed and "
        "divided by the recorded total",
    ),
    "mean_wait_change": (Kind.CHANGE, "The change of `mean_wait` from the baseline"),
    "change_low": (Kind.CHANGE, "The lower bound of the uncertainty of `mean_wait_change`"),
    "change_high": (Kind.CHANGE, "Its upper bound"),
    "capacity": (Kind.COUNT, "The cores of the simulated machine, counting every node that it ever has"),
    "idle_energy_kwh": (Kind.ENERGY, "The estimated energy of the idle nodes, from the first start to the last end"),
    "parameter": (Kind.TEXT, "`usable_share`, `max_cores`, `max_jobs`, `planned_outage` or `unplanned_outage`"),
    # Comparing and publishing
    "benchmark": (Kind.TEXT, "The benchmark's name"),
    "later": (Kind.TEXT, "The name of the run that is compared with the reference"),
    "before": (Kind.NUMBER, "The metric's mean in the reference. All reference runs have equal weight"),
    "after": (Kind.NUMBER, "The metric's mean in the later run"),
    "low": (Kind.SHARE, "The lower bound of the confidence interval of `change`"),
    "high": (Kind.SHARE, "The upper bound of that interval"),
    "repeats_needed": (Kind.COUNT, "The estimated repeats on each side that would resolve an `unclear` verdict"),
    "runs_needed": (Kind.COUNT, "The same estimate in runs, if the drift between runs is known"),
    "history": (Kind.NUMBERS, "The metric's mean in each reference run, oldest first, and then in each later run"),
    "differences": (Kind.TEXT, "Other differences from the last reference run, such as the kernel version"),
    "path": (Kind.TEXT, "The file in the results repository"),
    "revision": (Kind.TEXT, "The commit that contains the file"),
    # Results of the commands
    "format": (Kind.TEXT, "The source's format, as `--format` names it"),
    "line": (Kind.CODE, "The line of an invalid record or entry. In JSON, its position in the list"),
    "severity": (Kind.TEXT, "`error` if the problem stops other commands, or else `warning`"),
    "damaged": (Kind.COUNT, "The number of records that could not be parsed completely"),
    "entities": (Kind.COUNT, "The number of entities"),
    "events": (Kind.COUNT, "The number of events"),
    "users": (Kind.COUNT, "The number of users"),
    "entity_types": (Kind.TEXT, "The entity types in the source"),
    "event_names": (Kind.TEXT, "The event names in the source"),
    "metric_names": (Kind.TEXT, "The metric names in the source"),
    "period": (Kind.TIMESTAMP, "The start of the calendar period"),
    "jobs": (Kind.COUNT, "The number of job attempts"),
    "gpu_hours": (Kind.HOURS, "GPUs times duration"),
    "billing_hours": (Kind.HOURS, "`billing` times duration"),
    "cpu_hours": (Kind.HOURS, "CPU time used, where it is known"),
    "failed_core_hours": (Kind.HOURS, f"Core hours of jobs in {', '.join(f'`{s}`' for s in FAILURE_STATES)}"),
    "median_wait": (
        Kind.SECONDS,
        "The median `wait` of the jobs that started, so counted from the submit time; in `simulate`, like `mean_wait`",
    ),
    "median_queue_wait": (Kind.SECONDS, "The median `queue_wait`. A job without an eligible time adds its `wait`"),
    "p90_wait": (Kind.SECONDS, "The 90th percentile of the same waits as `median_queue_wait`, from the eligible time"),
    "period_name": (Kind.TEXT, "The period in the local time zone: `2026`, `2026-Q3`, `2026-07`, `2026-W27` or a date"),
    "node_hours": (Kind.HOURS, "Nodes times duration. A shared node counts for each of its jobs"),
    "cost": (Kind.MONEY, "The charge at the site's prices. Null if no price applies"),
    "unpriced_core_hours": (Kind.HOURS, "The core hours that `cost` does not cover"),
    "failure_rate": (Kind.SHARE, "The fraction of the ended jobs whose state is one of those of `failed_core_hours`"),
    "size_class": (Kind.TEXT, "The job's `cores`, rounded up to a power of two: `1 core`, `2 cores`, `3-4 cores`"),
    "price_location": (Kind.TEXT, "The file and line of the price"),
    "core_hour": (Kind.NUMBER, "The price of a core hour"),
    "gpu_hour": (Kind.NUMBER, "The price of a GPU hour"),
    "node_hour": (Kind.NUMBER, "The price of a node hour"),
    "billing_hour": (Kind.NUMBER, "The price of a billing hour, including the usage factor of the QOS"),
    "topic": (Kind.TEXT, "The part of a job's explanation, such as `outcome`, `wait` or `memory`"),
    "finding": (Kind.TEXT, "The stable code of a statement about a job, such as `machine_full`"),
    "cause": (Kind.TEXT, "Why hours were lost, or why a record is invalid"),
    "lost_core_hours": (Kind.HOURS, "Core hours lost to this cause. Null if that depends on unknown hardware"),
    "lost_gpu_hours": (Kind.HOURS, "GPU hours lost to this cause"),
    "lost_cost": (Kind.MONEY, "The cost of the lost hours that were allocated. Null if no price applies"),
    "lost_energy_kwh": (Kind.ENERGY, "All energy of the jobs that failed, and the idle energy of unused resources"),
    "excess_requested_core_hours": (Kind.HOURS, "Cores times the excess of the time limit over the suggested one"),
    "unassessed_jobs": (Kind.COUNT, "Those of `jobs` with a loss that is unknown, and so missing from the totals"),
    "suggested_nodes": (Kind.COUNT, "The recommended number of nodes"),
    "suggestion": (Kind.TEXT, "The recommended change, as text"),
    "suggested_cores": (Kind.COUNT, "The recommended number of cores"),
    "suggested_gpus": (Kind.COUNT, "The recommended number of GPUs"),
    "suggested_memory": (Kind.BYTES, "The recommended memory request, summed over all nodes of a job"),
    "suggested_walltime": (Kind.SECONDS, "The recommended time limit, from the completed jobs of the same job group"),
    "seconds": (Kind.RESOURCE, "The core-seconds or GPU-seconds of the row's activity or group"),
    "share": (Kind.SHARE, "`seconds` divided by the capacity"),
    "share_of_work": (Kind.SHARE, "`seconds` divided by the total that jobs held. It does not need a capacity"),
    "provided": (Kind.RESOURCE, "The capacity"),
    "consumed": (Kind.RESOURCE, "Busy plus overhead"),
    "busy": (Kind.RESOURCE, "Allocated to the selected work"),
    "overhead": (Kind.RESOURCE, "Allocated to a runtime's own activities"),
    "other": (Kind.RESOURCE, "Allocated to work that is not selected"),
    "down": (Kind.RESOURCE, "On nodes that were down or drained, if the scheduler or the site file records that"),
    "idle": (Kind.RESOURCE, "The rest of the capacity"),
    "idle_while_waiting": (Kind.RESOURCE, "The part of `idle` during which at least one eligible job waited"),
    "utilization": (Kind.SHARE, "Busy divided by provided"),
    "gpu_utilization": (Kind.SHARE, "The `utilization` of the GPUs, among the key figures of a report"),
    "recipient": (Kind.TEXT, "The user's mail address"),
    "mail_status": (Kind.TEXT, "`draft`, `sent`, `no_address`, `already_notified`, `rejected` or `unconfirmed`"),
    "mail_file": (Kind.TEXT, "The path of the mail that this run wrote"),
    "notified_time": (Kind.TIMESTAMP, "When the user was last sent a mail"),
    "html_file": (Kind.TEXT, "The path of a statement as a page"),
    "xlsx_file": (Kind.TEXT, "The path of a statement as a workbook"),
    "count": (
        Kind.COUNT,
        "The number of entities, cores or nodes between the two points; or of entities that have the duration",
    ),
    "table": (Kind.TEXT, "The name of one of the model's tables"),
    "added": (Kind.COUNT, "Rows that are new to the store"),
    "updated": (Kind.COUNT, "Rows that a newer or more complete record has changed"),
    "unchanged": (Kind.COUNT, "Rows that were already in the store"),
    "missing": (Kind.COUNT, "The number of selected entities that lack the duration"),
    "total": (Kind.SECONDS, "The sum of the entities' durations"),
    "union": (Kind.SECONDS, "The time during which at least one entity was between the two points"),
    **{name: (Kind.SECONDS, f"The {statistic} of the durations") for name, statistic in _STATISTICS.items()},
    "problem": (Kind.TEXT, "The kind of inconsistency"),
    "rate": (Kind.NUMBER, "Events per second. For counters, the amount divided by `elapsed`: one busy rank's rate"),
    "throughput": (Kind.NUMBER, "`value` divided by the bin's length: the combined rate of all jobs"),
    "processes": (Kind.COUNT, "The number of ranks that contributed"),
    "imbalance": (Kind.SHARE, "The relative excess of a rank's `value` over its job's mean. For a group, the maximum"),
    "time_imbalance": (Kind.SHARE, "The same for `elapsed`"),
    "class": (Kind.TEXT, "A class of jobs. `all_classes` has every job once, and `generic_class` those in no class"),
    "classes": (Kind.TEXTS, "The classes that the job is in"),
    "relative": (Kind.NUMBER, "`rate` divided by the rate of the first run"),
    "runtime": (Kind.SECONDS, "The time from the first start to the last end"),
}
COLUMNS = {name: Column(*declaration) for name, declaration in _DECLARATIONS.items()}

# `usage --compare` repeats these columns for the earlier period, and gives the change of the totals among them.
COMPARED_TOTALS = (
    "jobs", "core_hours", "gpu_hours", "billing_hours", "cpu_hours", "failed_core_hours", "node_hours", "cost",
    "energy_kwh", "emissions_kg",
)  # fmt: skip
COMPARED_STATISTICS = (
    "cpu_efficiency", "unpriced_core_hours", "measured_energy_share", "failure_rate", "median_queue_wait", "p90_wait",
)  # fmt: skip
COLUMNS |= {
    f"previous_{name}": Column(COLUMNS[name].kind, f"`{name}` of the earlier period")
    for name in ("period_name", *COMPARED_TOTALS, *COMPARED_STATISTICS)
}
COLUMNS |= {
    f"{name}_change": Column(Kind.CHANGE, f"The change of `{name}` since the earlier period")
    for name in COMPARED_TOTALS
}

# The columns that `Trace.jobs` returns for every scheduler.
COMMON_JOB_COLUMNS = (
    "scheduler", "cluster", "job_id", "name", "user", "group", "account", "queue", "state", "exit_code", "signal",
    "submit_time", "start_time", "end_time", "duration", "used_cpu_time", "max_used_memory", "cores", "nodes",
    "node_list", "gpus", "requested_walltime", "requested_memory", "stdout_path", "stderr_path", "label",
)  # fmt: skip
# The columns of `results` that describe the case, apart from its parameters and the text in its output.
CASE_COLUMNS = (
    "case", "repeat", "state", "job_id", "node_list", "submit_time", "start_time", "cpu_model", "kernel_version",
    "loaded_modules", "definition_hash",
)  # fmt: skip
# Events are numerous, so they are held without the columns of their entity, and with their text as categories.
EVENT_COLUMNS = {
    "entity": pl.Int64(),
    "timestamp": TIMESTAMP,
    "transition": pl.Boolean(),
    **dict.fromkeys(("name", "state", "component", "thread", "message", "milestone"), pl.Categorical()),
}
