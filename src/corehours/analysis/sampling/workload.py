"""Sample recorded jobs, scale them to a target machine and duration, and write them as a workload file."""

import math
from dataclasses import dataclass

import polars as pl

from corehours.analysis.accounting.capacity import match_selected_nodes
from corehours.analysis.result_types import cast_to_schema
from corehours.analysis.sampling.fit import compare_shares
from corehours.analysis.sampling.profiles import compute_profiles
from corehours.analysis.sampling.strata import draw_sample
from corehours.common.units import format_duration, format_number, parse_positive_duration
from corehours.errors import MissingDataError, UsageError, format_count, log_note, warn
from corehours.model.jobs.derived import DERIVED_JOB_COLUMNS
from corehours.model.partitions import collect_jobs
from corehours.model.schema import UNFINISHED_STATES
from corehours.model.selection import Selection
from corehours.model.workload_file import IO_KEYS, MAX_JOBS, Workload, WorkloadJob, format_workload

_MIN_DURATION = 0.001  # the resolution of the file, in seconds
_SHORT_DURATION = 5  # in seconds; a scheduler needs about one to start and end a job
_AMOUNT, _CORES, _DURATION, _ARRIVAL = (pl.col(name) for name in ("amount", "cores", "duration", "arrival"))


@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """The options of `Trace.workload`."""

    jobs: int
    duration: str | float | None
    capacity: float | None
    target_capacity: int | None
    seed: int

    def __post_init__(self) -> None:
        if not 1 <= self.jobs <= MAX_JOBS:
            raise UsageError(f"`jobs=` must be from 1 to {MAX_JOBS:,}, not {self.jobs}")
        for name, cores in (("`capacity=`", self.capacity), ("`target_capacity=`", self.target_capacity)):
            if cores is not None and not 1 <= cores < 1e9:
                raise UsageError(f"{name} must be a number of cores, 1 or more, not {cores}")


def sample_workload(selection: Selection, options: SamplingOptions) -> tuple[str, pl.DataFrame]:
    """Return the text of the workload file, and the result of `Trace.workload`."""
    target_duration = None if options.duration is None else parse_positive_duration(options.duration)
    recorded = _keep_finished_jobs(selection, _fetch_jobs(selection))
    capacity = options.capacity or _find_capacity(selection, recorded)
    if options.target_capacity and not capacity:
        raise MissingDataError("`target_capacity=` needs the cores of the recorded machine; specify `capacity=`")
    target_capacity = options.target_capacity or capacity
    size_factor = target_capacity / capacity if target_capacity and capacity else 1

    sample_size = min(options.jobs, recorded.height)
    # A job that would have a tenth of a core gets a whole one, so it is drawn a tenth as often.
    recorded = recorded.with_columns(
        weight=(_CORES * size_factor).cast(pl.Float64).clip(sample_size / recorded.height, 1)
    )
    gap_factor = recorded.height / float(recorded["weight"].sum())  # keeps the load
    drawn = draw_sample(_assign_strata(recorded, sample_size), sample_size, options.seed)
    # Cores are whole, so the duration absorbs their rounding, and each job keeps its share of the hours.
    cores = (_CORES * size_factor).round().clip(1, target_capacity).cast(pl.Int64)
    sampled = drawn.with_columns(
        arrival=_sample_arrivals(recorded["arrival"], drawn.height, options.seed) * gap_factor,
        recorded_cores=_CORES,
        recorded_duration=_DURATION,
        cores=cores,
        duration=(_AMOUNT * size_factor / cores).round(9),
    )
    shares = cast_to_schema(compare_shares(recorded, sampled))
    last_end = sampled.select((_ARRIVAL + _DURATION).max()).item()
    time_factor = target_duration / last_end if target_duration else 1
    jobs = _build_jobs(sampled, time_factor, compute_profiles(selection.tables, drawn))
    workload = Workload(round(target_capacity) if target_capacity else None, jobs)
    _report_sample(workload, recorded, shares, time_factor)
    return format_workload(workload), shares


def _fetch_jobs(selection: Selection) -> pl.DataFrame:
    """Return the columns that sampling needs. `arrival` is in seconds, and `amount` in core-seconds."""
    is_undated = selection.tables.clock.is_relative
    arrival_time = pl.coalesce("eligible_time", "submit_time", "start_time")
    jobs = collect_jobs(
        selection,
        "entity", "cluster", "label", "cores", "gpus", "duration", "requested_walltime",
        "requested_memory", "start", "end",
        arrival=pl.coalesce(arrival_time.dt.epoch("us") / 1e6, pl.when(is_undated).then("recorded_submit")),
        has_run=pl.col("started").ne_missing(False) & ~pl.col("state").is_in(UNFINISHED_STATES).fill_null(False),
        cpu_time=pl.when(pl.col("cpu_time_complete").ne_missing(False)).then("used_cpu_time"),
        memory=pl.when(pl.col("memory_basis").ne_missing("virtual")).then("max_used_memory"),
        is_measured=pl.col("scheduler") == "measure",
    )  # fmt: skip
    return selection.filter_to_window(jobs)


def _keep_finished_jobs(selection: Selection, jobs: pl.DataFrame) -> pl.DataFrame:
    """Return the `jobs` that can be replayed, in the order of arrival, with their core-seconds as `amount`."""
    # Outside a batch job, nothing was allocated to a measured command, so it gets the cores that it kept busy.
    busy_cores = pl.when("is_measured").then(
        (pl.col("cpu_time") / _DURATION).ceil().clip(1).cast(pl.Int64, strict=False)
    )
    finished = jobs.with_columns(_CORES.fill_null(busy_cores)).filter("has_run", _CORES > 0, _DURATION > 0)
    if finished.is_empty():
        raise MissingDataError("no selected job has finished with known cores and a duration, so there is no workload")
    if finished["arrival"].count():
        finished = finished.drop_nulls("arrival")
    else:
        message = "the source does not record when its jobs arrived, so all offsets are 0"
        warn(selection.tables.append_column_hint("submit_time", message))
    if skipped_count := jobs.height - finished.height:
        log_note(f"left out {format_count(skipped_count, 'job')}: unfinished, or without cores, duration or times")
    finished = finished.drop("start", "end", "has_run", "is_measured")
    return finished.sort(_ARRIVAL, maintain_order=True).with_columns(
        _ARRIVAL.fill_null(0), amount=_CORES * _DURATION, size_class=DERIVED_JOB_COLUMNS["size_class"]
    )


def _find_capacity(selection: Selection, jobs: pl.DataFrame) -> float | None:
    """Return the cores of the clusters of `jobs`, or of the selected queues, when the last job arrived, if known."""
    tables = selection.tables
    time = jobs["arrival"][-1] - tables.clock.origin.timestamp()
    clusters = jobs.select(tables.cluster_name.unique()).to_series()
    rows = tables.capacity.filter(
        pl.col("entity").is_null(),
        pl.col("cluster").is_in(clusters.implode()).fill_null(True),
        (pl.col("start") <= time).fill_null(True),
        (pl.col("end") > time).fill_null(True),
        resource="cpu",
        role="provided",
    )
    amounts = rows.select(selected=_AMOUNT.filter(match_selected_nodes(selection)).sum(), total=_AMOUNT.sum())
    selected_cores, total_cores = amounts.collect().row(0)
    return selected_cores or total_cores or None


def _assign_strata(jobs: pl.DataFrame, sample_size: int) -> pl.DataFrame:
    """Add `stratum`: the size class and, if the sample is large enough for all their combinations, the label."""
    keys = ["size_class", "label"]
    if not jobs["label"].count() or 2 * jobs.select(keys).n_unique() > sample_size:
        keys.remove("label")
    return jobs.with_row_index("stratum").with_columns(pl.min("stratum").over(keys))


def _sample_arrivals(arrivals: pl.Series, sample_size: int, seed: int) -> pl.Series:
    """Return `sample_size` offsets whose gaps are a sample of the gaps between the sorted `arrivals`.

    Keeping every nth arrival would erase the bursts that are shorter than n. A sample of the gaps keeps them, and its
    strata of consecutive gaps keep the busy and the quiet periods.
    """
    if sample_size == 1:
        return pl.Series([0.0])
    stratum = pl.int_range(pl.len()) * (sample_size - 1) // pl.len() // math.isqrt(sample_size)
    gaps = arrivals.diff().drop_nulls().to_frame("amount").with_columns(stratum=stratum, weight=1.0)
    return pl.concat([pl.Series("amount", [0.0]), draw_sample(gaps, sample_size - 1, seed)["amount"]]).cum_sum()


def _build_jobs(
    sampled: pl.DataFrame, time_factor: float, profiles: dict[int, dict[str, list[float]]]
) -> list[WorkloadJob]:
    """Scale each job's time limit with its duration, its memory and GPUs with its cores, and its I/O with both."""
    jobs = []
    for row in sampled.iter_rows(named=True):
        duration = max(row["duration"] * time_factor, _MIN_DURATION)
        duration_factor = duration / row["recorded_duration"]
        size_factor = row["cores"] / row["recorded_cores"]
        profile = {"memory": [row["memory"]] if row["memory"] else []}
        if row["cpu_time"] is not None:
            profile["cpu_share"] = [min(row["cpu_time"] / (row["recorded_cores"] * row["recorded_duration"]), 1)]
        profile |= profiles.get(row["entity"], {})
        factors = {"memory": size_factor, **dict.fromkeys(IO_KEYS, size_factor * duration_factor)}
        time_limit, requested_memory = row["requested_walltime"], row["requested_memory"]
        jobs.append(
            WorkloadJob(
                offset=row["arrival"] * time_factor,
                cores=row["cores"],
                duration=duration,
                gpus=max(round(row["gpus"] * size_factor), 1) if row["gpus"] else None,
                time_limit=max(time_limit * duration_factor, duration) if time_limit else None,
                requested_memory=math.ceil(requested_memory * size_factor) if requested_memory else None,
                **{key: [value * factors.get(key, 1) for value in values] for key, values in profile.items()},
            )
        )
    return jobs


def _report_sample(workload: Workload, recorded: pl.DataFrame, shares: pl.DataFrame, time_factor: float) -> None:
    jobs = workload.jobs
    core_hours = sum(job.cores * job.duration for job in jobs) / 3600
    end = max(job.offset + job.duration for job in jobs)
    machine = f" for {format_count(workload.capacity, 'core')}" if workload.capacity else ""
    log_note(
        f"sampled {len(jobs):,} of {format_count(recorded.height, 'job')}{machine}: {format_number(core_hours)} core "
        f"hours, which arrive within {format_duration(jobs[-1].offset)} and end after {format_duration(end)} or later"
    )
    if recorded["weight"].n_unique() > 1:
        log_note("jobs that shrink below one core are merged into fewer jobs, so small classes have a lower job share")
    if time_factor != 1:
        log_note(f"times are scaled by {format_number(time_factor)}; the durations below are before that scaling")
    difference = (pl.col("hour_share") - pl.col("sampled_hour_share")).abs().max()
    points = 100 * shares.filter(grouping="size").select(difference).item()
    log_note(f"each size class's share of the hours is within {points:.1f} points of the recorded one")
    if short_count := sum(job.duration < _SHORT_DURATION for job in jobs):
        log_note(f"{format_count(short_count, 'job')} of under {_SHORT_DURATION}s will mostly measure overhead")
