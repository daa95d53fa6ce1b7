"""Convert the cells of timestamps, whether typed, text or numbers, to UTC."""

import polars as pl

from corehours.model import time_axis
from corehours.model.schema import TIMESTAMP, Kind
from corehours.readers import timestamps
from corehours.readers.column_mapping import ColumnRule
from corehours.readers.formats.table.batch import Batch, format_cells
from corehours.readers.timestamps import Candidates

_UNIX_TIME_RANGE = 10**8, 2**32  # from 1973; a smaller number is probably relative, so it needs a unit or an origin
_MAX_TIMESTAMP_SECONDS = 2**33
_TIMESTAMP_HINT = "; a mapping can give its `format`, or its `unit` and `origin`"


def convert_timestamps(batch: Batch, name: str) -> Candidates:
    """Return the earlier and the later UTC time that each cell of the job column `name` can mean."""
    cells, rule = batch.get_cells(name)
    # An export is in UTC, even after a spreadsheet has removed the `Z`.
    is_utc = batch.plan.is_export and batch.notation.is_text
    timezone = rule.timezone or ("UTC" if is_utc else batch.context.options.timezone)
    if cells.null_count() == len(cells):
        earlier = later = pl.Series(dtype=TIMESTAMP).clear(len(cells))
    elif rule.format:
        texts = format_cells(cells).str.strip_chars()
        earlier, later = _localize_times(texts.str.to_datetime(rule.format, strict=False), timezone)
    elif cells.dtype in (pl.Datetime, pl.Date):
        earlier, later = _localize_times(cells, timezone)
    elif cells.dtype == pl.String and rule.scale is None:
        earlier, later = _parse_timestamp_texts(batch, name, cells, timezone)
    else:
        earlier = later = _convert_epochs(cells, rule, timezone)
    if not batch.plan.is_export and rule.scale is None:
        is_unambiguous = later is earlier
        earlier = timestamps.mask_epoch_zero(earlier)
        later = earlier if is_unambiguous else timestamps.mask_epoch_zero(later)
    batch.check_values(name, cells, earlier, null_pattern=r"^0(?:\.0)?$|^19(?:69|70)-", hint=_TIMESTAMP_HINT)
    return earlier, later


def _parse_timestamp_texts(batch: Batch, name: str, cells: pl.Series, timezone: str) -> Candidates:
    # Each step parses only what the faster ones before it could not.
    times = cells.str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_unit="us", strict=False, cache=False)
    times = times.dt.replace_time_zone("UTC")
    if times.null_count() > cells.null_count():
        texts = cells.set(times.is_not_null(), None).str.strip_chars()
        iso_texts = texts.str.replace(" ", "T", literal=True)
        times = times.fill_null(iso_texts.str.to_datetime("%+", time_unit="us", strict=False, cache=False))
    if times.null_count() == cells.null_count():
        return times, times
    texts = texts.set(times.is_not_null(), None)
    if batch.plan.is_export and batch.notation.is_csv:
        remedy = "has lost its seconds; in the spreadsheet, format the column as yyyy-mm-dd hh:mm:ss"
        batch.raise_ambiguity(name, texts, texts.str.contains(r"[-/.].*[-/.][^:]*(?::[^:]*)?$"), remedy)
    elif not batch.plan.is_export:
        texts = texts.set(texts.cast(pl.Float64, strict=False) < _UNIX_TIME_RANGE[0], None)
    iso_texts = iso_texts.set(texts.is_null(), None)
    local_times = iso_texts.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False, cache=False)

    def is_day_first() -> bool | None:
        return timestamps.is_day_first(pl.concat(batch.list_text_cells(lambda kind: kind == Kind.TIMESTAMP)))

    try:
        others = timestamps.parse_timestamps(texts.set(local_times.is_not_null(), None), timezone, is_day_first)
    except timestamps.AmbiguousDateError as error:
        remedy = "may have the day or the month first; save it as YYYY-MM-DD, or set `format` in `mapping=`"
        batch.raise_ambiguity(name, texts, texts == error.args[0], remedy)
        raise
    earlier, later = (
        times.fill_null(local).fill_null(other)
        for local, other in zip(_localize_times(local_times, timezone), others, strict=True)
    )
    return earlier, earlier if earlier.equals(later) else later


def _localize_times(times: pl.Series, timezone: str) -> Candidates:
    """Convert `times` to UTC. If they have no time zone, they are in `timezone`."""
    if isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone:
        utc_times = times.dt.convert_time_zone("UTC").cast(TIMESTAMP)
        return utc_times, utc_times
    return timestamps.localize_times(times.cast(pl.Datetime("us")), timezone)


def _convert_epochs(cells: pl.Series, rule: ColumnRule, timezone: str) -> pl.Series:
    """Convert numbers that count `rule.scale` seconds from `rule.origin`. Without an origin, 0 means null."""
    if cells.dtype == pl.Duration:
        seconds = cells.dt.total_microseconds() / 1e6
    else:
        counts = cells if cells.dtype.is_numeric() else format_cells(cells).str.strip_chars()
        seconds = counts.cast(pl.Float64, strict=False) * (rule.scale or 1)
    minimum, maximum = _UNIX_TIME_RANGE if rule.scale is None else (0 if rule.origin else 1e-9, _MAX_TIMESTAMP_SECONDS)
    microseconds = (seconds.set(~seconds.is_between(minimum, maximum), None) * 1e6).round().cast(pl.Int64)
    origin = time_axis.parse_timestamp(rule.origin, timezone).timestamp() if rule.origin else 0
    return (microseconds + round(origin * 1e6)).cast(TIMESTAMP)
