"""Keep frames on disk, for a document whose first records cannot be interpreted until its end has been read."""

import io

import polars as pl

from corehours.readers.io.spool import Spool


def spool_frame(spool: Spool, frame: pl.DataFrame) -> pl.LazyFrame:
    """Append `frame` to `spool`. Collecting the result reads it back, in one thread at a time."""
    start = spool.size
    frame.write_ipc(content := io.BytesIO(), compression="lz4")
    spool.append_chunks([content.getvalue()])
    end = spool.size
    return pl.defer(lambda: pl.read_ipc(spool.open_range(start, end).read()), schema=frame.schema)
