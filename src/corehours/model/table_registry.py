"""Declare each table of the model once. Loading, storing, anonymizing and SQL all follow from its declaration."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import polars as pl

from corehours.model import counters, schema
from corehours.model.jobs import attempts

# Takes rows in the order in which they were recorded, and the table's key. Returns one row for each key.
type MergeRule = Callable[[pl.DataFrame, Sequence[str]], pl.DataFrame]

# These columns are sensitive in every table. Anonymizing replaces a value by this prefix and a number, or by null.
SENSITIVE_COLUMNS: Mapping[str, str | None] = frozendict(
    user="user",
    account="account",
    group="group",
    label="class",
    session="session",
    source="source",
    stdout_path=None,
    stderr_path=None,
    reason=None,
    pending_reason=None,
    loaded_modules=None,
)


class Storage(Enum):
    """How the store lays out a table."""

    KEYED = auto()  # an import appends rows, and rewrites the files whose rows it replaces
    JOB_RANGES = auto()  # each file holds a range of job numbers
    SESSION = auto()  # each file holds the rows of one session; a more complete copy replaces all of them
    TRACKS = auto()  # each file holds one metric of one import
    DERIVED = auto()  # computed from other tables, so neither read nor stored


def keep_last_row(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    return rows.unique(key, keep="last", maintain_order=True)


def keep_latest_results(results: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Keep the attempt of each case that was submitted last; among equal ones, the first recorded."""
    if results.height < 2:
        return results
    ranked = results.with_row_index("row").sort("submit_time", descending=True, nulls_last=True, maintain_order=True)
    # A row without a case is a placeholder for a run whose results are unknown.
    has_case = pl.col("case").is_not_null()
    ranked = ranked.filter(has_case | ~has_case.any().over("run", "name"))
    return ranked.unique(key, keep="first").sort("row").drop("row")


@dataclass(frozen=True, kw_only=True)
class TableSpec:
    columns: tuple[str, ...]  # each is declared in `schema.COLUMNS`
    key: tuple[str, ...] = ()  # rows with equal keys describe the same thing
    merge_rule: MergeRule = keep_last_row
    merges_on_load: bool = True  # if False, a load keeps each source's copy of a row
    sensitive_columns: Mapping[str, str | None] = frozendict()  # in addition to SENSITIVE_COLUMNS
    storage: Storage = Storage.KEYED
    partition_column: str | None = None  # a KEYED table has one file for each value of this key column
    compact_schema: pl.Schema | None = None  # what readers yield and the store holds, if not `columns`
    is_public: bool = True  # offered by `Trace.table` and SQL

    @property
    def recorded_schema(self) -> pl.Schema:
        return self.compact_schema or pl.Schema({name: schema.COLUMNS[name].kind.dtype for name in self.columns})

    def merge_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self.merge_rule(rows, self.key)


TABLES = {
    "jobs": TableSpec(
        columns=(
            *schema.COMMON_JOB_COLUMNS, "array_id", "requested_cores", "allocated_memory", "billing", "peak_gpus",
            "memory_basis", "cpu_time_complete", "started", "cut_id", "fingerprint", "batch_job", "recorded_wait",
            "source", "qos", "eligible_time", "consumed_energy", "requested_gpus", "gpu_efficiency",
            "max_used_gpu_memory", "gpu_memory", "unused_gpus", "unused_nodes", "node_usage", "workflow_step",
            "pending_reason", "workflow_wildcards", "recorded_submit",
        ),
        key=("scheduler", "cluster", "job_id", "submit_time", "start_time"),
        # A record may lack part of the key, so the rule does its own matching.
        merge_rule=lambda jobs, _: attempts.merge_attempts(jobs),
        sensitive_columns={"name": "job", "workflow_step": "job", "workflow_wildcards": None},
        storage=Storage.JOB_RANGES,
    ),
    # A load joins these to the jobs; see `jobs.workflow_tasks`.
    "workflow_tasks": TableSpec(
        columns=(
            "source", "scheduler", "cluster", "job_id", "batch_job", "name", "workflow_step", "workflow_wildcards",
            "label", "queue", "state", "exit_code", "started", "is_cached", "submit_time", "start_time", "end_time",
            "duration", "used_cpu_time", "cpu_time_complete", "max_used_memory", "memory_basis", "cores",
            "requested_walltime", "requested_memory", "fingerprint",
        ),
        key=("fingerprint",),
        sensitive_columns={"name": "job", "workflow_step": "job", "workflow_wildcards": None, "job_id": None},
    ),
    "entities": TableSpec(
        columns=(
            "source", "entity", "uid", "type", "name", "parent", "state", "start_time", "end_time", "session", "pilot",
            "group", "exit_code", "cores", "gpus", "node_list", "job_id", "cluster", "user", "account", "queue",
        ),
        sensitive_columns={"name": "job"},
        storage=Storage.SESSION,
    ),
    "events": TableSpec(
        columns=(
            "source", "entity", "timestamp", "uid", "type", "name", "state", "transition", "component", "thread",
            "message", "milestone",
        ),
        storage=Storage.SESSION,
        compact_schema=pl.Schema(schema.EVENT_COLUMNS),
    ),
    "placements": TableSpec(
        columns=("entity", "resource", "node", "amount", "slots", "reserved"),
        storage=Storage.SESSION,
    ),
    "capacity": TableSpec(
        columns=(
            "source", "entity", "resource", "role", "amount", "start_time", "end_time", "node", "queues",
            "threads_per_core", "memory", "cluster", "idle_watts", "peak_watts",
        ),
        key=("cluster", "resource", "role", "node", "start_time"),
        merges_on_load=False,
    ),
    "accounts": TableSpec(
        columns=("cluster", "account", "parent_account", "start_time", "end_time"),
        key=("cluster", "account", "start_time"),
        sensitive_columns={"parent_account": "account"},
    ),
    "account_limits": TableSpec(
        columns=(
            "cluster", "account", "unit", "amount", "reset_period", "reset_timezone", "decay_half_life", "start_time",
            "end_time",
        ),
        key=("cluster", "account", "unit", "start_time"),
    ),
    # The scheduler's own count for each limit. `period` is the UTC day, so a store keeps each day's last reading.
    "account_usage": TableSpec(
        columns=("cluster", "account", "unit", "period", "timestamp", "used"),
        key=("cluster", "account", "unit", "period"),
    ),
    "usage_factors": TableSpec(
        columns=("cluster", "qos", "usage_factor", "start_time", "end_time"),
        key=("cluster", "qos", "start_time"),
    ),
    "holds": TableSpec(
        columns=(
            "source", "entity", "resource", "role", "activity", "amount", "duration", "start_time", "end_time",
            "node_list", "slots",
        ),
        storage=Storage.SESSION,
    ),
    "tracks": TableSpec(
        columns=(),
        key=("fingerprint",),
        merges_on_load=False,
        storage=Storage.TRACKS,
        compact_schema=counters.TRACK_SCHEMA,
        is_public=False,
    ),
    "frames": TableSpec(
        columns=(
            "source", "entity", "job_id", "rank", "node", "metric", "start_time", "end_time", "elapsed", "value",
        ),
        storage=Storage.DERIVED,
    ),
    "operations": TableSpec(
        columns=("source", "fingerprint", "kind", "operations", "bytes", "elapsed"),
        key=("fingerprint", "kind"),
        merge_rule=lambda operations, key: operations.unique(key, keep="first", maintain_order=True),
        merges_on_load=False,  # so that any two sources can be compared
    ),
    "results": TableSpec(
        columns=(
            "source", "run", "name", "case", "repeat", "parameters", "metric", "value", "unit", "better", "state",
            "job_id", "node_list", "submit_time", "start_time", "reason", "cpu_model", "kernel_version",
            "loaded_modules", "definition_hash",
        ),
        key=("run", "name", "case", "repeat", "metric"),
        merge_rule=keep_latest_results,
        partition_column="run",
    ),
}  # fmt: skip


def list_tables(*storage_kinds: Storage) -> list[str]:
    """Return the names of the tables that have one of `storage_kinds`."""
    return [name for name, spec in TABLES.items() if spec.storage in storage_kinds]


def create_empty_table(table: str) -> pl.DataFrame:
    return pl.DataFrame(schema={name: schema.COLUMNS[name].kind.dtype for name in TABLES[table].columns})


def conform_to_table(rows: pl.LazyFrame, table: str) -> pl.LazyFrame:
    """Return `rows` with the columns of `table` in their order and types, followed by any other columns."""
    actual_types = rows.collect_schema()
    expected_types = create_empty_table(table).schema
    return rows.with_columns(
        pl.col(name).cast(dtype) if name in actual_types else pl.lit(None, dtype).alias(name)
        for name, dtype in expected_types.items()
        if actual_types.get(name) != dtype
    ).select(*expected_types, pl.exclude(expected_types.names()))
