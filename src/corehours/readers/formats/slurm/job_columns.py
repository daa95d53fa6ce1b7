"""Derive the job columns from the sacct fields of a job's own record."""

from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from corehours.model.schema import TIMESTAMP, UNFINISHED_STATES
from corehours.readers.blocks import copy_strings
from corehours.readers.formats.slurm import energy_fields, jobstats, output_paths, steps, values
from corehours.readers.formats.slurm.fields import RESERVED_COLUMNS
from corehours.readers.rows import Rows
from corehours.readers.values import mask_non_positive

# For a few seconds, a short job's record may be a placeholder with this name, which slurmdbd makes from its first step.
PLACEHOLDER_JOB_NAME = "allocation"

_FIELD_BY_TEXT_COLUMN = {
    "cluster": "cluster",
    "name": "jobname",
    "user": "user",
    "group": "group",
    "account": "account",
    "queue": "partition",
    "qos": "qos",
}
# A Blue Gene's `bgq[0000x1133]` gives the corners of a block, not a list of nodes.
_INVALID_NODE_LIST_PATTERN = r"^\(null\)$|\[[0-9A-Z,]+x"
# The Comment of Snakemake's Slurm plug-in. The group names are job columns.
_SNAKEMAKE_PATTERN = r"(?s)^rule_(?<workflow_step>\w+?)(?:_wildcards_(?<workflow_wildcards>.+)?)?$"
_OUT_OF_MEMORY_STATUS = -125  # the ExitCode `0:125` is a marker, not a signal
_INFINITE_TIME = datetime(2106, 1, 1, tzinfo=UTC)  # Eligible may be the largest 32-bit Unix time, for "never"

_START, _END, _NODE_LIST = pl.col("start"), pl.col("end"), pl.col("node_list")
_STARTED, _STATE, _CORES, _NODES = pl.col("started"), pl.col("state"), pl.col("cores"), pl.col("nodes")


@dataclass(frozen=True)
class _ParsedFields:
    """The parsed fields that a source has. A missing one reads as a null literal, which takes no memory."""

    columns: dict[str, pl.Series]

    def get_column(self, name: str, dtype: type[pl.DataType] = pl.Int64) -> pl.Expr:
        return pl.col(name) if name in self.columns else pl.lit(None, dtype)

    def get_struct_field(self, name: str, field_name: str, dtype: type[pl.DataType] = pl.Int64) -> pl.Expr:
        return pl.col(name).struct.field(field_name) if name in self.columns else pl.lit(None, dtype)


def parse_jobs(rows: Rows) -> pl.DataFrame:
    """Return the job columns for `rows`, before the usage of their steps is added."""
    raw_columns = rows.get_raw_columns("slurm", RESERVED_COLUMNS)
    parsed = _parse_fields(rows)
    frame = rows.fields.select(
        "position",
        "job_id",
        "cut_id",
        **{column: rows.text(field_name) for column, field_name in _FIELD_BY_TEXT_COLUMN.items()},
        stdout_path=output_paths.parse_output_path(rows, "stdout"),
        stderr_path=output_paths.parse_output_path(rows, "stderr"),
        node_list=rows.text("nodelist"),
        has_raw_id=pl.lit("jobidraw" in rows and "jobid" not in rows),
        differs_from_request=rows.text("alloctres").is_not_null()
        & rows.text("alloctres").ne_missing(rows.text("reqtres")),
        is_revoked=rows.text("state") == "REVOKED",
        is_start_unset=rows.is_unset("start"),
        is_end_unset=rows.is_unset("end"),
    )
    frame = frame.with_columns(**parsed.columns, **raw_columns, is_valid=rows.is_valid)
    jobs = copy_strings(_derive_job_columns(frame, parsed).with_columns(**_parse_notes(rows)))
    return jobs.hstack([*steps.parse_job_record_memory(rows), *jobstats.parse_summaries(rows)])


def _parse_notes(rows: Rows) -> dict[str, pl.Series]:
    """Return the job columns that come from Comment and Reason, except those whose field is blank."""
    columns: dict[str, pl.Series] = {}
    if not rows.is_blank("comment"):
        columns |= rows.fields["comment"].str.extract_groups(_SNAKEMAKE_PATTERN).struct.unnest().to_dict()
    if not rows.is_blank("reason"):
        columns["pending_reason"] = rows.fields["reason"].replace("None", None)
    return columns


def _parse_fields(rows: Rows) -> _ParsedFields:
    columns = {
        "energy": energy_fields.extract_energy(rows),
        "state": rows.parse_field(values.parse_state, "state", low_cardinality=True),
        "exit_status": rows.parse_field(values.parse_exit_status, "exitcode", low_cardinality=True),
        "elapsed": _parse_seconds(rows, "elapsed", is_required=True),
        "time_limit": _parse_seconds(rows, "timelimit", seconds_per_raw_unit=60, low_cardinality=True),
        "alloccpus": rows.parse_field(values.parse_quantity, "alloccpus", "ncpus", vital=True, low_cardinality=True),
        "nnodes": rows.parse_field(values.parse_quantity, "nnodes", "allocnodes", low_cardinality=True),
        "reqcpus": rows.parse_field(values.parse_quantity, "reqcpus", low_cardinality=True),
        "reqnodes": rows.parse_field(values.parse_quantity, "reqnodes", low_cardinality=True),
        "reqmem": rows.parse_field(values.parse_memory_request, "reqmem", low_cardinality=True),
        "alloctres": rows.parse_field(values.parse_tres, "alloctres", low_cardinality=True),
        "reqtres": rows.parse_field(values.parse_tres, "reqtres", low_cardinality=True),
        "cpu_time": _parse_cpu_time(rows),
    }
    if columns["elapsed"] is None or columns["alloccpus"] is None:
        # CPUTime is cores times elapsed time, so either can be derived from the other.
        columns["core_seconds"] = _parse_seconds(rows, "cputime", is_required=True)
    if "allocgres" in rows:
        columns["gres_gpus"] = values.count_gres_gpus(rows.fields["allocgres"])
    columns["submit"] = submit_time = rows.parse_timestamps("submit")[0]
    columns["start"], columns["end"] = rows.parse_interval("start", "end", columns["elapsed"], submit_time=submit_time)
    if not rows.is_blank("eligible"):
        columns["eligible"] = _parse_eligible_time(rows, submit_time)
    return _ParsedFields({name: column for name, column in columns.items() if column is not None})


def _parse_eligible_time(rows: Rows, submit_time: pl.Series) -> pl.Series:
    times = rows.parse_later_timestamps("eligible", "submit", submit_time)
    return times.set(times >= _INFINITE_TIME, None)


def _parse_cpu_time(rows: Rows) -> pl.Series | None:
    if "totalcpu" in rows:
        return rows.parse_field(values.parse_duration, "totalcpu")
    user_time = rows.parse_field(values.parse_duration, "usercpu")
    system_time = rows.parse_field(values.parse_duration, "systemcpu")
    if user_time is None or system_time is None:
        return None
    return (user_time + system_time).round(6)


def _parse_seconds(
    rows: Rows, name: str, *, seconds_per_raw_unit: int = 1, is_required: bool = False, low_cardinality: bool = False
) -> pl.Series | None:
    """Parse the duration field `name`. Its `Raw` variant is preferred: it is faster, and spreadsheets preserve it."""
    raw_values = rows.parse_field(
        values.parse_quantity, f"{name}raw", vital=is_required, low_cardinality=low_cardinality
    )
    if raw_values is not None:
        return raw_values.cast(pl.Float64) * seconds_per_raw_unit
    return rows.parse_field(values.parse_duration, name, vital=is_required, low_cardinality=low_cardinality)


def _derive_job_columns(frame: pl.DataFrame, parsed: _ParsedFields) -> pl.DataFrame:
    elapsed = parsed.get_column("elapsed", pl.Float64).fill_null((_END - _START).dt.total_seconds())
    core_seconds = parsed.get_column("core_seconds")
    joules = parsed.get_column("energy", pl.Float64)

    def get_count(field_name: str, tres_field: str, tres_key: str) -> pl.Expr:
        count = mask_non_positive(parsed.get_column(field_name))
        return pl.coalesce(count, parsed.get_struct_field(tres_field, tres_key))

    requested_cores = get_count("reqcpus", "reqtres", "cpu")
    requested_nodes = get_count("reqnodes", "reqtres", "node")
    allocated_cores = pl.coalesce(get_count("alloccpus", "alloctres", "cpu"), core_seconds / mask_non_positive(elapsed))
    allocated_nodes = get_count("nnodes", "alloctres", "node")
    # A placeholder lists only its first step's node.
    is_placeholder = (
        (pl.col("name") == PLACEHOLDER_JOB_NAME) & (allocated_nodes > 1) & ~_NODE_LIST.str.contains(r"[\[,]")
    ).fill_null(False)
    has_node_list = _STARTED & ~_NODE_LIST.str.contains(_INVALID_NODE_LIST_PATTERN) & ~is_placeholder
    has_duration = _STARTED & (elapsed.fill_null(0) >= 0)

    # After a requeue, the record of the next attempt has the AllocTRES and the counts of the previous one.
    is_stale = ~_STARTED & pl.col("differs_from_request")

    def select_count(allocated: pl.Expr, requested: pl.Expr, field_name: str) -> pl.Expr:
        # For a job that never started, old versions print the request in `field_name`, and new versions print 0.
        requested = requested.fill_null(pl.when(~is_stale).then(allocated))
        return pl.when(_STARTED).then(allocated.fill_null(parsed.get_column(field_name))).otherwise(requested)

    def get_allocated(tres_key: str, dtype: type[pl.DataType] = pl.Int64) -> pl.Expr:
        return pl.when(~is_stale).then(parsed.get_struct_field("alloctres", tres_key, dtype))

    frame = frame.with_columns(started=_has_started(parsed)).with_columns(
        state=_derive_state(parsed),
        cores=select_count(allocated_cores.round().cast(pl.Int64), requested_cores, "alloccpus"),
        nodes=select_count(allocated_nodes, requested_nodes, "nnodes"),
    )
    return frame.select(
        "position",
        "is_valid",
        "job_id",
        "cut_id",
        "has_raw_id",
        *_FIELD_BY_TEXT_COLUMN,
        "stdout_path",
        "stderr_path",
        "state",
        "started",
        "cores",
        "nodes",
        pl.col("^slurm_.*$"),
        **_split_exit_status(parsed.get_column("exit_status")),
        submit_time="submit",
        eligible_time=parsed.get_column("eligible", pl.Null).cast(TIMESTAMP),
        start_time=pl.when(_STARTED).then(_START),
        end_time=pl.when(~_STATE.is_in(UNFINISHED_STATES)).then(_END),
        duration=pl.when(has_duration).then(elapsed.fill_null(core_seconds / mask_non_positive(_CORES))),
        used_cpu_time=pl.when(_STARTED).then(mask_non_positive(parsed.get_column("cpu_time", pl.Float64))),
        node_list=pl.when(has_node_list).then(_NODE_LIST),
        gpus=get_allocated("gpu").fill_null(parsed.get_column("gres_gpus")),
        has_shared_gpus=parsed.get_struct_field("alloctres", "has_shared_gpus", pl.Boolean),
        has_amd_gpus=parsed.get_struct_field("alloctres", "has_amd_gpus", pl.Boolean),
        billing=get_allocated("billing", pl.Float64),
        requested_cores=requested_cores,
        requested_gpus=parsed.get_struct_field("reqtres", "gpu"),
        requested_walltime=mask_non_positive(parsed.get_column("time_limit", pl.Float64)),
        allocated_memory=pl.when(_STARTED).then(mask_non_positive(get_allocated("mem"))),
        requested_memory=_derive_requested_memory(parsed),
        # A running job's energy covers only its finished steps.
        consumed_energy=pl.when(_STARTED & ~_STATE.is_in(UNFINISHED_STATES)).then(
            energy_fields.mask_invalid_energy(joules, pl.coalesce(_NODES, _CORES), elapsed)
        ),
    )


def _has_started(parsed: _ParsedFields) -> pl.Expr:
    """Test whether a job ran. It did, unless its record shows otherwise."""
    recorded_state = parsed.get_column("state", pl.String)
    has_no_duration = (_START == _END).fill_null(parsed.get_column("elapsed", pl.Float64) == 0).fill_null(True)
    never_started = pl.any_horizontal(
        recorded_state == "pending",
        _NODE_LIST == "None assigned",
        pl.col("is_start_unset") & _START.is_null(),
        # A federation's origin cluster records the times of a job that ran on another cluster.
        pl.col("is_revoked"),
        # A job that was cancelled, or missed its deadline, while pending. Old versions record that time as its start.
        recorded_state.is_in(["cancelled", "timeout"]) & (parsed.get_column("alloccpus") == 0) & has_no_duration,
    )
    return ~never_started.fill_null(False)


def _derive_state(parsed: _ParsedFields) -> pl.Expr:
    """Return the recorded state, or else infer it from the end time and the exit status."""
    exit_status = parsed.get_column("exit_status")
    inferred_state = (
        pl.when(pl.col("is_end_unset") & _END.is_null())
        .then(pl.when(_STARTED).then(pl.lit("running")).otherwise(pl.lit("pending")))
        .when(_STARTED & exit_status.is_not_null())
        .then(pl.when(exit_status == 0).then(pl.lit("completed")).otherwise(pl.lit("failed")))
        .otherwise(pl.lit("unknown"))
    )
    return parsed.get_column("state", pl.String).fill_null(inferred_state)


def _split_exit_status(exit_status: pl.Expr) -> dict[str, pl.Expr]:
    """Return `exit_code` and `signal`. A negative `exit_status` is a negated signal."""
    has_ended = _STARTED & ~_STATE.is_in(UNFINISHED_STATES)
    is_out_of_memory_marker = (exit_status == _OUT_OF_MEMORY_STATUS) & (_STATE == "out_of_memory")
    return {
        "exit_code": pl.when(has_ended & (exit_status >= 0)).then(exit_status),
        "signal": pl.when(has_ended & (exit_status < 0) & ~is_out_of_memory_marker).then(-exit_status),
    }


def _derive_requested_memory(parsed: _ParsedFields) -> pl.Expr:
    """Return `mem` of ReqTRES, or else ReqMem, which may be per core or per node."""
    suffix = parsed.get_struct_field("reqmem", "suffix", pl.String)
    multiplier = pl.when(suffix == "c").then(_CORES).when(suffix == "n").then(_NODES).otherwise(1)
    from_reqmem = mask_non_positive(parsed.get_struct_field("reqmem", "bytes") * multiplier)
    return mask_non_positive(parsed.get_struct_field("reqtres", "mem")).fill_null(from_reqmem)
