"""Bars and sparklines for terminal tables, drawn with Unicode block characters."""

from dataclasses import replace

import polars as pl

from corehours.common.escaping import escape_control_characters
from corehours.model.intervals import END, START
from corehours.output import downsampling
from corehours.output.cells import build_column_formats
from corehours.output.display import Display

_BAR_WIDTH = 16
_MAX_SPARKLINE_WIDTH = 48
_MIN_SPARKLINE_POINTS = 4
_MAX_SPARKLINES = 8
_PARTIAL_BLOCKS = ("", *"▏▎▍▌▋▊▉")
_LEVEL_BLOCKS = "▁▂▃▄▅▆▇█"
# Both in order of preference.
_SHARE_COLUMNS = ("share", "share_of_work", "utilization")
_VALUE_COLUMNS = ("busy", "amount", "count", "value", "rate")


def render_bar(share: float | None) -> str:
    """Return a bar whose length is proportional to `share`, which is clipped to the range from 0 to 1."""
    full_blocks, eighths = divmod(round(min(max(share or 0, 0), 1) * _BAR_WIDTH * 8), 8)
    return "█" * full_blocks + _PARTIAL_BLOCKS[eighths]


def find_share_column(result: pl.DataFrame) -> pl.Series | None:
    """Return the column of `result` to draw as bars, or None if no share column has two values to compare."""
    candidates = (result[name] for name in _SHARE_COLUMNS if result.schema.get(name) == pl.Float64)
    return next((column.fill_nan(None) for column in candidates if column.count() > 1), None)


def render_sparklines(result: pl.DataFrame, display: Display) -> list[str]:
    """Return one labelled sparkline per group of `result`, or none if it is not a time series with few groups."""
    time_series = _extract_time_series(result)
    if time_series is None:
        return []
    rows, value_column = time_series
    point_count = rows["start"].n_unique()
    if point_count < _MIN_SPARKLINE_POINTS or rows["series"].n_unique() > _MAX_SPARKLINES:
        return []
    start, end = rows.select(START.min(), END.max()).row(0)
    edges = pl.linear_space(start, end, min(_MAX_SPARKLINE_WIDTH, point_count) + 1, eager=True)
    peaks = downsampling.compute_bin_peaks(rows, edges)
    label_width = max(len(escape_control_characters(label)) for label in rows["series"].unique())
    [value_format] = build_column_formats(result, replace(display, requested_columns=[value_column]))
    suffix = " core hours" if value_column == "core_hours" else ""
    lines = []
    for (label,), series_rows in rows.partition_by("series", as_dict=True).items():
        maximum = series_rows.select(pl.max("value")).item()
        peak_by_start = dict(peaks.filter(series=label).select("start", "value").iter_rows())
        blocks = "".join(_choose_level_block(peak_by_start.get(edge), maximum) for edge in edges[:-1])
        [maximum_text] = value_format.format_cells(result[series_rows["row"][series_rows["value"].arg_max() or 0]])
        lines.append(f"{escape_control_characters(str(label)):{label_width}}  {blocks}  up to {maximum_text}{suffix}")
    return lines


def _choose_level_block(value: float | None, maximum: float) -> str:
    if value is None:
        return " "
    return _LEVEL_BLOCKS[round(max(value, 0) / maximum * 7) if maximum > 0 else 0]


def _extract_time_series(result: pl.DataFrame) -> tuple[pl.DataFrame, str] | None:
    """Return rows of `series`, `value`, `start`, `end` and the index `row`, and the name of the value's column.

    Return None if `result` has no time axis.
    """
    dtypes = result.schema
    value_column = next((name for name in _VALUE_COLUMNS if name in dtypes and dtypes[name].is_numeric()), None)
    if value_column and dtypes.get("time") == pl.Float64:
        has_intervals = dtypes.get("start") == dtypes.get("end") == pl.Float64
        start, end = (START, END) if has_intervals else (pl.col("time"), pl.lit(None))
    elif dtypes.get("period") == pl.Datetime and dtypes.get("core_hours") == pl.Float64:
        value_column = "core_hours"
        start = pl.col("period").rank("dense").cast(pl.Float64)
        end = start + 1
    else:
        return None
    leading_columns = result.columns[: result.columns.index(value_column)]
    group_columns = [name for name in leading_columns if dtypes[name] == pl.String and name != "period_name"]
    series = pl.concat_str(group_columns, separator=" ", ignore_nulls=True) if group_columns else pl.lit(value_column)
    rows = result.select(series=series, value=pl.col(value_column).cast(pl.Float64), start=start, end=end)
    # A sample without an end lasts until the next sample of its series.
    rows = rows.with_row_index("row").with_columns(END.fill_null(START.shift(-1).over("series")))
    return rows.filter(START < END, pl.col("value").is_finite()), value_column
