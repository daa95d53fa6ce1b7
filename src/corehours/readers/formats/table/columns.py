"""Match a table's columns with the job columns, and explain how to map a table that cannot be read."""

import re
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass, replace

from corehours.common.config_files import build_input_error
from corehours.errors import InputError, format_unknown_name
from corehours.model.schema import COLUMNS
from corehours.readers.column_mapping import MAPPABLE_COLUMNS, ColumnMapping, ColumnRule
from corehours.readers.formats.table import headers
from corehours.readers.registry import has_raw_column
from corehours.site.spreadsheets import normalize_name

_MAX_LISTED_COLUMNS = 40
# The derived columns from which an export of release 0.1 recovers recorded ones, and one that shows the decimal mark.
_AUXILIARY_COLUMNS = ("wait", "memory_efficiency", "core_hours")
# The usual names of the main columns in other tables. They serve only to suggest a mapping.
_COMMON_NAMES = {
    "job_id": ("jobid", "id_job", "jid", "id", "job", "job_number", "jobnumber", "cobalt_jobid"),
    "user": ("username", "user_name", "user_id", "id_user", "usr", "owner", "username_genid"),
    "account": ("project", "project_name", "project_name_genid"),
    "queue": ("partition", "queue_name"),
    "state": ("job_state", "status", "exit_state"),
    "submit_time": ("submit", "submitted", "time_submit", "adt", "queued_timestamp"),
    "start_time": ("start", "started", "time_start", "sdt", "start_timestamp"),
    "end_time": ("end", "ended", "time_end", "edt", "end_timestamp"),
    "duration": ("run_time", "runtime", "elapsed", "wallclock_used", "runtime_seconds"),
    "cores": ("cpus", "ncpus", "num_cpus", "num_cores", "num_cores_alloc", "processors_used", "cnumat", "cores_used"),
}


@dataclass(frozen=True)
class ColumnPlan:
    """What to read from one table. Each of its columns is identified by its index."""

    titles: Sequence[str]
    rules: dict[str, tuple[int | None, ColumnRule]]  # by job column; the index is None for a constant
    raw_indices: dict[str, int]  # by the name of the raw field
    is_export: bool
    is_mapped: bool

    @property
    def column_indices(self) -> list[int]:
        return sorted({*(index for index, _ in self.rules.values() if index is not None), *self.raw_indices.values()})


class UnmappedTableError(InputError):
    """A table lacks the job columns, or the columns that the mapping names."""


def plan_columns(
    table_name: str, titles: Sequence[str], mapping: ColumnMapping | None, *, all_columns: bool
) -> ColumnPlan:
    """Match `titles` with the job columns: through `mapping`, or else by their names."""
    names = [normalize_name(title) for title in titles]
    is_export = headers.is_export(titles)

    def find_index(column: str) -> int:
        indices = [index for index, title in enumerate(titles) if title == column] or [
            index for index, name in enumerate(names) if name == normalize_name(column)
        ]
        if not indices:
            message = f"{table_name} has {format_unknown_name('column', column, filter(None, titles))}"
            raise UnmappedTableError(str(build_input_error(column, message)))
        if len(indices) > 1:
            raise InputError(f"{table_name}: {len(indices)} columns have the name {column}; rename or remove one")
        return indices[0]

    column_rules = {name: ColumnRule(column=name) for name in MAPPABLE_COLUMNS if name in names}
    column_rules |= _find_zoned_columns(names) | dict(mapping or {})
    column_rules = {name: rule for name, rule in column_rules.items() if rule.column or rule.constant}
    if is_export:
        column_rules |= {name: ColumnRule(column=name) for name in _AUXILIARY_COLUMNS if name in names}
    rules = {name: (find_index(rule.column) if rule.column else None, rule) for name, rule in column_rules.items()}
    plan = ColumnPlan(titles, rules, {}, is_export=is_export, is_mapped=mapping is not None)
    _require_job_columns(table_name, names, plan)
    return replace(plan, raw_indices=_find_raw_fields(names, plan)) if all_columns else plan


def _find_zoned_columns(names: Sequence[str]) -> dict[str, ColumnRule]:
    """Return a rule for each column such as `start_time (Europe/Berlin)`, which is how our workbooks name them."""
    matches = [match for name in names if (match := re.fullmatch(r"((?:submit|eligible|start|end)_time)_(.+)", name))]
    zones = sorted(zoneinfo.available_timezones()) if matches else []
    rules = {}
    for match in matches:
        # Etc/GMT+1 and Etc/GMT-1 have the same normalized name, so they need a mapping.
        matching_zones = [zone for zone in zones if normalize_name(zone) == match[2]]
        if len(matching_zones) == 1:
            rules[match[1]] = ColumnRule(column=match[0], timezone=matching_zones[0])
    return rules


def _require_job_columns(table_name: str, names: Sequence[str], plan: ColumnPlan) -> None:
    """Raise UnmappedTableError unless the table is certain to have one row for each job."""
    has_usage = "cores" in plan.rules and ("duration" in plan.rules or plan.rules.keys() >= {"start_time", "end_time"})
    # That is, `jobs --columns` wrote it. Benchmark results and counters have a job id too.
    has_only_our_columns = all(name in COLUMNS or has_raw_column(name) for name in filter(None, names))
    has_job_rows = "metric" not in names and "uid" not in names and (has_usage or has_only_our_columns)
    if "job_id" in plan.rules and (plan.is_mapped or plan.is_export or has_job_rows):
        return
    titles = list(filter(None, plan.titles))
    listing = ", ".join([*titles[:_MAX_LISTED_COLUMNS], *(["..."] if len(titles) > _MAX_LISTED_COLUMNS else [])])
    if plan.is_mapped:
        raise UnmappedTableError(f"{table_name}: the mapping must name the column for job_id, among {listing}")
    raise UnmappedTableError(
        f"{table_name}: unknown format, a table with the columns {listing}. If each row is a job, name its columns, as "
        f"in `mapping=` '{_suggest_pairs(names, plan)}'; add a unit as in duration=COLUMN:min, or use a YAML file"
    )


def _suggest_pairs(names: Sequence[str], plan: ColumnPlan) -> str:
    title_by_name = dict(zip(names, plan.titles, strict=True))
    pairs = {
        job_column: title_by_name[name]
        for job_column, common_names in _COMMON_NAMES.items()
        if job_column not in plan.rules
        and (name := next((name for name in common_names if name in title_by_name), None))
    }
    known_columns = pairs.keys() | plan.rules.keys()
    required_columns = ["job_id", "cores", *([] if known_columns >= {"start_time", "end_time"} else ["duration"])]
    pairs |= {name: "COLUMN" for name in required_columns if name not in known_columns}
    return ",".join(f"{name}={title}" for name, title in (pairs or {"job_id": "job_id"}).items())


def _find_raw_fields(names: Sequence[str], plan: ColumnPlan) -> dict[str, int]:
    """Return the index of each raw field. The other columns of an export are derived or attributes, so are dropped."""
    raw_indices: dict[str, int] = {}
    for index, (title, name) in enumerate(zip(plan.titles, names, strict=True)):
        if has_raw_column(name):
            raw_indices.setdefault(title if re.fullmatch(r"[a-z0-9_:/]+", title) else name, index)
        elif name and not plan.is_export and name not in plan.rules:
            raw_indices.setdefault(f"table_{name}", index)
    return raw_indices
