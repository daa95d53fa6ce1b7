"""The tables of a trace: those that the readers recorded, and those derived from them on demand."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import polars as pl

from corehours.model import counters, schema, table_registry
from corehours.model.chunks.source import INDEXED_COLUMNS, ROW_INDEX, JobSource
from corehours.model.energy.job_energy import JobEnergy
from corehours.model.expressions import has_rows
from corehours.model.jobs import counter_owners
from corehours.model.jobs.derived import JOB_EVENTS, derive_job_entities, derive_job_events, derive_job_holds
from corehours.model.jobs.lookup import JobFilter
from corehours.model.nodelists import folding
from corehours.model.pricing import Pricing
from corehours.model.sessions import definitions
from corehours.model.sessions.definitions import Definitions
from corehours.model.sessions.lifecycle import load_lifecycle
from corehours.model.sessions.pilots import PilotResources
from corehours.model.sessions.session import SessionExtent, measure_extent
from corehours.model.site import Site
from corehours.model.table_registry import TABLES
from corehours.model.time_axis import EPOCH, FIRST_CALENDAR_TIME, Clock
lazy from corehours.model.capacity import IS_UNKNOWN_MARKER, combine_capacity
lazy from corehours.model.sessions import host_jobs

# A table, or a function that fetches it, if that is too expensive to do before the table is used.
RecordedTable = pl.DataFrame | pl.LazyFrame | JobSource | Callable[[], pl.DataFrame]

# The tables for which a property of Tables adds to the recorded rows or columns.
_DERIVED_TABLES = ("jobs", "entities", "events", "holds", "capacity", "tracks", "frames", "operations")
_SESSION_TABLES = ("entities", "events", "placements", "holds")
# The statistics from which the origin of the clock is chosen, in order of precedence, and the time of the snapshot.
_CLOCK_STATISTICS = ("first_start_time", "first_submit_time", "first_end_time", "last_time")

# Yields the result of a task for each index, in order; see `model.partitions`.
type Executor = Callable[[Callable[[int], Any], range], Iterator[Any]]

COVERAGE_SCHEMA = pl.Schema({"cluster": pl.String(), "start_time": schema.TIMESTAMP, "end_time": schema.TIMESTAMP})


@dataclass(frozen=True)
class Machine:
    """What a log's header states about the machine. It provides the defaults of `capacity=` and `timezone=`."""

    cores: int | None = None
    timezone: str | None = None


class StoreVersion(NamedTuple):
    """The store from which all of `recorded` was loaded."""

    directory: Path
    identity: str  # differs for any other content, or other options of reading it
    recorded: Mapping[str, RecordedTable]


@dataclass(frozen=True)
class Tables:
    """Each table has its columns of the schema. Tables of intervals add `start` and `end`, as offsets on `clock`."""

    recorded: Mapping[str, RecordedTable]
    timezone: str
    sources: pl.DataFrame  # source, format
    parse_errors: pl.DataFrame  # source, line, cause
    column_hints: Mapping[str, str]  # for a column, advice on how to export it in the sources' formats
    window: tuple[datetime, datetime] | None = None  # the time range of the query, if the source is a live scheduler
    activities: Definitions | None = None  # replaces the built-in activities of tasks
    history_start: datetime | None = None  # a live scheduler may have dropped the jobs that ended before this time
    # Repeats the query of a live scheduler for `since` to `until`. With `all_jobs=True`, `users` replaces its users and
    # job ids.
    repeat_query: Callable[..., Tables] | None = None
    # Queries a live scheduler for the current `pending_reason` and the expected `start_time` of each pending `job_id`.
    fetch_pending_jobs: Callable[[], pl.DataFrame] | None = None
    machine: Machine = Machine()
    session_extent: SessionExtent | None = None  # if it is known without a scan of the sessions
    site: Site = field(default_factory=Site)
    # The intervals for which the stores have all jobs of a cluster. A store that has only logs records none.
    coverage: pl.DataFrame = field(default_factory=COVERAGE_SCHEMA.to_frame)
    store_version: StoreVersion | None = None  # if the only source is a store
    executor: Executor | None = None  # None runs the steps of an analysis in this process
    parent: Tables | None = None  # the whole trace, if these tables have only some of its jobs
    partition_rows: pl.LazyFrame | None = None  # the recorded jobs of a partition, with their ROW_INDEX in `parent`

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached queries, whose functions refer back to these tables, for the transfer to a worker."""
        names = [*(field.name for field in fields(self)), "job_source", "clock"]
        return {name: getattr(self, name) for name in names} | {"executor": None, "store_version": None}

    @cached_property
    def job_source(self) -> JobSource:
        """The recorded jobs. Those of a partition are the whole trace's, so that its statistics are too."""
        if self._whole_tables is not self:
            return self._whole_tables.job_source
        jobs = self.recorded.get("jobs")
        if isinstance(jobs, JobSource):
            return jobs
        return JobSource.from_frame(jobs if isinstance(jobs, pl.DataFrame) else self._get_recorded("jobs"))

    def scan_jobs(self, job_filter: JobFilter | None = None) -> pl.LazyFrame:
        """Return the recorded jobs of `job_source` that match `job_filter`. It reads no chunk that has none."""
        return self.select_jobs(job_filter or JobFilter())._get_recorded("jobs")

    def select_jobs(self, job_filter: JobFilter, chunks: Sequence[int] | None = None) -> Tables:
        """Return a partition, without sessions, of the jobs of `job_source` that match `job_filter`.

        Each job has the same columns as in the whole trace. `chunks` limits the partition further.
        """
        whole, source = self._whole_tables, self.job_source
        rows = job_filter.apply_to(source.scan_chunks(source.find_chunks(job_filter) if chunks is None else chunks))
        recorded = {name: table for name, table in whole.recorded.items() if name not in _SESSION_TABLES}
        return replace(whole, recorded=recorded | {"jobs": rows.drop(ROW_INDEX)}, parent=whole, partition_rows=rows)

    @cached_property
    def recent_partitions(self) -> deque[tuple[JobFilter, Tables]]:
        """Results of `select_jobs` that several analyses may share, so that they compute the jobs' energy once."""
        return deque(maxlen=2)

    def select_job_entities(self, entities: pl.Series) -> Tables:
        """Return the partition of the jobs that have these `entity` numbers."""
        return self.select_jobs(JobFilter((self._match_job_entities(entities),)), self.find_job_chunks(entities))

    def find_job_chunks(self, entities: pl.Series) -> list[int]:
        """Return the chunks of `job_source` that have the jobs with these `entity` numbers."""
        chunks = self.job_source.find_chunk_indices(pl.lit(entities - self._first_job_entity))
        return pl.select(chunks.unique().sort()).to_series().to_list()

    def link_jobs(self, *, includes_sessions: bool) -> None:
        """Find the batch jobs of commands and pilots now. That logs notes, which a step of a partition must not."""
        _ = self._command_links
        if includes_sessions and self.has_sessions:
            _ = self.session_entities

    def select_sessions(self) -> Tables:
        """Return the partition that has the sessions, and only those batch jobs that their pilots ran in."""
        if not self.has_jobs:
            return self
        hosts = self.select_job_entities(self._host_jobs)
        return replace(hosts, recorded={**self.recorded, "jobs": hosts.recorded["jobs"]})

    def replace_jobs(self, jobs: pl.DataFrame) -> Tables:
        """Return tables with other recorded `jobs`, numbered anew, and with the clock and machine of these tables."""
        return replace(self, recorded={**self.recorded, "jobs": jobs}, parent=self.root, partition_rows=None)

    @property
    def root(self) -> Tables:
        """The tables that were loaded, from which these may have been derived."""
        return self.parent.root if self.parent else self

    def get_table(self, name: str) -> pl.LazyFrame:
        """Return the table `name`, including its derived rows and columns."""
        if name in _DERIVED_TABLES:
            return cast(pl.LazyFrame, getattr(self, name))
        return self._get_recorded(name)

    def list_entity_values(self, column: str) -> pl.Series:
        """Return the distinct values of a column of `entities`, except null."""
        if column in INDEXED_COLUMNS:
            job_values = self.job_source.list_values(column).to_frame().lazy()
        elif column == "type":
            job_values = pl.LazyFrame({column: ["job"] * self.has_jobs}, {column: pl.String})
        else:
            job_values = self.jobs
        # Linking copies only values of jobs to the sessions.
        values = pl.concat([job_values, self._unlinked_entities], how="diagonal")
        return values.select(pl.col(column).unique().drop_nulls()).collect().to_series()

    def append_column_hint(self, column: str, message: str) -> str:
        """Append to `message` the advice on how to export the missing `column`, if there is any."""
        return f"{message}; {self.column_hints[column]}" if column in self.column_hints else message

    @property
    def is_empty(self) -> bool:
        tables = (table for name, table in self.recorded.items() if name != "jobs" and not callable(table))
        return not self.has_jobs and not any(has_rows(table.lazy()) for table in tables)

    @property
    def has_jobs(self) -> bool:
        """Whether the trace has jobs. A partition of it may still have none."""
        return any(self.job_source.row_counts)

    @property
    def has_sessions(self) -> bool:
        return "events" in self.recorded

    @property
    def has_session_tables(self) -> bool:
        return any(name in self.recorded for name in _SESSION_TABLES)

    @property
    def is_host_job(self) -> pl.Expr:
        """Whether a pilot ran in a recorded job. It is a condition of a `JobFilter`."""
        return self._match_job_entities(self._host_jobs)

    @property
    def is_job(self) -> pl.Expr:
        """Whether a row's `entity` is a job. It applies to every table that has that column."""
        return self.job_index >= 0

    @property
    def job_index(self) -> pl.Expr:
        """The index of a row's job in input order. It is meaningful only where `is_job` is true."""
        return pl.col("entity") - self._first_job_entity

    @cached_property
    def clock(self) -> Clock:
        """The origin is the first job start or recorded event. If nothing started, it is any available time."""
        if self.parent:
            return self.parent.clock
        times = self.job_source.get_statistics(*_CLOCK_STATISTICS)
        first_start, first_submit, first_end, _ = times.select(pl.min(*_CLOCK_STATISTICS)).row(0)
        origin = (
            min(filter(None, (first_start, self._session_extent.first_start_time)), default=None)
            or first_submit
            or first_end
            or (self.window[0] if self.window else EPOCH)
        )
        return Clock(origin, self.timezone)

    @cached_property
    def snapshot_time(self) -> float | None:
        """The offset of the jobs' latest time. No source records when it was written, and this is the best estimate."""
        last_time = self.root.job_source.get_statistics(*_CLOCK_STATISTICS)["last_time"].max()
        return self.clock.to_offset(last_time) if isinstance(last_time, datetime) else None

    @cached_property
    def pricing(self) -> Pricing:
        if self._whole_tables is not self:
            return self._whole_tables.pricing
        return Pricing(self.site, self.clock, lambda: self.get_table("usage_factors"))

    @cached_property
    def jobs(self) -> pl.LazyFrame:
        """The jobs, without the measured commands that are part of a batch job in this trace."""
        node_list = pl.col("node_list").map_batches(folding.fold_node_lists, pl.String)
        return self.pricing.add_cost(self.site.add_attributes(self.energy.jobs_with_energy.with_columns(node_list)))

    @cached_property
    def energy(self) -> JobEnergy:
        # `jobs` refers to the result from within Polars, so a cycle through a partition would never be collected.
        whole = self._whole_tables

        def scan_chunks(chunks: list[int]) -> pl.LazyFrame:
            return whole.select_jobs(JobFilter(), chunks)._batch_jobs

        return JobEnergy(
            jobs=self._batch_jobs,
            job_index=self.job_index,
            source=self.root.job_source,
            scan_chunks=None if self.partition_rows is None else scan_chunks,
            get_capacity=lambda: whole.cluster_capacity,
            get_cluster_name=lambda: whole.cluster_name,
            site=self.site,
            clock=self.clock,
            window=self.window,
        )

    @cached_property
    def session_entities(self) -> pl.LazyFrame:
        """The entities other than jobs. `job` is the entity of the batch job that each ran in, if known."""
        if self.has_sessions and self._whole_tables is not self:
            return self._whole_tables.session_entities
        entities = self._unlinked_entities
        if self.has_sessions and self.has_jobs:
            return host_jobs.link_pilots_to_jobs(
                entities.collect(),
                self._get_recorded("events"),
                self.job_source,
                lambda job_filter, chunks: self.select_jobs(job_filter, chunks).jobs,
            ).lazy()
        return entities

    @cached_property
    def entity_schema(self) -> pl.Schema:
        """That of `entities`, without the cost of linking sessions to jobs."""
        return pl.concat([self.jobs, self._unlinked_entities], how="diagonal").collect_schema()

    @cached_property
    def entities(self) -> pl.LazyFrame:
        """All entities. Jobs keep all their columns, so that filters and groups can use them."""
        session_entities = self.site.add_attributes(self.session_entities, pl.col("start_time"))
        return pl.concat([self.jobs, session_entities], how="diagonal")

    @cached_property
    def compact_events(self) -> pl.LazyFrame:
        """All events with their offset `time`, without their entities' columns, and with categorical strings."""
        job_events = derive_job_events(self.jobs) if self.has_jobs else []
        events = pl.concat([self._get_recorded("events"), *job_events], how="diagonal")
        return events.with_columns(time=self.clock.to_offset_column("timestamp"))

    @cached_property
    def events(self) -> pl.LazyFrame:
        return self.expand_events(self.compact_events)

    def expand_events(self, compact_events: pl.LazyFrame) -> pl.LazyFrame:
        """Convert rows of `compact_events` to rows of `events`. A relative time has a null `timestamp`."""
        entities = self.entities.select("entity", "source", "uid", "type")
        calendar_time = pl.when(pl.col("timestamp") >= FIRST_CALENDAR_TIME).then("timestamp")
        return compact_events.join(entities, "entity", "left", maintain_order="left").with_columns(
            calendar_time, pl.col(pl.Categorical).cast(pl.String)
        )

    @cached_property
    def event_names(self) -> set[str]:
        """The event names that a query may use. All those of jobs are valid, even if no job has ended yet."""
        return self._collect_event_values("name", JOB_EVENTS)

    @cached_property
    def event_states(self) -> set[str]:
        """The states that a query may use. A session's final states are valid, even if no entity reached them."""
        states = self._collect_event_values("state", schema.JOB_STATES)
        return states.union(load_lifecycle().final_states) if self.has_sessions else states

    @cached_property
    def placements(self) -> pl.LazyFrame:
        return self._get_recorded("placements")

    @cached_property
    def pilots(self) -> PilotResources:
        if self.has_sessions and self._whole_tables is not self:
            return self._whole_tables.pilots
        task_definitions = self.activities or definitions.load_definitions("task")
        events = self._get_recorded("events").with_columns(time=self.clock.to_offset_column("timestamp"))
        return PilotResources(self.session_entities, self.placements, events, self.event_states, task_definitions)

    @cached_property
    def holds(self) -> pl.LazyFrame:
        """The held resources. A hold consumes `amount` times `duration`, spread evenly from `start` to `end`."""
        holds = [self._add_offsets(self._get_recorded("holds")), *derive_job_holds(self.jobs)]
        if self.has_sessions:
            holds.append(self.pilots.holds.with_columns(node_list="node", duration=pl.col("end") - pl.col("start")))
        return self._concatenate_intervals("holds", holds)

    @cached_property
    def capacity(self) -> pl.LazyFrame:
        """The `provided` resources, and those of them that were `down`. A null bound is open.

        `model.capacity` describes the rows of clusters. A pilot's capacity has the pilot's `entity`. It is part of the
        machine's capacity, not an addition to it.
        """
        if self.parent:
            return self.parent.capacity
        recorded = self._get_recorded("capacity")
        capacities = [self._add_offsets(rows) for rows in (self._cluster_capacity, recorded.drop_nulls("entity"))]
        if self.has_sessions:
            capacities.append(self.pilots.capacity.lazy())
        return self._concatenate_intervals("capacity", capacities)

    @cached_property
    def cluster_capacity(self) -> pl.LazyFrame:
        """The rows of `capacity` that describe clusters, without the cost of analysing pilots."""
        if self.parent:
            return self.parent.cluster_capacity
        return self._concatenate_intervals("capacity", [self._add_offsets(self._cluster_capacity)]).collect().lazy()

    @cached_property
    def recorded_clusters(self) -> pl.Series:
        """The clusters whose capacity the sources record. Null stands for one without a name."""
        return pl.concat([self._recorded_cluster_capacity["cluster"], self.coverage["cluster"]]).unique()

    @cached_property
    def cluster_name(self) -> pl.Expr:
        """A row's `cluster`. A row that names none belongs to the only one of the capacity, or else of the jobs."""
        if self.parent:
            return self.parent.cluster_name
        # A live query names its capacity like its jobs, so that need not be fetched.
        recorded = self.coverage["cluster"] if callable(self.recorded.get("capacity")) else self.recorded_clusters
        names = {*self.site.clusters, *recorded.drop_nulls()}
        if recorded.has_nulls():
            if recorded.count():
                return pl.col("cluster")
            names = names or set(self.job_source.list_values("cluster"))
        elif len(names) == 1 and self._has_unnamed_scheduler():
            return pl.col("cluster")
        return pl.col("cluster").fill_null(pl.lit(names.pop(), pl.String)) if len(names) == 1 else pl.col("cluster")

    @cached_property
    def are_all_jobs_visible(self) -> bool:
        """False if a scheduler hid other users' jobs, or was asked only for some jobs."""
        return self._recorded_cluster_capacity.filter(IS_UNKNOWN_MARKER, role="provided").is_empty()

    @cached_property
    def tracks(self) -> pl.LazyFrame:
        """The most complete copy of each job's tracks. `offset` is a track's start in seconds from the job's start."""
        return counters.assign_tracks(self.recorded_tracks, self.counter_owners, self.clock)

    @property
    def recorded_tracks(self) -> pl.LazyFrame:
        """All copies of the tracks of the whole trace."""
        return self._get_recorded("tracks")

    @cached_property
    def counter_owners(self) -> pl.DataFrame:
        """The job that owns the counters of each fingerprint, as rows of OWNER_SCHEMA in the order of the jobs."""
        if "tracks" not in self.recorded and "operations" not in self.recorded:
            return counter_owners.OWNER_SCHEMA.to_frame()
        if self._whole_tables is self:
            return counter_owners.list_owners(self._scan_jobs_and_commands, self._command_links)
        entities = self._jobs_and_commands.select("entity").collect()
        return self._whole_tables.counter_owners.join(entities, "entity", "semi", maintain_order="left")

    @cached_property
    def metrics(self) -> set[str]:
        return set(self.recorded_tracks.select(pl.col("metric").unique()).collect().to_series())

    @cached_property
    def frames(self) -> pl.LazyFrame:
        frames = self._add_timestamps(counters.explode_frames(self.tracks))
        return frames.select(*TABLES["frames"].columns, "time", "start", "end")

    @cached_property
    def operations(self) -> pl.LazyFrame:
        """Unlike `tracks`, this keeps every copy of a run, so that any two sources can be compared."""
        entities = self.counter_owners.lazy().select("fingerprint", "entity")
        return self._get_recorded("operations").join(entities, "fingerprint", maintain_order="left")

    @cached_property
    def results(self) -> pl.LazyFrame:
        return self._get_recorded("results")

    @cached_property
    def _recorded_cluster_capacity(self) -> pl.DataFrame:
        if self._whole_tables is not self:
            return self._whole_tables._recorded_cluster_capacity
        return self._get_recorded("capacity").filter(pl.col("entity").is_null()).collect()

    @cached_property
    def _cluster_capacity(self) -> pl.LazyFrame:
        recorded, site_rows = self._recorded_cluster_capacity.select(TABLES["capacity"].columns), self.site.capacity
        if self.machine.cores:
            header = pl.LazyFrame({"resource": ["cpu"], "role": "total", "amount": self.machine.cores})
            recorded = pl.concat([recorded, table_registry.conform_to_table(header, "capacity").collect()])
        if self.clock.is_relative and self.has_jobs:
            # Without a calendar date, only a machine that never changed is known.
            nodes = site_rows.filter(role="provided")
            site_rows = nodes.clear() if nodes["start_time"].count() or nodes["end_time"].count() else nodes
        if recorded.is_empty() and site_rows.is_empty():
            return recorded.lazy()
        return combine_capacity(recorded.with_columns(self.cluster_name), site_rows).lazy()

    @property
    def _first_job_entity(self) -> int:
        """Jobs are numbered consecutively after the entities that the readers numbered."""
        return self._whole_tables._session_extent.entity_count

    @cached_property
    def _session_extent(self) -> SessionExtent:
        return self.session_extent or measure_extent(self._get_recorded("entities"), self._get_recorded("holds"))

    @cached_property
    def _jobs_and_commands(self) -> pl.LazyFrame:
        source = self.job_source
        rows = source.scan_chunks(range(len(source.row_counts))) if self.partition_rows is None else self.partition_rows
        entity = pl.col(ROW_INDEX).cast(pl.Int64) + self._first_job_entity
        jobs = self._add_offsets(rows.select(entity.alias("entity"), pl.exclude(ROW_INDEX)))
        return derive_job_entities(jobs, self.clock, self.snapshot_time)

    @cached_property
    def _batch_jobs(self) -> pl.LazyFrame:
        if self._command_links.is_empty():
            return self._jobs_and_commands
        return self._jobs_and_commands.remove(pl.col("fingerprint").is_in(self._command_links["fingerprint"].implode()))

    @cached_property
    def _unlinked_entities(self) -> pl.LazyFrame:
        return self._add_offsets(self._get_recorded("entities")).with_columns(job=pl.lit(None, pl.Int64))

    @cached_property
    def _host_jobs(self) -> pl.Series:
        return self.session_entities.select(pl.col("job").drop_nulls().unique()).collect().to_series()

    @property
    def _whole_tables(self) -> Tables:
        """The tables of which these are a partition, or else these."""
        return self.parent if self.parent and self.partition_rows is not None else self

    @cached_property
    def _command_links(self) -> pl.DataFrame:
        """The rows of `counter_owners` for the measured commands that ran in one of the jobs."""
        if self._whole_tables is not self:
            return self._whole_tables._command_links
        if "tracks" not in self.recorded:
            return counter_owners.OWNER_SCHEMA.to_frame()
        return counter_owners.link_commands_to_jobs(self._scan_jobs_and_commands)

    def _scan_jobs_and_commands(self, job_filter: JobFilter) -> pl.LazyFrame:
        return self.select_jobs(job_filter)._jobs_and_commands

    def _match_job_entities(self, entities: pl.Series) -> pl.Expr:
        return pl.col(ROW_INDEX).cast(pl.Int64).is_in((entities - self._first_job_entity).implode())

    def _has_unnamed_scheduler(self) -> bool:
        """Return whether some jobs name a cluster, and all jobs of another scheduler name none."""
        statistics = self.job_source.get_statistics("job_count", "fingerprint_count")
        if statistics["cluster"].count() == 0:
            return False
        batch_jobs = statistics.filter(pl.col("job_count") > pl.col("fingerprint_count"))
        return not batch_jobs.group_by("scheduler").agg(pl.col("cluster").count()).filter(cluster=0).is_empty()

    def _get_recorded(self, name: str) -> pl.LazyFrame:
        """Return the recorded rows of the table `name`, or an empty table."""
        table = self.recorded.get(name)
        if table is None:
            return pl.LazyFrame(schema=table_registry.TABLES[name].recorded_schema)
        return (table() if callable(table) else table).lazy()

    def _collect_event_values(self, column: str, job_values: Iterable[str]) -> set[str]:
        """Return the recorded events' values of `column`, plus `job_values` unless the trace has only sessions."""
        values = set(self._get_recorded("events").select(pl.col(column).unique()).collect().to_series().drop_nulls())
        return values.union(job_values) if self.has_jobs or not self.has_sessions else values

    def _concatenate_intervals(self, name: str, parts: list[pl.LazyFrame]) -> pl.LazyFrame:
        return self._add_timestamps(pl.concat(parts, how="diagonal").select(*TABLES[name].columns, "start", "end"))

    def _add_offsets(self, table: pl.LazyFrame) -> pl.LazyFrame:
        return table.with_columns(
            start=self.clock.to_offset_column("start_time"), end=self.clock.to_offset_column("end_time")
        )

    def _add_timestamps(self, table: pl.LazyFrame) -> pl.LazyFrame:
        return table.with_columns(
            start_time=self.clock.to_timestamp_column(pl.col("start")),
            end_time=self.clock.to_timestamp_column(pl.col("end")),
        )
