"""Derive the job columns from the attributes of a PBS job."""

import polars as pl

from corehours.model.conversion_cache import ConversionCache
from corehours.model.energy import JOULES_PER_KWH
from corehours.readers import values
from corehours.readers.jobs import build_memory_columns, jobs
from corehours.readers.rows import Rows
from corehours.readers.values import TEXT, mask_non_positive

# fmt: off
USED_KEYS = frozenset({
    "user", "owner", "group", "account", "project", "jobname", "queue", "ctime", "start", "end", "exec_host",
    "Exit_status", "resources_used.walltime", "resources_used.cput", "resources_used.mem", "resources_used.vmem",
    "Resource_List.ncpus", "Resource_List.nodes", "Resource_List.nodect", "Resource_List.ngpus",
    "Resource_List.walltime", "Resource_List.mem", "Resource_List.pmem", "Resource_List.procs",
    "resource_assigned.ncpus", "resource_assigned.ngpus", "etime", "Resource_List.qos", "resources_used.energy",
    "resources_used.energy_used",
})
# fmt: on
ARRAY_PARENT_PATTERN = r"^[0-9]+\[\]"  # the id of an entire array, whose subjobs hold the usage
NODE_FAILURE_PATTERN = r"^Job deleted, execution node \S+ down"
# The field that marks a job which released nodes, in a format that does not show when.
RELEASED_NODES_FIELD = "released_nodes"

_STATE_BY_EXIT_STATUS = {0: "completed", -26: "out_of_memory", -27: "out_of_memory", -28: "timeout", -29: "timeout"}
_PBS_PRO_STATE_BY_EXIT_STATUS = {-14: "node_fail", -20: "node_fail"}  # a sister node, and the first node
_TORQUE_STATE_BY_EXIT_STATUS = {-10: "out_of_memory", -11: "timeout", -12: "timeout"}
_EXIT_STATUS, _WALLTIME = pl.col("exit_status"), pl.col("walltime")


def parse_jobs(rows: Rows, recorded_state: pl.Expr, **extra_columns: pl.Expr) -> pl.DataFrame:
    """Return the jobs of `rows`, which must then be passed to `mark_deleted_jobs`.

    Where `recorded_state` is null, the job has ended, and its exit status determines its state.
    """
    exec_host, node_request = pl.col("exec_host").struct, pl.col("node_request").struct
    has_run = pl.col("start_time").is_not_null() | (rows.text("start").is_null() & _WALLTIME.is_not_null())
    started = (has_run | (recorded_state == "running").fill_null(False)) & recorded_state.ne_missing("pending")
    # Torque may record ncpus=1 whatever a job requests as nodes or procs. PBS Pro has no procs, and ncpus is its total.
    requested_cores = pl.max_horizontal(mask_non_positive(pl.col("ncpus")), node_request["cores"], "procs")
    cores = pl.coalesce(
        pl.when(started).then(mask_non_positive(exec_host["cores"])),
        requested_cores,
        mask_non_positive(pl.col("used_ncpus")),
    )
    gpus = pl.coalesce("ngpus", node_request["gpus"])
    # A job that holds its nodes exclusively is assigned all their cores and GPUs, which exec_host does not show.
    assigned_cores, assigned_gpus = (pl.when(started).then(f"assigned_{name}") for name in ("ncpus", "ngpus"))
    is_allocation_known = rows.text(RELEASED_NODES_FIELD).is_null()
    explicit_state = _map_exit_status(rows)
    job_id, project = pl.col("id"), rows.text("project")
    return jobs(
        rows,
        "pbs",
        _parse_fields(rows),
        job_id=job_id,
        array_id=pl.when(job_id.str.contains("[", literal=True)).then(job_id.str.extract("^([0-9]+)")),
        name=rows.text("jobname"),
        user=rows.text("user"),
        group=rows.text("group"),
        account=rows.text("account").fill_null(pl.when(project != "_pbs_project_default").then(project)),
        queue=rows.text("queue"),
        qos=rows.text("resource_list.qos"),
        state=recorded_state.fill_null(_derive_final_state(explicit_state)),
        started=started,
        exit_code=pl.when(_EXIT_STATUS.is_between(0, 255)).then(_EXIT_STATUS),
        signal=pl.when(_EXIT_STATUS > 256).then(_EXIT_STATUS - 256),
        submit_time="submit_time",
        eligible_time="eligible_time",
        start_time="start_time",
        end_time="end_time",
        duration=_WALLTIME,
        used_cpu_time="cpu_time",
        **build_memory_columns(pl.col("resident_memory"), pl.col("virtual_memory")),
        cores=pl.when(is_allocation_known).then(pl.max_horizontal(cores, assigned_cores)),
        requested_cores=pl.when((assigned_cores > cores) | (assigned_gpus > gpus.fill_null(0))).then(cores),
        nodes=pl.coalesce(pl.when(started).then(exec_host["nodes"]), "nodect", node_request["nodes"]),
        node_list=exec_host["node_list"],
        gpus=pl.when(is_allocation_known).then(pl.max_horizontal(gpus, assigned_gpus)),
        requested_walltime="walltime_limit",
        requested_memory=mask_non_positive(pl.coalesce("mem", pl.col("pmem") * cores)),
        # PBS Pro records kWh, and Torque joules.
        consumed_energy=mask_non_positive(pl.coalesce(pl.col("energy") * JOULES_PER_KWH, "energy_used")),
        has_explicit_state=recorded_state.is_not_null() | explicit_state.is_not_null(),
        **extra_columns,
    )


def mark_deleted_jobs(parsed_jobs: pl.DataFrame, is_deleted: pl.Expr) -> pl.DataFrame:
    """Mark the jobs that qdel deleted as cancelled, unless they succeeded or PBS records another reason."""
    is_cancelled = is_deleted & ~pl.col("has_explicit_state")
    state = pl.when(is_cancelled).then(pl.lit("cancelled")).otherwise("state")
    return parsed_jobs.with_columns(state=state).drop("has_explicit_state")


def _parse_fields(rows: Rows) -> dict[str, pl.Series]:
    walltime = rows.value(values.seconds, "resources_used.walltime", vital=True)
    submit_time = rows.parse_timestamps("ctime", day_first=False)[0]
    start_time, end_time = rows.parse_interval("start", "end", walltime, day_first=False, submit_time=submit_time)
    parsed = {
        "submit_time": submit_time,
        "eligible_time": rows.parse_later_timestamps("etime", "ctime", submit_time, day_first=False),
        "start_time": start_time,
        "end_time": end_time,
        "walltime": walltime,
        "exit_status": rows.value(values.integer, "exit_status"),
        "cpu_time": rows.value(values.seconds, "resources_used.cput"),
        "resident_memory": rows.value(values.parse_size, "resources_used.mem"),
        "exec_host": rows.value(_parse_exec_host, "exec_host"),
        "walltime_limit": rows.value(values.seconds, "resource_list.walltime", low_cardinality=True),
        "node_request": rows.value(_parse_node_request, "resource_list.nodes", low_cardinality=True),
        **{name: rows.value(values.integer, f"resource_list.{name}") for name in ("ncpus", "procs", "nodect", "ngpus")},
        **{f"assigned_{name}": rows.value(values.integer, f"resource_assigned.{name}") for name in ("ncpus", "ngpus")},
        **{name: rows.value(values.parse_number, f"resources_used.{name}") for name in ("energy", "energy_used")},
        "used_ncpus": rows.value(values.integer, "resources_used.ncpus"),
        "mem": rows.value(values.parse_size, "resource_list.mem", low_cardinality=True),
        "pmem": rows.value(values.parse_size, "resource_list.pmem", low_cardinality=True),
    }
    # The virtual peak is only a fallback, so it is not parsed if every job has a resident one.
    if (parsed["resident_memory"] > 0).fill_null(False).all():
        parsed["virtual_memory"] = parsed["resident_memory"]
    else:
        parsed["virtual_memory"] = rows.value(values.parse_size, "resources_used.vmem")
    return parsed


def _map_exit_status(rows: Rows) -> pl.Expr:
    """Return the state for an exit status that states why the job ended, and null for any other."""
    # Only Torque logs an owner, or has the state C. In PBS Pro, its exit statuses have other meanings.
    is_torque = rows.text("owner").is_not_null() | rows.text("job_state").eq_missing("C")
    dialect_state = (
        pl.when(is_torque)
        .then(_EXIT_STATUS.replace_strict(_TORQUE_STATE_BY_EXIT_STATUS, default=None))
        .otherwise(_EXIT_STATUS.replace_strict(_PBS_PRO_STATE_BY_EXIT_STATUS, default=None))
    )
    return _EXIT_STATUS.replace_strict(_STATE_BY_EXIT_STATUS, default=None).fill_null(dialect_state)


def _derive_final_state(explicit_state: pl.Expr) -> pl.Expr:
    was_killed_at_limit = ~_EXIT_STATUS.is_between(1, 127) & (_WALLTIME >= pl.col("walltime_limit"))
    return (
        pl.when(explicit_state.is_not_null())
        .then(explicit_state)
        .when(was_killed_at_limit)
        .then(pl.lit("timeout"))
        .when(_EXIT_STATUS.is_not_null())
        .then(pl.lit("failed"))
        .otherwise(pl.lit("unknown"))
    )


def _parse_exec_host(text: pl.Series) -> pl.Series:
    """Parse exec_host, such as `n1/0*16+n2/0-3`, as a struct of `node_list`, `cores` and `nodes`."""
    chunks = text.str.split("+")
    host_and_slots = pl.element().str.splitn("/", 2).struct
    core_count = (
        host_and_slots[1]
        .fill_null("0")
        .map_batches(ConversionCache(_count_cores).convert_column, pl.Int64, is_elementwise=True)
    )
    hosts = chunks.list.eval(host_and_slots[0])
    allocation = pl.struct(
        node_list=hosts.list.join(","), cores=chunks.list.eval(core_count).list.sum(), nodes=hosts.list.n_unique()
    )
    return values.evaluate_expression(text, pl.when(TEXT.is_not_null()).then(allocation))


def _count_cores(slots: pl.Series) -> pl.Series:
    """Count the cores in the part of exec_host after a slash: `3` is one core, `0*16` sixteen, and `0-2,6` four."""
    first, last = (pl.element().str.split("-").list.get(index).cast(pl.Int64, strict=False) for index in (0, -1))
    count_in_ranges = TEXT.str.split(",").list.eval(last - first + 1).list.sum()
    explicit_count = TEXT.str.extract(r"\*([0-9]{1,9})$").cast(pl.Int64)
    return values.evaluate_expression(slots, explicit_count.fill_null(count_in_ranges))


def _parse_node_request(text: pl.Series) -> pl.Series:
    """Parse a request such as `2:ppn=4:gpus=1+bignode:ppn=8` as a struct of its total `nodes`, `cores` and `gpus`."""
    chunk = pl.element()
    # A chunk starts with a node count or with a host name, which may itself start with digits.
    node_count = chunk.str.extract("^([0-9]{1,9})(?:$|[^-.0-9a-oq-z])").cast(pl.Int64).fill_null(1)
    cores_per_node = chunk.str.extract("pn=([0-9]{1,9})").cast(pl.Int64).fill_null(1)
    gpus_per_node = chunk.str.extract("gpus=([0-9]{1,9})").cast(pl.Int64)

    def sum_chunks(count: pl.Expr) -> pl.Expr:
        return TEXT.str.split("+").list.eval(count).list.sum()

    request = pl.struct(
        nodes=sum_chunks(node_count),
        cores=sum_chunks(node_count * cores_per_node),
        gpus=pl.when(TEXT.str.contains("gpus=")).then(sum_chunks(node_count * gpus_per_node)),
    )
    return values.evaluate_expression(text, request)
