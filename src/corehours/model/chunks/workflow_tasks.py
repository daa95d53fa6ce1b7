"""Combine the tasks of Nextflow and Snakemake with the scheduler's jobs, so that no hour is counted twice.

The two are recorded and stored apart, and combined by each load. So the order of the sources has no effect.
"""

from datetime import timedelta

import polars as pl

from corehours.errors import format_count, log_note
from corehours.model.chunks.source import ROW_INDEX, JobSource, get_partition_rows
from corehours.model.jobs.lookup import JobFilter, TimeRange

_MAX_CLOCK_SKEW = timedelta(minutes=5)  # between the engine, which polls, and the scheduler
_MAX_ZONE_OFFSET = timedelta(hours=27)  # a trace file has local times without an offset
_MAX_OVERHEAD_SECONDS = 300  # of a job, beyond the commands that the engine timed
_ROUNDING_SECONDS = 2
_TIME_COLUMNS = ("submit_time", "start_time", "end_time")
_MATCH_COLUMNS = ("cluster", "name", "state", "duration", "cores", "workflow_step", *_TIME_COLUMNS)
_DURATION = pl.duration(seconds=pl.col("duration"))
_START = pl.coalesce("start_time", pl.col("end_time") - _DURATION, "submit_time")
_END = pl.coalesce("end_time", pl.when(pl.col("state") != "running").then(_START + _DURATION))
_IS_SAME_CLUSTER = (pl.col("cluster") == pl.col("job_cluster")).fill_null(True)


def add_workflow_tasks(jobs: JobSource, tasks: pl.DataFrame) -> tuple[JobSource, pl.DataFrame]:
    """Return the combined jobs, and `tasks` with `job_row`, the ROW_INDEX of the job that each is joined to.

    The combined jobs are `jobs` in their order, completed from their tasks, and then the tasks that count separately.
    """
    tasks = tasks.with_row_index("task_row")
    links = pl.concat([_link_by_id(jobs, tasks), _link_by_rule(jobs, tasks)])
    tasks = tasks.join(links, "task_row", "left", maintain_order="left").drop("task_row")
    unlinked_tasks = tasks.filter(pl.col("job_row").is_null())
    new_tasks = unlinked_tasks.filter(~pl.col("is_cached"))
    other_jobs = jobs.remove_rows(jobs.create_row_mask().scatter(links["job_row"].unique().sort(), True))
    separate_tasks = _remove_contained_tasks(new_tasks, other_jobs)
    if linked_count := links["job_row"].n_unique():
        log_note(f"workflow tasks were joined to {format_count(linked_count, 'job')} of the scheduler")
    if cached_count := unlinked_tasks.height - new_tasks.height:
        log_note(f"not counted: {format_count(cached_count, 'cached task')}, which ran in an earlier run")
    if contained_count := new_tasks.height - separate_tasks.height:
        log_note(
            f"not counted: {format_count(contained_count, 'workflow task')}, which cannot be joined to a job, but may "
            "have run within one; see the table workflow_tasks, or load the workflow's files alone"
        )
    if not links.is_empty():
        jobs = _complete_linked_jobs(jobs, tasks.drop_nulls("job_row"))
    task_jobs = pl.concat(
        [jobs.scan_chunks([]).drop(ROW_INDEX).collect(), separate_tasks.drop("is_cached", "job_row")], how="diagonal"
    )
    return JobSource.concatenate([jobs, JobSource.from_frame(task_jobs)]), tasks


def _complete_linked_jobs(jobs: JobSource, linked_tasks: pl.DataFrame) -> JobSource:
    chunks = jobs.list_row_chunks(linked_tasks["job_row"])
    no_jobs = _add_task_values(jobs.scan_chunks([]), linked_tasks).collect().lazy()

    def scan_range(chunk_range: range, first_row: int) -> pl.LazyFrame:
        rows = jobs.scan_range(chunk_range, first_row)
        if any(chunk in chunk_range for chunk in chunks):
            return _add_task_values(rows, linked_tasks)
        return pl.concat([no_jobs, rows], how="diagonal")

    return jobs.replace_scan(scan_range, chunks)


def _join_candidate_jobs(
    jobs: JobSource, chunk_filter: JobFilter, job_key: pl.Expr, tasks: pl.DataFrame
) -> pl.DataFrame:
    """Join `tasks` on their `key` with the batch jobs. The columns of a job get the prefix `job_`."""
    is_candidate = pl.col("fingerprint").is_null() & job_key.is_in(tasks["key"].drop_nulls().implode())
    columns = (pl.col(ROW_INDEX).alias("job_row"), pl.col(_MATCH_COLUMNS).name.prefix("job_"), job_key.alias("key"))
    chunks = jobs.find_chunks(chunk_filter) if tasks.height else []
    candidates = jobs.collect_chunks(chunks, lambda rows: rows.filter(is_candidate).select(columns))
    return tasks.join(candidates, "key").filter(_IS_SAME_CLUSTER)


def _normalize_job_id(job_id: pl.Expr) -> pl.Expr:
    """Remove the name of a PBS server, and write the index of an array task as in `7_3`."""
    return job_id.str.replace(r"\.[A-Za-z].*", "").str.replace(r"[\[.]", "_").str.strip_suffix("]")


def _link_by_id(jobs: JobSource, tasks: pl.DataFrame) -> pl.DataFrame:
    """Return the `task_row` and `job_row` of each Nextflow task whose `native_id` is that of a job.

    Job ids are reused, and a local task has a process id instead, so the name or the times must agree too.
    """
    tasks = tasks.with_columns(key=_normalize_job_id(pl.col("batch_job"))).drop_nulls("key")
    pairs = _join_candidate_jobs(
        jobs, JobFilter(job_ids=tasks["key"].to_list()), _normalize_job_id(pl.col("job_id")), tasks
    )
    offset = pl.min_horizontal((pl.col(name) - pl.col(f"job_{name}")).abs() for name in _TIME_COLUMNS)
    # A scheduler may truncate the name, and replaces its special characters.
    expected_name, job_name = (
        name.str.replace_all(r"[\W_]", "") for name in ("nf" + pl.col("workflow_step"), pl.col("job_name"))
    )
    has_name = job_name.str.starts_with(expected_name) | (expected_name.str.starts_with(job_name) & (job_name > "nf"))
    overhead = pl.col("job_duration") - pl.col("duration")
    is_long_enough = (overhead >= -_MAX_OVERHEAD_SECONDS).fill_null(True)
    is_match = (
        pl.when(has_name.fill_null(True))
        .then((offset <= _MAX_ZONE_OFFSET).fill_null(is_long_enough))
        .otherwise((offset <= _MAX_CLOCK_SKEW).fill_null(overhead <= _MAX_OVERHEAD_SECONDS) & is_long_enough)
    )
    ranking = [~has_name, pl.col("state") != pl.col("job_state"), offset, -pl.col("job_row").cast(pl.Int64)]
    best_pairs = pairs.filter(is_match).sort(ranking, nulls_last=True).unique("task_row", keep="first")
    return best_pairs.select("task_row", "job_row")


def _link_by_rule(jobs: JobSource, tasks: pl.DataFrame) -> pl.DataFrame:
    """Return the `task_row` and `job_row` of each Snakemake task that exactly one job fits, and vice versa.

    The job must have the task's rule and wildcards, and have lasted about as long as all repeats of the task.
    """
    # JSON Lines lose the order of the wildcards, and a job's comment has `_` for a `/`.
    wildcards = pl.col("workflow_wildcards").str.extract_all(r"[^\W_]+").list.sort().list.join("_")
    key = pl.col("workflow_step") + " " + wildcards.fill_null("")
    tasks = tasks.filter(scheduler="snakemake").with_columns(key=key).drop_nulls("key")
    tasks = tasks.with_columns(file=pl.col("fingerprint").str.replace("#.*", ""))
    pairs = _join_candidate_jobs(
        jobs, JobFilter(required_column="workflow_step"), key, tasks.with_columns(pl.sum("duration").over("file"))
    )
    overhead = pl.col("job_duration") - pl.col("duration")
    pairs = pairs.filter(overhead.is_between(-_ROUNDING_SECONDS, _MAX_OVERHEAD_SECONDS), job_state="completed")
    is_unique = (pl.col("job_row").n_unique().over("file") == 1) & (pl.col("file").n_unique().over("job_row") == 1)
    return pairs.filter(is_unique).select("task_row", "job_row")


def _remove_contained_tasks(tasks: pl.DataFrame, jobs: JobSource) -> pl.DataFrame:
    """Remove the `tasks` that one of `jobs` may have run, as when an engine runs its tasks within one allocation.

    That is a job that overlaps the task in time or, if either has no times, one that lasted long enough.
    """
    if tasks.is_empty():
        return tasks
    clusters = jobs.get_statistics("started_count").filter(pl.col("started_count") > 0)["cluster"].unique()
    has_cluster = pl.col("cluster").is_in(clusters.implode()).fill_null(True) | clusters.has_nulls()
    margin = 2 * _MAX_CLOCK_SKEW
    bounds = tasks.select(first=pl.min_horizontal(_START, _END) - margin, last=pl.max_horizontal(_START, _END) + margin)
    chunks = jobs.find_chunks(JobFilter(time_range=TimeRange.from_bounds(*bounds)))
    for group in jobs.group_chunks(chunks, get_partition_rows()):
        tasks = tasks.remove(_may_be_contained(jobs.scan_chunks(group)) & has_cluster)
        if tasks.filter(has_cluster).is_empty():
            break
    return tasks


def _may_be_contained(jobs: pl.LazyFrame) -> pl.Expr:
    """Return whether a task fits into one of `jobs`."""
    start, end = _START, _END
    intervals = (
        jobs.filter(pl.col("started").ne_missing(False))
        .select("duration", start=start, end=end.dt.epoch("s").cast(pl.Float64).fill_null(float("inf")))
        .collect()
    )
    timed = intervals.drop_nulls("start").sort("start")

    def is_within_longest_duration(candidates: pl.DataFrame) -> pl.Expr:
        longest = candidates.select(pl.col("duration").fill_null(float("inf")).max()).item()
        return pl.col("duration").fill_null(0) - _ROUNDING_SECONDS <= pl.lit(longest, pl.Float64)

    # The latest end among the jobs that had started when the task ended.
    started_count = pl.lit(timed["start"]).search_sorted(end.fill_null(start) + _MAX_CLOCK_SKEW, "right")
    latest_end = pl.lit(pl.concat([pl.Series([float("-inf")]), timed["end"].cum_max()])).gather(started_count)
    overlaps = latest_end >= (start - _MAX_CLOCK_SKEW).dt.epoch("s")
    return (
        pl.when(start.is_null())
        .then(is_within_longest_duration(intervals))
        .otherwise(overlaps | is_within_longest_duration(intervals.filter(pl.col("start").is_null())))
    )


def _add_task_values(jobs: pl.LazyFrame, linked_tasks: pl.DataFrame) -> pl.LazyFrame:
    """Add the step, the measurements and any missing request of `linked_tasks` to the jobs at their `job_row`."""
    # A cached task is a copy of the original. The other tasks of one job are the repeats of a benchmark.
    is_cached = pl.col("is_cached")
    is_original = pl.when(pl.col("scheduler") == "nextflow").then(pl.col("job_row").is_first_distinct()).otherwise(True)
    fallback_columns = ["name", "cores", "queue", "requested_memory", "requested_walltime"]
    raw_columns = [name for name in linked_tasks.columns if name.startswith(("nextflow_", "snakemake_"))]
    cpu_time = pl.col("used_cpu_time")
    totals = (
        linked_tasks.sort(is_cached, pl.col("used_cpu_time").is_null(), "fingerprint")
        .filter(is_original)
        .group_by("job_row")
        .agg(
            pl.first("workflow_step", *fallback_columns, *raw_columns),
            pl.when(~cpu_time.has_nulls()).then(cpu_time.sum()),
            pl.all("cpu_time_complete"),
            pl.col("max_used_memory").filter(pl.col("memory_basis") == "job").max(),
        )
        .select("job_row", pl.exclude("job_row").name.prefix("task_"))
    )
    # Each measurement can only miss processes, so the larger is the better. An engine sees one node only.
    is_single_node = pl.col("nodes").fill_null(1) == 1
    uses_cpu_time = is_single_node & (pl.col("task_used_cpu_time") >= cpu_time.fill_null(0))
    resident_peak = pl.when(pl.col("memory_basis").ne_missing("virtual")).then("max_used_memory")
    uses_memory = is_single_node & (pl.col("task_max_used_memory") >= resident_peak.fill_null(0))
    is_complete = pl.col("task_cpu_time_complete") | (pl.col("cpu_time_complete") & (cpu_time > 0)).fill_null(False)
    return (
        jobs.join(totals.lazy(), how="left", left_on=ROW_INDEX, right_on="job_row", maintain_order="left")
        .with_columns(
            *(pl.coalesce(name, f"task_{name}") for name in fallback_columns),
            **{name: pl.col(f"task_{name}") for name in raw_columns},
            workflow_step=pl.coalesce("task_workflow_step", "workflow_step"),
            used_cpu_time=pl.when(uses_cpu_time).then("task_used_cpu_time").otherwise(cpu_time),
            cpu_time_complete=pl.when(uses_cpu_time).then(is_complete).otherwise("cpu_time_complete"),
            max_used_memory=pl.when(uses_memory).then("task_max_used_memory").otherwise("max_used_memory"),
            memory_basis=pl.when(uses_memory).then(pl.lit("job")).otherwise("memory_basis"),
        )
        .drop(totals.columns[1:])
    )
