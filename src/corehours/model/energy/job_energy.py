"""The columns `energy_kwh` and `energy_basis` of jobs. They depend on concurrent jobs, and are computed on use."""

from __future__ import annotations  # otherwise `dataclass` resolves the lazy imports in the field types

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial, reduce

import polars as pl

from corehours.model import intervals
from corehours.model.chunks.source import JobSource, get_partition_rows
from corehours.model.intervals import END, START
from corehours.model.jobs.gpu_peaks import mask_unreliable_peaks
from corehours.model.schema import UNFINISHED_STATES
from corehours.model.site import Site
from corehours.model.time_axis import Clock
lazy from corehours.model.energy.cluster_energy import NEIGHBOR_COLUMNS, ClusterEnergy
lazy from corehours.model.timelines import CLOSE_OPEN_BOUNDS

_INPUT_COLUMNS = (
    "entity", "cluster", "queue", "node_list", "start", "end", "started", "duration", "cores", "gpus", "billing",
    "used_cpu_time", "peak_gpus", "consumed_energy", "state", "gpu_efficiency", "nodes", "start_time",
)  # fmt: skip
_ENERGY_SCHEMA = pl.Schema({"energy_kwh": pl.Float64, "is_measured": pl.Boolean})


@dataclass(kw_only=True)
class JobEnergy:
    jobs: pl.LazyFrame
    job_index: pl.Expr  # the row of `source` that a job is
    source: JobSource  # all jobs of the trace
    scan_chunks: Callable[[list[int]], pl.LazyFrame] | None  # gives any jobs of `source`, if `jobs` are a partition
    get_capacity: Callable[[], pl.LazyFrame]  # may query the scheduler
    get_cluster_name: Callable[[], pl.Expr]  # likewise
    site: Site
    clock: Clock
    window: tuple[datetime, datetime] | None  # that of a live query, which omits the jobs outside it
    _clusters: list[ClusterEnergy] | None = field(default=None, init=False)

    @cached_property
    def is_available(self) -> bool:
        """Whether the site file has any power setting, or any job a measurement."""
        has_power = self.site.capacity["idle_watts"].count() > 0
        return has_power or self.source.count_values("consumed_energy") > 0

    @property
    def clusters(self) -> list[ClusterEnergy]:
        """One for each cluster that has jobs or nodes."""
        if self._clusters is None:
            self._clusters = self._build_clusters(self.jobs.select(_INPUT_COLUMNS).collect(engine="in-memory"))
        return self._clusters

    @property
    def jobs_with_energy(self) -> pl.LazyFrame:
        """`jobs` with `energy_kwh` and `energy_basis`. A query that uses neither does not compute them."""
        # Polars moves no filter below this function, so it receives all jobs, in columns that the query reads anyway.
        energy = pl.map_batches(_INPUT_COLUMNS, self._compute_energy, pl.Struct(_ENERGY_SCHEMA))
        energy_kwh, is_measured = map(pl.col("job_energy").struct.field, _ENERGY_SCHEMA)
        basis = pl.when(is_measured).then(pl.lit("measured")).when(energy_kwh.is_not_null()).then(pl.lit("estimated"))
        return self.jobs.with_columns(job_energy=energy).with_columns(energy_kwh, energy_basis=basis).drop("job_energy")

    def _compute_energy(self, columns: Sequence[pl.Series]) -> pl.Series:
        jobs = pl.DataFrame(columns)
        if jobs.is_empty() or not self.is_available:
            return _ENERGY_SCHEMA.to_frame().clear(jobs.height).to_struct()
        if self._clusters is None:
            self._clusters = self._build_clusters(jobs)
        parts = (cluster.energy_columns for cluster in self._clusters)
        return reduce(lambda left, right: left.merge_sorted(right, "entity"), parts).drop("entity").to_struct()

    def _iter_neighbors(
        self, cluster: str | None, own_entities: pl.Series, jobs: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        """Yield batches of the jobs of `cluster` that ran at the same time as `jobs`, except `own_entities`."""
        if self.scan_chunks is None:
            return
        times = intervals.merge_intervals(jobs.select(CLOSE_OPEN_BOUNDS))
        start, end = CLOSE_OPEN_BOUNDS
        first_index = pl.lit(times["end"]).search_sorted(start, "left")
        is_concurrent = first_index < pl.lit(times["start"]).search_sorted(end, "right")
        is_relevant = self._cluster_name.eq_missing(cluster) & is_concurrent
        bounds = {"start": self.clock.to_offset_column("since"), "end": self.clock.to_offset_column("until")}
        statistics = self.source.get_statistics("since", "until", "job_count").with_columns(**bounds)
        own_counts = own_entities.to_frame().group_by(chunk=self.source.find_chunk_indices(self.job_index)).len()
        has_other_jobs = pl.sum("job_count").over("chunk") > pl.col("len").fill_null(0)
        statistics = statistics.filter(self._cluster_name.eq_missing(cluster)).join(own_counts, "chunk", "left")
        chunks = statistics.filter(has_other_jobs).filter(is_concurrent)["chunk"].unique().sort().to_list()
        for group in self.source.group_chunks(chunks, get_partition_rows()):
            neighbors = self.scan_chunks(group).filter(~pl.col("entity").is_in(own_entities.implode()), is_relevant)
            yield neighbors.select(NEIGHBOR_COLUMNS).collect()

    @cached_property
    def _cluster_name(self) -> pl.Expr:
        name = self.get_cluster_name()
        names = self.source.list_values("cluster").to_frame().select(name.unique().drop_nulls()).to_series()
        # One export of a cluster may lack its name, and its jobs still share nodes with those of another.
        return name.fill_null(pl.lit(names.item())) if not self.site.clusters and len(names) == 1 else name

    def _build_clusters(self, jobs: pl.DataFrame) -> list[ClusterEnergy]:
        # A job without GPUs has no GPU count, but neither has any job of an export that omits the allocation.
        records_gpus = pl.col("billing").is_not_null() | (self.source.count_values("gpus") > 0)
        jobs = mask_unreliable_peaks(jobs, self.source.get_statistics).with_columns(
            self._cluster_name,
            records_gpus=records_gpus,
            is_finished=~pl.col("state").is_in(UNFINISHED_STATES).fill_null(False),
        )
        capacity = self.get_capacity().with_columns(CLOSE_OPEN_BOUNDS).collect()
        node_rows, other_rows = capacity.drop_nulls("node"), capacity.filter(pl.col("node").is_null(), role="provided")
        hidden_rows = other_rows.filter(pl.col("amount").is_null())
        corrections = other_rows.filter(pl.col("amount") != 0, resource="cpu")
        if self.window:
            start, end = map(self.clock.to_offset, self.window)
            outside_window = pl.DataFrame({"start": [-math.inf, end], "end": [start, math.inf]})
            hidden_rows = pl.concat([hidden_rows, outside_window], how="diagonal")

        iter_neighbors = replace(self)._iter_neighbors  # The copy has no clusters, which avoids a reference cycle.

        def build_cluster(name: str | None) -> ClusterEnergy:
            is_in_cluster = pl.col("cluster").eq_missing(name)
            cluster_jobs = jobs.filter(is_in_cluster)
            return ClusterEnergy(
                name=name,
                jobs=cluster_jobs,
                capacity=node_rows.filter(is_in_cluster),
                hidden_intervals=hidden_rows.filter(is_in_cluster | pl.col("cluster").is_null()).select(START, END),
                size_corrections=corrections.filter(is_in_cluster).select(START, END, "amount"),
                clock=self.clock,
                iter_neighbors=partial(iter_neighbors, name, cluster_jobs["entity"]),
            )

        names = pl.concat([jobs["cluster"], node_rows["cluster"]]).unique().sort(nulls_last=True)
        return [build_cluster(name) for name in names]
