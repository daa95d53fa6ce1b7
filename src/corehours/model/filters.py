"""Parse and validate a user's filter arguments, and apply them to a `Selection`."""

import math
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl

from corehours.errors import CorehoursWarning, UsageError, format_unknown_name, require_known, warn
from corehours.model import event_points, sql_dialect, time_axis
from corehours.model.event_points import Point, PointSpec
from corehours.model.jobs import classes, lookup
from corehours.model.jobs.derived import JOB_EVENTS, derive_job_events
from corehours.model.jobs.lookup import JobFilter
from corehours.model.names import Names, expand_wildcards, parse_names
from corehours.model.partitions import fold_frames, split_selection
from corehours.model.selection import Selection
from corehours.model.sessions.lifecycle import load_lifecycle
from corehours.model.table_registry import TABLES
from corehours.model.tables import Tables
from corehours.model.time_axis import TimeSpec
lazy from corehours import nodes

# A number of seconds from the origin. Four digits that start with 19 or 20 are a year instead.
_OFFSET_PATTERN = r"(?!(?:19|20)[0-9]{2}$)[0-9]{1,7}(?:\.[0-9]*)?"
_MAX_SUGGESTION_CANDIDATES = 10_000
_JOB_EVENT_COLUMNS = ("entity", "state", *(f"{name}_time" for name in JOB_EVENTS))
_UNBOUNDED_COLUMNS = ("name", "uid")


def filter_selection(
    selection: Selection,
    *,
    user: Names | None = None,
    account: Names | None = None,
    queue: Names | None = None,
    state: Names | None = None,
    job: Names | None = None,
    node: Names | None = None,
    type: Names | None = None,
    uid: Names | None = None,
    name: Names | None = None,
    pilot: Names | None = None,
    session: Names | None = None,
    label: str | None = None,
    event: PointSpec | Point | None = None,
    where: str | pl.Expr | None = None,
    since: TimeSpec | float | None = None,
    until: TimeSpec | float | None = None,
    period: str | int | None = None,
) -> Selection:
    """Return the part of `selection` that satisfies all the arguments, which are those of `Trace.filter`."""
    # The time comes first, because it limits the jobs that the other filters must examine.
    selection = _filter_by_time(selection, *time_axis.resolve_period(period, since, until, selection.tables.timezone))
    names_by_column = {
        "user": user,
        "account": account,
        "queue": queue,
        "state": state,
        "type": type,
        "uid": uid,
        "name": name,
        "pilot": pilot,
        "session": session,
    }
    for column, names in names_by_column.items():
        if names is not None:
            selection = _filter_by_column(selection, column, parse_names(names))
    if job is not None:
        selection = _filter_by_job_ids(selection, parse_names(job))
    if node is not None:
        selection = _filter_by_nodes(selection, node)
    if label is not None:
        selection = _filter_by_label(selection, label)
    if event is not None:
        selection = _filter_by_event(selection, event)
    if where is not None:
        selection = _filter_by_condition(selection, where)
    arguments = names_by_column | {"job": job, "node": node, "label": label, "event": event, "where": where}
    filters = [(name, value) for name, value in arguments.items() if value is not None]
    return replace(selection, filters=(*selection.filters, *filters))


def select_other_interval(selection: Selection, since: datetime, until: datetime) -> Selection:
    """Return `selection` with the bounds `since` and `until`. A live scheduler is queried again if necessary."""
    tables = selection.tables
    if tables.repeat_query and tables.window and (since < tables.window[0] or until > tables.window[1]):
        selection = _apply_filters_to(tables.repeat_query(since, until), selection)
    clock = selection.tables.clock
    return replace(selection, since=clock.to_offset(since), until=clock.to_offset(until))


def select_all_jobs(selection: Selection, since: datetime, until: datetime, tolerance: timedelta) -> Selection:
    """Return the conditions of `selection` on tables with all users' jobs from `since` to `until`, if it is live.

    The scheduler is queried again unless its response had those, up to `tolerance` before `until`.
    """
    tables = selection.tables
    if tables.repeat_query is None:
        return selection
    until = min(until, datetime.now(UTC))
    is_narrowed = any(name in ("user", "job") for name, _ in selection.filters) and not tables.are_all_jobs_visible
    if tables.window and not is_narrowed and tables.window[0] <= since and until <= tables.window[1] + tolerance:
        return selection
    return _apply_filters_to(tables.repeat_query(min(since, until), until, all_jobs=True), selection)


def _apply_filters_to(response: Tables, selection: Selection) -> Selection:
    """Return the conditions of `selection` on the `response` to another query."""
    result = Selection(replace(response, timezone=selection.tables.timezone, site=selection.tables.site))
    # A wildcard may match other names in this response. A name that it lacks is no mistake.
    with warnings.catch_warnings(action="ignore", category=CorehoursWarning):
        for name, value in selection.filters:
            result = filter_selection(result, **{name: value})
    return result


def match_events(tables: Tables, point: PointSpec | Point, *, must_exist: bool = True) -> pl.Expr:
    """Return a predicate that is true for the events at `point`.

    With `must_exist`, raise UsageError if `point` names an event or state that `tables` does not contain.
    """
    names, states = tables.event_names, tables.event_states
    conditions = event_points.parse_point(point, names)
    if must_exist:
        # Of a list of alternatives, one must exist. In a comma-separated string all must, or a typo would go unnoticed.
        is_each_required = isinstance(point, str) and bool(conditions)
        required_points = [(condition,) for condition in conditions] if is_each_required else [conditions]
        for required_point in required_points:
            if message := event_points.describe_unknown_point(required_point, names, states):
                raise UsageError(message)
    return pl.any_horizontal(condition.to_predicate(states) for condition in conditions)


def require_entity_columns(tables: Tables, columns: Iterable[str]) -> None:
    """Raise UsageError if one of `columns` is not a column of the entities."""
    require_known("column", columns, tables.entity_schema)


def _filter_by_column(selection: Selection, column: str, names: list[str]) -> Selection:
    tables = selection.tables
    known_values = _list_known_values(selection, column, names)
    limits_capacity = column in ("pilot", "session")
    if column == "state":
        values = _resolve_states(tables, names, known_values)
    elif column == "type":
        values = _resolve_entity_types(tables, names, known_values)
    elif limits_capacity:
        values = expand_wildcards(names, known_values)
        require_known(column, values, known_values)
    else:
        values = _resolve_names(tables, column, names, known_values)
    selection = selection.add_condition(pl.col(column).is_in(values), limits_capacity=limits_capacity)
    if column == "queue":
        return replace(selection, queues=frozenset(values).intersection(selection.queues or values))
    return selection


def _list_known_values(selection: Selection, column: str, patterns: list[str]) -> pl.Series:
    """Return the values of `column`. If they may be very many, return those that match `patterns`, and a sample."""
    if column not in _UNBOUNDED_COLUMNS:
        return selection.tables.list_entity_values(column)
    partitions = split_selection(Selection(selection.tables), includes_sessions=True)
    return fold_frames(partitions.map_step(_list_matching_values, column, patterns), _keep_distinct_rows).to_series()


def _list_matching_values(partition: Selection, column: str, patterns: list[str]) -> pl.DataFrame:
    values = partition.entities.select(pl.col(column).unique().drop_nulls()).collect().to_series()
    matches = values.filter(values.is_in(expand_wildcards(patterns, values)))
    return pl.concat([matches, values.sort().head(_MAX_SUGGESTION_CANDIDATES)]).to_frame()


def _keep_distinct_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.unique(maintain_order=True)


def _resolve_states(tables: Tables, names: list[str], entity_states: pl.Series) -> list[str]:
    """Return the states that equal one of `names`, ignoring case."""
    known_states = set(entity_states)
    if not all(event_points.find_state_spellings(name, known_states) for name in names):
        known_states |= tables.event_states  # This scans all events of sessions.
    spellings = {name: event_points.find_state_spellings(name, known_states) for name in names}
    require_known("state", (name for name in names if not spellings[name]), known_states)
    return [state for name in names for state in spellings[name]]


def _resolve_entity_types(tables: Tables, names: list[str], present_types: pl.Series) -> list[str]:
    """Return `names` and, in sessions, the names that older runtime versions use for the same types."""
    if not tables.has_sessions:
        require_known("entity type", names, ["job", *present_types])
        return names
    require_known("entity type", names, ["job", "pilot", "task", *present_types])
    aliases = load_lifecycle().type_aliases
    return [*names, *(alias for name in names for alias in aliases.get(name, ()))]


def _resolve_names(tables: Tables, column: str, patterns: list[str], known_values: pl.Series) -> list[str]:
    """Expand the wildcards in `patterns`, and warn about each name that does not occur in `column`."""
    if known_values.is_empty() and not tables.is_empty:
        raise UsageError(f"cannot filter by `{column}=`: the source does not record any {column}")
    names = pl.Series(expand_wildcards(patterns, known_values), dtype=pl.String)
    for name in names.filter(~names.is_in(known_values.implode())):
        warn(f"the source has {format_unknown_name(column, name, known_values.head(_MAX_SUGGESTION_CANDIDATES))}")
    return names.to_list()


def _filter_by_job_ids(selection: Selection, job_ids: list[str]) -> Selection:
    """Keep the jobs with `job_ids`. The id of a job array or a heterogeneous job selects all its components."""
    columns = ("job_id", "array_id")
    candidates = selection.narrow_jobs(JobFilter(job_ids=job_ids)).jobs.select(columns)
    matches = lookup.select_job_ids(candidates.collect(), job_ids)
    if selection.tables.has_sessions and not {*aliases for aliases in matches.values()}.issuperset(job_ids):
        sessions = replace(selection, tables=selection.tables.select_sessions()).entities
        candidates = sessions.filter(lookup.match_id_candidates(job_ids)).select(columns)
        matches |= lookup.select_job_ids(candidates.collect(), job_ids)
    matched_ids = {*aliases for aliases in matches.values()}
    if missing_ids := [requested_id for requested_id in job_ids if requested_id not in matched_ids]:
        warn(f"the source has no job {', '.join(missing_ids)}")
    is_selected = pl.col("job_id").is_in(pl.Series(list(matches), dtype=pl.String).implode())
    selection = selection.add_condition(is_selected, limits_capacity=True)
    return replace(selection, job_id_condition=selection.conditions[-1], job_ids=frozenset(matches))


def _filter_by_nodes(selection: Selection, node_lists: Names) -> Selection:
    items = [node_lists] if isinstance(node_lists, str | int) else node_lists
    node_names = nodes.expand(",".join(map(str, items)))
    selection = replace(selection, nodes=frozenset(node_names).intersection(selection.nodes or node_names))
    selection = selection.add_condition(selection.node_share > 0)
    # Only if nothing ran on the nodes in the selected time is the rest of the source read.
    if not _has_entities(selection) and not _has_entities(replace(selection, since=-math.inf, until=math.inf)):
        warn(f"the source has nothing that ran on {nodes.fold(','.join(node_names))}")
    return selection


def _has_entities(selection: Selection) -> bool:
    partitions = split_selection(selection, includes_sessions=True)
    return any(partitions.map_step(_count_entities))


def _count_entities(partition: Selection) -> int:
    return int(partition.entities.select(pl.len()).collect().item())


def _filter_by_label(selection: Selection, pattern: str) -> Selection:
    labelled_jobs = selection.tables.select_jobs(JobFilter(required_column="label")).jobs
    labels = labelled_jobs.select(pl.col("label").unique()).collect().to_series()
    condition = classes.match_class(pattern, labels)
    if labels.to_frame().filter(condition).is_empty():
        suggestion = format_unknown_name("label", pattern, labels.drop_nulls())
        warn(f"`label=` matches at the start of a label, and the source has {suggestion}")
    return selection.add_condition(condition)


def _filter_by_event(selection: Selection, point: PointSpec | Point) -> Selection:
    """Keep the entities that have an event at `point`."""
    tables = selection.tables
    is_at_point = match_events(tables, point)
    # There may be too many jobs to list, so each batch of them is tested when it is read.
    condition = pl.map_batches(
        _JOB_EVENT_COLUMNS, partial(_match_job_events, is_at_point), pl.Boolean, is_elementwise=True
    )
    if tables.has_sessions:
        events = tables.select_sessions().compact_events.filter(is_at_point)
        is_listed = pl.col("entity").is_in(events.select(pl.col("entity").unique()).collect().to_series().implode())
        condition = is_listed | (tables.is_job & condition)
    return selection.add_condition(condition)


def _match_job_events(is_at_point: pl.Expr, columns: Sequence[pl.Series]) -> pl.Series:
    jobs = pl.DataFrame(columns)
    no_events = pl.LazyFrame(schema=TABLES["events"].recorded_schema)
    events = pl.concat([no_events, *derive_job_events(jobs.lazy())], how="diagonal").filter(is_at_point)
    return jobs["entity"].is_in(events.select("entity").collect(engine="in-memory").to_series().implode())


def _filter_by_condition(selection: Selection, condition: str | pl.Expr) -> Selection:
    """Keep the entities that satisfy an SQL condition or a Polars expression."""
    tables = selection.tables
    try:
        expression = condition
        if isinstance(expression, str):
            # Without the parentheses, Polars would parse a stray last word as an alias.
            expression = pl.sql_expr(f"({sql_dialect.translate_sql(expression, tables.timezone)}\n)")
        require_entity_columns(tables, expression.meta.root_names())
        if not expression.meta.is_row_separable(schema=tables.entity_schema):
            expression = selection.match_entities((expression,))  # A partition lacks the other rows that it needs.
        # Raise type errors now, not in an analysis. One may occur in any partition.
        partitions = split_selection(selection, job_filter=selection.machine_filter, includes_sessions=True)
        sum(partitions.map_step(_count_matches, expression))
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        example = "cores > 8 AND name LIKE 'md%'"
        raise UsageError(f"invalid `where=` condition {condition}: {cause}; a valid example is: {example}") from error
    return selection.add_condition(expression)


def _count_matches(partition: Selection, condition: pl.Expr) -> int:
    return int(partition.tables.entities.filter(condition).select(pl.len()).collect().item())


def _filter_by_time(selection: Selection, since: TimeSpec | float | None, until: TimeSpec | float | None) -> Selection:
    tables = selection.tables
    start = selection.since if since is None else max(selection.since, parse_offset(tables, since))
    end = selection.until if until is None else min(selection.until, parse_offset(tables, until))
    if start >= end:
        raise UsageError(
            f"`since=` ({tables.clock.format_offset(start)}) must be before "
            f"`until=` ({tables.clock.format_offset(end)})"
        )
    return replace(selection, since=start, until=end)


def parse_offset(tables: Tables, time: TimeSpec | float) -> float:
    """Convert `time` to seconds from the origin of `tables`. A plain number is already an offset."""
    if isinstance(time, int | float):
        return float(time)
    if isinstance(time, str) and re.fullmatch(_OFFSET_PATTERN, time.strip()):
        return float(time)
    return tables.clock.to_offset(time_axis.parse_timestamp(time, tables.timezone))
