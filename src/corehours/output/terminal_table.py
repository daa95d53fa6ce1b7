"""Render a result as a text table that fits the terminal and states which rows and columns it omits."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import polars as pl
lazy from rich.cells import cell_len, set_cell_size

from corehours.common.escaping import escape_control_characters
from corehours.errors import format_count
from corehours.output import sparklines
from corehours.output.cells import WRAPPED_COLUMNS, build_column_formats
from corehours.output.display import Display

MAX_ROWS = 50
_SEPARATOR = "  "
_MIN_TEXT_WIDTH = 16
_PIPE_WIDTH = 200

# A table that is too wide drops its columns of zeros, then these in order, then the others from right to left.
_DROPPED_FIRST = (
    "source", "scheduler", "label", "stdout_path", "stderr_path", "cluster", "group", "suggested_walltime",
    "suggested_memory", "suggested_gpus", "suggested_cores", "array_id", "signal", "submit_time", "end_time", "nodes",
    "node_list", "used_cpu_time", "requested_walltime", "requested_memory", "billing_hours", "lost_gpu_hours",
    "account", "wait", "exit_code", "queue", "gpus", "max_used_memory", "time_efficiency", "entities", "events",
    "entity_types", "start", "end", "start_time", "eligible_time", "queue_wait", "qos", "allocated_memory",
    "size_class", "consumed_energy", "node_hours", "cpu_hours", "p90_wait", "used_share", "since", "committed",
    "consumed", "amount", "until",
)  # fmt: skip
_DROPPED_LAST = ("state", "verdict", "reason", "status", "unit", "utilization", "exhaustion_time")
# An energy is shown only together with how much of it was measured.
_DEPENDENT_COLUMNS = {"measured_energy_share": "energy_kwh", "energy_basis": "energy_kwh"}
_TRUNCATED_COLUMNS = ("name", "node_list", "source", "stdout_path", "stderr_path")
# These names are much wider than their values.
_SHORT_HEADINGS = {
    "cpu_efficiency": "cpu_eff",
    "memory_efficiency": "mem_eff",
    "time_efficiency": "time_eff",
    "measured_energy_share": "measured",
    "exhaustion_time": "exhaustion",
    "period_name": "period",
}


@dataclass
class _Column:
    name: str
    heading: str
    cells: list[str]
    is_right_aligned: bool = False
    width: int = field(init=False)

    def __post_init__(self) -> None:
        self.heading = escape_control_characters(_SHORT_HEADINGS.get(self.heading, self.heading))
        self.width = max(map(_measure_width, (self.heading, *self.cells)))

    @property
    def min_width(self) -> int:
        if self.name in WRAPPED_COLUMNS:
            return min(self.width, 2 * _MIN_TEXT_WIDTH)
        if self.name in _TRUNCATED_COLUMNS:
            return min(self.width, _MIN_TEXT_WIDTH)
        return self.width

    def render_cell(self, text: str) -> list[str]:
        """Return the lines of a cell: `text` padded, wrapped or truncated to the width of the column."""
        if _measure_width(text) <= self.width:
            return [self._pad_line(text)]
        if self.name in WRAPPED_COLUMNS:
            return [self._pad_line(line) for line in textwrap.wrap(text, self.width)]
        return [self._pad_line(set_cell_size(text, self.width - 1) + "…")]

    def _pad_line(self, line: str) -> str:
        padding = " " * (self.width - _measure_width(line))
        return padding + line if self.is_right_aligned else line + padding


def render_table(
    result: pl.DataFrame,
    display: Display,
    *,
    fit_terminal: bool = True,
    show_all_rows: bool = False,
    later_row_count: int = 0,
) -> str:
    """Format `result` as a table, with bars beside shares and sparklines below a time series.

    `fit_terminal` limits the table to the width of the terminal and, unless `show_all_rows`, to MAX_ROWS rows.
    `later_row_count` rows follow those of `result`, and are omitted.
    """
    formats = build_column_formats(result, display)
    if result.is_empty():
        return f"{_SEPARATOR.join(escape_control_characters(column.name) for column in formats[:8])}\n(no rows)\n"
    rows = result.head(MAX_ROWS) if fit_terminal and not show_all_rows else result
    columns: list[_Column] = []
    for column in formats:
        is_beside_total = bool(columns) and column.name == f"{columns[-1].name}_change"
        heading = "change" if is_beside_total else column.heading
        columns.append(_Column(column.name, heading, column.format_cells(rows), is_right_aligned=column.is_numeric))
    max_width = shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns if fit_terminal else sys.maxsize
    if result.height == 1 and _sum_widths(column.width for column in columns) > max_width:
        return _render_transposed(columns)

    zero_names = {column.name for column in rows if column.dtype.is_float() and (column.alias("values") == 0).all()}
    visible_columns = _drop_columns(columns, max_width, zero_names - {"measured_energy_share", *display.user_columns})
    _shrink_columns(visible_columns, max_width)
    omitted_count = len(columns) - len(visible_columns)
    schema_columns = result.select(display.requested_columns or pl.all()).drop(display.user_columns, strict=False)
    if (shares := sparklines.find_share_column(schema_columns.head(rows.height))) is not None:
        with_bars = [*visible_columns, _Column("", "", [sparklines.render_bar(share) for share in shares])]
        if _sum_widths(column.width for column in with_bars) <= max_width:
            visible_columns = with_bars

    heading = _SEPARATOR.join(column.render_cell(column.heading)[0] for column in visible_columns).rstrip()
    if fit_terminal and sys.stdout.isatty():
        heading = f"\x1b[1m{heading}\x1b[0m"  # Bold.
    lines = [heading, *_render_rows(visible_columns, rows.height)]
    if omissions := _describe_omissions(result.height + later_row_count - rows.height, omitted_count):
        lines.append(omissions)
    if not later_row_count and (sparkline_lines := sparklines.render_sparklines(schema_columns, display)):
        lines += ["", *sparkline_lines]
    return "\n".join(lines) + "\n"


def _render_transposed(columns: list[_Column]) -> str:
    """Format a single row with one line per column."""
    labels = [column.heading if column.name == "seconds" else column.name for column in columns]
    label_width = max(map(len, labels))
    return "".join(
        f"{escape_control_characters(label):{label_width}}{_SEPARATOR}{column.cells[0]}\n"
        for label, column in zip(labels, columns, strict=True)
    )


def _render_rows(columns: list[_Column], row_count: int) -> Iterator[str]:
    """Yield the lines of the table body. A row with a wrapped cell takes several lines."""
    for row_index in range(row_count):
        cells = [column.render_cell(column.cells[row_index]) for column in columns]
        for line_index in range(max(map(len, cells))):
            fragments = (
                cell[line_index] if line_index < len(cell) else " " * column.width
                for cell, column in zip(cells, columns, strict=True)
            )
            yield _SEPARATOR.join(fragments).rstrip()


def _describe_omissions(row_count: int, column_count: int) -> str | None:
    omissions = []
    if row_count:
        omissions.append(f"{format_count(row_count, 'more row')} (--limit 0)")
    if column_count:
        omissions.append(f"{format_count(column_count, 'more column')} (--columns)")
    return f"… {' and '.join(omissions)}; --output csv omits nothing" if omissions else None


def _drop_columns(columns: list[_Column], max_width: int, zero_names: set[str]) -> list[_Column]:
    """Drop the least informative columns until the rest can shrink to `max_width`. The first column always stays."""
    first_name, *other_names = (column.name for column in columns)
    if first_name == "scheduler" and "job_id" in other_names:  # That identifies a job, though it is not first.
        first_name, other_names = "job_id", [column.name for column in columns if column.name != "job_id"]
    drop_order = (
        *(name for name in other_names if name in zero_names),
        *_DROPPED_FIRST,
        *(name for name in reversed(other_names) if name.startswith("previous_")),
        *(name for name in reversed(other_names) if name not in _DROPPED_LAST),
        *reversed(other_names),
    )
    for name in drop_order:
        if _sum_widths(column.min_width for column in columns) <= max_width:
            break
        dropped_names = {name, _DEPENDENT_COLUMNS.get(name) if name in other_names else None} - {first_name}
        columns = [column for column in columns if column.name not in dropped_names]
    return columns


def _shrink_columns(columns: list[_Column], max_width: int) -> None:
    """Narrow the widest text columns in place, until the table fits `max_width` or all are at their minimum."""
    while _sum_widths(column.width for column in columns) > max_width:
        widest = max(columns, key=lambda column: column.width - column.min_width)
        if widest.width == widest.min_width:
            break
        widest.width = max(widest.min_width, min(widest.width - 1, max_width))


def _sum_widths(column_widths: Iterable[int]) -> int:
    """Return the width of a table, including the separators between its columns."""
    return sum(width + len(_SEPARATOR) for width in column_widths) - len(_SEPARATOR)


def _measure_width(text: str) -> int:
    """Return the width of `text` in terminal cells. ASCII text does not import Rich."""
    return len(text) if text.isascii() else cell_len(text)
