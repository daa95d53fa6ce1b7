"""The options and the state that all readers of one load share."""

from __future__ import annotations  # otherwise `dataclass` resolves the lazy imports in the field types

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, cast

import polars as pl

from corehours.errors import UsageError
from corehours.model.conversion_cache import ConversionCache
from corehours.readers.diagnostics import ParseDiagnostics
from corehours.readers.source_map import SourceMap
lazy from corehours.journal.state import RunState, Submission
lazy from corehours.readers.column_mapping import ColumnMapping

# A table name and rows for that table. Rows with a `position` column get their `source` and their missing columns from
# the pipeline. Other rows must already have the table's schema, and may be lazy.
type TableBatch = tuple[str, pl.DataFrame | pl.LazyFrame]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The caller's settings for one load."""

    timezone: str  # of timestamps that have no UTC offset
    strict: bool = False  # raise an error, not a warning, for a parse error
    all_columns: bool = False  # also return the format's raw fields
    mapping: ColumnMapping | None = None  # if set, every file is a table with these columns
    batch_size: float = math.inf  # the number of buffered jobs at which a reader yields them, to bound its memory
    is_live: bool = False  # the files are a scheduler's response, so running jobs have run until now
    get_scheduler_version: Callable[[], str | None] = lambda: None  # of a live query; may run a command
    reads_stores: bool = True  # a store below a directory source is read; an import skips it
    permissive: bool = False  # accept a source of several files that lacks some of them
    ranks_per_node: int | None = None  # derive a job's node count from its rank count, not from its hosts
    # Returns the scheduler's ID of a benchmark job, given the submission and the job index.
    format_job_id: Callable[[Submission, int], str] | None = None
    run_states: Mapping[str, RunState] = frozendict()  # by run id: polled states, which are newer than their journals

    def __post_init__(self) -> None:
        if self.ranks_per_node is not None and self.ranks_per_node < 1:
            raise UsageError(f"`ranks_per_node=` must be 1 or more, not {self.ranks_per_node}")


class Collector(Protocol):
    """Accumulates the files of a format whose sources can only be assembled after the last file has been read."""

    def iter_batches(self) -> Iterator[TableBatch]: ...


class ReadContext:
    """Bundles the options, the source map and the diagnostics of one load."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.requested_format: str | None = None  # set by the detection
        self.source_map = SourceMap()
        self.diagnostics = ParseDiagnostics(self.source_map, strict=options.strict)
        self.conversion_caches: dict[object, ConversionCache] = {}  # by parser function
        self.collectors: dict[Callable[..., Collector], Collector] = {}

    def get_collector[C: Collector](self, collector_class: Callable[[ReadContext], C]) -> C:
        """Return this load's instance of `collector_class`, creating it on first use."""
        if collector_class not in self.collectors:
            self.collectors[collector_class] = collector_class(self)
        return cast(C, self.collectors[collector_class])
