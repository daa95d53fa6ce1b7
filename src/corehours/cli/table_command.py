"""The decorator for commands whose result is a table: it adds the output options, and writes the table and chart."""

from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from functools import wraps
from typing import Any, NamedTuple

import click
lazy import polars as pl

from corehours.cli.base_command import BaseCommand, get_input_paths
from corehours.cli.options import OUTPUT_OPTIONS, PLOT_OPTION, TABLE_OPTIONS
from corehours.cli.trace_loader import TRACE_OPTIONS
from corehours.errors import UsageError, require_known
from corehours.output.target import OutputTarget
lazy from corehours import charts
lazy from corehours.charts import chart
lazy from corehours.model.batches import RowStream
lazy from corehours.model.jobs.derived import build_size_order
lazy from corehours.model.names import parse_names
lazy from corehours.model.time_axis import resolve_timezone
lazy from corehours.output.display import Display
lazy from corehours.trace import Trace

_FAILED_VERDICT_STATUS = 1

# A named tuple evaluates its annotations, which would import Polars. A type alias is evaluated lazily.
type Table = pl.DataFrame
type Rows = pl.DataFrame | RowStream
type Chart = charts.Chart


class TableResult(NamedTuple):
    """A command's table, with its chart, its verdict and the details of its presentation."""

    table: Rows
    build_chart: Callable[[], Chart] | None = None
    has_failed: bool = False  # The exit status is then 1.
    user_columns: Collection[str] = ()  # Named by the user, so the schema's units do not apply to them.
    units: Mapping[str, str] = frozendict()  # Of the columns whose unit depends on the options.
    has_trace_offsets: bool = False  # `time`, `start` and `end` count from the origin, so they can be shown as dates.
    terminal_table: Table | None = None  # Replaces `table` in the formats `table` and `markdown`.
    hidden_columns: Collection[str] = ()  # Omitted from those formats, unless --columns or --sort names them.
    is_table_first: bool = False  # Write the table even if the chart fails, as after a long benchmark run.
    timezone: str | None = None  # Of the displayed timestamps, for a command without a trace. Default: the local one.


class _TableOptions(NamedTuple):
    columns: list[str]
    sort_keys: list[str]
    limit: int | None


def table_command(
    *parameters: click.Parameter,
    name: str | None = None,
    cls: type[BaseCommand] = BaseCommand,
    load: Callable[[dict[str, Any]], Trace] | None = None,
    has_plot: bool = False,
) -> Callable[[Callable[..., TableResult | Rows | None]], click.Command]:
    """Make a command of a function that returns a `TableResult`, a plain table, or None for no output.

    The function receives the values of `parameters` and of its own Click decorators. With `load`, a function of
    `trace_loader`, the command takes sources and selection options, and the function also receives `trace`.
    `has_plot` adds --plot.
    """

    def decorate(compute_result: Callable[..., TableResult | Rows | None]) -> click.Command:
        @wraps(compute_result)
        def execute(**options: Any) -> None:
            _execute_command(compute_result, load, options)

        command = click.command(name, cls=cls, params=list(parameters))(execute)
        if has_plot:
            command.params.append(PLOT_OPTION)
        if load:
            _add_shared_options(command, TRACE_OPTIONS)
        command.params += [*OUTPUT_OPTIONS, *TABLE_OPTIONS]
        return command

    return decorate


def _add_shared_options(command: click.Command, shared_options: Iterable[click.Parameter]) -> None:
    """Add `shared_options` without the spellings that `command` already uses, such as --name in `events`."""
    used_spellings = {*parameter.opts for parameter in command.params}
    for option in shared_options:
        if not used_spellings.isdisjoint(option.opts):
            option = copy(option)
            option.opts = [spelling for spelling in option.opts if spelling not in used_spellings]
        command.params.append(option)


def _execute_command(
    compute_result: Callable[..., TableResult | Rows | None],
    load: Callable[[dict[str, Any]], Trace] | None,
    options: dict[str, Any],
) -> None:
    # The destinations are validated first, so that a bad one fails before any work is done.
    input_paths = get_input_paths()
    target = OutputTarget.from_options(options.pop("output_format"), options.pop("file"), input_paths)
    plot_file = options.pop("plot", None)
    if plot_file:
        chart.choose_chart_target(plot_file, input_paths)
    elif options.get("chart"):
        raise UsageError("--chart selects the chart that --plot writes; specify --plot FILE too")
    columns, sort_keys, limit = (options.pop(name) for name in ("columns", "sort", "limit"))

    trace = load(options) if load else None
    result = compute_result(trace, **options) if trace else compute_result(**options)
    if result is None:
        return
    if not isinstance(result, TableResult):
        result = TableResult(result)

    table_options = _TableOptions(parse_names(columns or []), parse_names(sort_keys or []), limit)
    table = _build_output_table(result, table_options, is_for_people=target.is_for_people)
    if plot_file and not result.is_table_first:
        _save_chart(result, plot_file)
    display = Display(
        trace.timezone if trace else resolve_timezone(result.timezone),
        currency=trace.currency if trace else None,
        units=result.units,
        origin=trace.origin if trace and result.has_trace_offsets else None,
        user_columns=result.user_columns,
        requested_columns=table_options.columns,
    )
    target.write_result(table, display, show_all_rows=limit is not None)
    if plot_file and result.is_table_first:
        _save_chart(result, plot_file)
    if result.has_failed:
        raise click.exceptions.Exit(_FAILED_VERDICT_STATUS)


def _build_output_table(result: TableResult, options: _TableOptions, *, is_for_people: bool) -> RowStream:
    """Apply --sort and --limit to the table of `result`. A column outside --columns may hold another's unit."""
    table = result.table
    if is_for_people and result.terminal_table is not None:
        table = result.terminal_table
    rows = table if isinstance(table, RowStream) else RowStream.from_frame(table)
    sort_columns = [key.removeprefix("-") for key in options.sort_keys]
    require_known("column", [*sort_columns, *options.columns], rows.columns)
    if sort_columns:
        descending = [key.startswith("-") for key in options.sort_keys]
        sort_keys = [build_size_order(name) if name == "size_class" else pl.col(name) for name in sort_columns]
        rows = rows.sort_rows(sort_keys, descending, options.limit or None)
    if is_for_people and result.hidden_columns and not options.columns:
        hidden_columns = set(result.hidden_columns) - set(sort_columns)
        rows = rows.select_columns([name for name in rows.columns if name not in hidden_columns])
    return rows.limit_rows(options.limit) if options.limit else rows


def _save_chart(result: TableResult, plot_file: str) -> None:
    if result.build_chart is None:
        raise UsageError("this result has no chart; omit --plot")
    result.build_chart().save(plot_file)
