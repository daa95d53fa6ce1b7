"""Compute the totals of a cluster review, and those of the periods that it compares."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from corehours.analysis.accounting.earlier_periods import select_earlier_period
from corehours.analysis.accounting.usage import compute_usage
from corehours.analysis.accounting.utilization import compute_utilization
from corehours.errors import CorehoursWarning, MissingDataError, warn
from corehours.model import job_extent
from corehours.model.expressions import has_rows
from corehours.model.partitions import map_partitions
from corehours.model.periods import Period
from corehours.model.selection import Selection
from corehours.report.header import name_period
from corehours.report.key_figures import Comparison, KeyFigures, Totals

# The usage is tabulated and plotted by the first period whose minimum the time range exceeds.
_MIN_DAYS_BY_PERIOD = {"quarter": 100, "month": 45}
_MIN_DAYS_BY_CHART_PERIOD = {"month": 200, "week": 60, "day": 3}
# The share of a period that may precede the first or follow the last job of a source that covers it.
_TOLERATED_SHARE = 0.02


class JobExtent(NamedTuple):
    """The offsets of the first and last events of all jobs that ran, whether or not they are selected."""

    first_start: float
    first_end: float
    last_start: float
    last_end: float


@dataclass(frozen=True)
class Review:
    """The results that several sections on a cluster's jobs share. Each is computed once."""

    selection: Selection
    capacity: float | None

    @cached_property
    def totals(self) -> Totals:
        return self._compute_totals(self.selection, self.utilization, "the whole period") | {
            "gpu_utilization": self.gpu_utilization.get("utilization")
        }

    @cached_property
    def utilization(self) -> dict[str, Any]:
        """The summary of the cores' utilization. It is empty if that is unavailable."""
        # Without `capacity`, the capacity of the pilots would be mistaken for that of the cluster.
        if self.selection.tables.has_sessions and not self.capacity:
            return {}
        try:
            return compute_utilization(self.selection, capacity=self.capacity, summary=True).row(0, named=True)
        except MissingDataError as error:
            warn(f"the utilization is omitted: {error}")
            return {}

    @cached_property
    def gpu_utilization(self) -> dict[str, Any]:
        """The summary of the GPUs' utilization. It is empty if no selected job held one."""
        if not self.utilization or not any(map_partitions(self.selection, _has_gpu_jobs)):
            return {}
        return compute_utilization(self.selection, resource="gpu", summary=True).row(0, named=True)

    @cached_property
    def extent(self) -> JobExtent | None:
        return find_job_extent(self.selection)

    @cached_property
    def day_count(self) -> float:
        """The length of the selected part of the records. It is 0 if they have no calendar dates."""
        if self.extent is None:
            return 0
        start = max(self.extent.first_start, self.selection.window_start)
        return (min(self.extent.last_end, self.selection.until) - start) / 86_400

    @cached_property
    def earlier_selection(self) -> Selection | None:
        """The period before the selected one, if that has a start and the source covers both."""
        if self.extent is None or not math.isfinite(self.selection.window_start):
            return None
        return select_earlier_period(self.selection)

    @property
    def period_unit(self) -> str | None:
        return next((unit for unit, min_days in _MIN_DAYS_BY_PERIOD.items() if self.day_count > min_days), None)

    @property
    def chart_period(self) -> str | None:
        return next((unit for unit, min_days in _MIN_DAYS_BY_CHART_PERIOD.items() if self.day_count > min_days), None)

    @cached_property
    def usage_by_period(self) -> pl.DataFrame:
        """The usage and the `utilization` in each period of `period_unit`. It is empty if there is none."""
        if self.period_unit is None:
            return pl.DataFrame()
        usage = compute_usage(self.selection, total=True, every=self.period_unit).drop("start", "end")
        if self.utilization.get("utilization") is None:
            return usage
        utilization = compute_utilization(self.selection, capacity=self.capacity, every=self.period_unit)
        return usage.join(
            utilization.select("utilization", period="timestamp"), "period", "left", maintain_order="left"
        )

    def list_covered_periods(self, start: float, end: float) -> list[Totals]:
        """Return the rows of `usage_by_period` that are selected entirely, and lie from offset `start` to `end`."""
        selection, clock = self.selection, self.selection.tables.clock
        rows: list[Totals] = []
        for row in self.usage_by_period.iter_rows(named=True):
            first_day = clock.to_local_time(clock.to_offset(row["period"])).date()
            period_start, period_end = clock.find_bounds(Period(str(self.period_unit), first_day))
            tolerance = _TOLERATED_SHARE * (period_end - period_start)
            is_selected = selection.window_start <= period_start and period_end <= selection.until
            if is_selected and start - tolerance <= period_start and period_end <= end + tolerance:
                rows.append(row)
        return rows

    def build_key_figures(self) -> KeyFigures:
        """Compare the selected period with the one before, or else its last two complete quarters or months."""
        if earlier := self.earlier_selection:
            with mute_messages():
                summary = {}
                if self.utilization.get("utilization") is not None:
                    summary = compute_utilization(earlier, capacity=self.capacity, summary=True).row(0, named=True)
                totals = self._compute_totals(earlier, summary, "the period before")
            return KeyFigures(self.totals, Comparison(self.totals, totals))
        # Long jobs extend beyond the dates of an export, so only the time between these events is complete.
        periods = self.list_covered_periods(self.extent.first_end, self.extent.last_start) if self.extent else []
        if len(periods) < 2:
            return KeyFigures(self.totals)
        before, last = periods[-2:]
        return KeyFigures(self.totals, Comparison(last, before))

    @staticmethod
    def _compute_totals(selection: Selection, utilization: Totals, default_name: str) -> dict[str, Any]:
        return compute_usage(selection, total=True).row(0, named=True) | {
            "period_name": name_period(selection.tables.clock, selection.window_start, selection.until, default_name),
            "utilization": utilization.get("utilization"),
        }


def _has_gpu_jobs(partition: Selection) -> bool:
    return has_rows(partition.jobs.select("gpus").filter(pl.col("gpus") > 0))


def find_job_extent(selection: Selection) -> JobExtent | None:
    """Return the extent of the jobs on the selected clusters, or None if they have no calendar dates."""
    if selection.tables.clock.is_relative:
        return None
    jobs = job_extent.JobExtent(selection.tables, selection.cluster_conditions)
    (first_start, last_end), (first_end, last_start) = jobs.find_run_bounds(), jobs.find_inner_bounds()
    if first_start is None or last_start is None or last_end is None:
        return None
    return JobExtent(first_start, last_end if first_end is None else first_end, last_start, last_end)


def describe_partial_coverage(selection: Selection, extent: JobExtent | None) -> list[str]:
    """Return a phrase for each bound of the selected time that lies far outside `extent`, the source's jobs."""
    tables = selection.tables
    if extent is None or tables.window:  # A live query covers its window, even where no job ran.
        return []
    start = selection.since if math.isfinite(selection.since) else extent.first_start
    end = selection.until if math.isfinite(selection.until) else extent.last_end
    gaps = {"begin": (extent.first_start, extent.first_start - start), "end": (extent.last_end, end - extent.last_end)}
    return [
        f"the records {verb} at {tables.clock.to_local_time(offset):%F %R}"
        for verb, (offset, gap) in gaps.items()
        if gap > _TOLERATED_SHARE * abs(end - start)
    ]


@contextmanager
def mute_messages() -> Iterator[None]:
    """Drop the warnings and notes of the block. Those on an earlier period would be taken for the selected one's."""

    def reject_record(_: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("corehours")
    logger.addFilter(reject_record)
    try:
        with warnings.catch_warnings(action="ignore", category=CorehoursWarning):
            yield
    finally:
        logger.removeFilter(reject_record)
