"""Give results the column types that the schema declares."""

import polars as pl

from corehours.model import schema
from corehours.model.time_axis import FIRST_CALENDAR_TIME


def cast_to_schema(result: pl.DataFrame) -> pl.DataFrame:
    """Cast each declared column of `result`, so that its type does not depend on the data or the options."""
    return result.cast({name: schema.COLUMNS[name].kind.dtype for name in result.columns if name in schema.COLUMNS})


def keep_calendar_times(result: pl.DataFrame) -> pl.DataFrame:
    """Replace by null the timestamps that only encode a time from the start of a source without dates."""
    timestamps = pl.col(pl.Datetime(time_zone="*"))
    return result.with_columns(pl.when(timestamps >= FIRST_CALENDAR_TIME).then(timestamps))
