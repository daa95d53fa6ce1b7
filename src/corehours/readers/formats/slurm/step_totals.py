"""Assign steps to their jobs, and add their CPU time, peak memory and GPU utilization to the job rows."""

from typing import Literal

import polars as pl

from corehours.model.jobs.attempts import extend_truncated_attempts, mark_duplicates
from corehours.readers.formats.slurm import values
from corehours.readers.formats.slurm.steps import MEMORY_TOLERANCE

# In these states, Slurm may not have collected the CPU time of all processes.
_INTERRUPTED_STATES = [
    "cancelled",
    "timeout",
    "out_of_memory",
    "node_fail",
    "preempted",
    "requeued",
    "running",
    "unknown",
]
_SCRIPT_MEMORY_ALLOWANCE = 64 << 20  # bytes that the batch script may add to the largest step, beyond the tolerance
_MEMORY_BASES = pl.Series(["virtual", "task", "step", "job"])
_ATTEMPT, _STARTED, _MEMORY = pl.col("attempt"), pl.col("started"), pl.col("memory")


def add_step_usage(jobs: pl.DataFrame, steps: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the valid `jobs` with the usage of their `steps`, and the steps whose job is not in `jobs`."""
    job_hashes = jobs["job_id"].hash()
    has_repeated_id = mark_duplicates(job_hashes) & ~jobs["cut_id"] & jobs["is_valid"]
    jobs = extend_truncated_attempts(jobs, has_repeated_id)
    attempts = _assign_attempt_numbers(jobs, has_repeated_id)
    is_repeated_attempt = mark_duplicates(attempts)

    job_rows = _find_job_rows(steps, jobs["position"], job_hashes)
    orphan_steps = steps.filter(job_rows.is_null())
    steps = steps.drop("position", "job_hash").with_columns(job_row=job_rows, attempt=attempts.gather(job_rows))
    steps = steps.drop_nulls("job_row")
    # sacct sums only the steps within the queried dates, so each record of a repeated attempt may have just a part.
    needs_step_time = is_repeated_attempt | jobs["used_cpu_time"].is_null()
    needs_step_time.scatter(steps["job_row"].filter(steps["is_missing_from_job_cpu_time"]).unique().sort(), True)
    steps = _parse_cpu_times(steps, needs_step_time)
    if is_repeated_attempt.any():
        steps = _deduplicate_steps(steps, attempts.filter(is_repeated_attempt))
    # A site that cannot measure its GPUs records a utilization of 0 for all of them.
    site_measures_gpus = bool(steps["uses_gpu_memory"].any() or (steps["gpu_utilization"] > 0).any())
    totals = attempts.to_frame("attempt").join(_aggregate_steps(steps), "attempt", "left", maintain_order="left")
    del steps

    # Without ConstrainDevices, which no record shows, the load of an AMD GPU is divided by all the GPUs of its node.
    may_be_divided = pl.col("has_amd_gpus") & (pl.col("gpu_utilization") > 0)
    has_gpu_utilization = site_measures_gpus & ~(pl.col("has_shared_gpus") | may_be_divided).fill_null(False)
    usage = jobs.hstack(totals).select(
        **_derive_cpu_columns(needs_step_time),
        **_derive_memory_columns(),
        peak_gpus=pl.when(has_gpu_utilization).then(pl.col("gpu_utilization").cast(pl.Float64) / 100),
    )
    is_valid = jobs["is_valid"]
    jobs = jobs.drop("is_valid", "has_shared_gpus", "has_amd_gpus", "^job_record_.*$").with_columns(usage)
    return jobs if is_valid.all() else jobs.filter(is_valid), orphan_steps


def _derive_cpu_columns(needs_step_time: pl.Series) -> dict[str, pl.Expr]:
    job_time, step_time = pl.col("used_cpu_time"), pl.col("step_cpu_time")
    step_time = pl.when(_STARTED & (step_time > 0)).then(step_time.round(6))
    is_incomplete = (
        pl.col("state").is_in(_INTERRUPTED_STATES)
        | pl.col("signal").is_not_null()
        | pl.col("lacks_cpu_time").fill_null(False)
    )
    return {
        "used_cpu_time": pl.max_horizontal(job_time, pl.when(needs_step_time).then(step_time)),
        "cpu_time_complete": ~is_incomplete,
    }


def _derive_memory_columns() -> dict[str, pl.Expr]:
    """Return the peak memory of the largest step, or else of the job's own record, and what that peak covers."""
    peak_memory = pl.when(_STARTED).then(_MEMORY.fill_null(pl.col("job_record_memory")))
    is_virtual, covers_all_tasks = (
        pl.when(_MEMORY.is_null()).then(f"job_record_{name}").otherwise(name)
        for name in ("is_virtual", "covers_all_tasks")
    )
    covers_one_task = ~covers_all_tasks & (pl.col("cores") != 1).fill_null(True)
    nodes = pl.col("nodes")
    covers_one_step = (
        pl.col("has_other_memory")
        | (nodes > pl.col("step_nodes").fill_null(1))
        | (pl.col("is_imbalanced") & (nodes > 1))
    )
    basis_index = pl.when(is_virtual).then(0).when(covers_one_task).then(1).when(covers_one_step).then(2).otherwise(3)
    return {
        "max_used_memory": peak_memory,
        "memory_basis": pl.lit(_MEMORY_BASES).gather(pl.when(peak_memory.is_not_null()).then(basis_index)),
    }


def _assign_attempt_numbers(jobs: pl.DataFrame, has_repeated_id: pl.Series) -> pl.Series:
    """Return for each row the index of its attempt's first row. A row without a start time is a separate attempt."""
    attempts = pl.int_range(jobs.height, dtype=pl.UInt32, eager=True)
    row_indices = (has_repeated_id & jobs["start_time"].is_not_null()).arg_true()
    if row_indices.is_empty():
        return attempts
    attempt_key = ["job_id", "cluster", "submit_time", "start_time"]
    first_rows = jobs[attempt_key][row_indices].with_columns(row=row_indices).select(pl.min("row").over(attempt_key))
    return attempts.scatter(row_indices, first_rows.to_series())


def _find_job_rows(steps: pl.DataFrame, job_positions: pl.Series, job_hashes: pl.Series) -> pl.Series:
    """Return the row index of each step's job: the nearest job with its id above it, or else below it."""
    preceding_job_counts = job_positions.search_sorted(steps["position"], side="right").cast(pl.Int64)
    rows_above = (preceding_job_counts - 1).cast(pl.UInt32, strict=False)
    is_displaced = steps["job_hash"].is_not_null() & steps["job_hash"].ne_missing(job_hashes.gather(rows_above))
    displaced_indices = is_displaced.arg_true()
    if displaced_indices.is_empty():
        return rows_above
    jobs = pl.DataFrame({"position": job_positions, "job_hash": job_hashes}).with_row_index("job_row")
    displaced_steps = steps.select("position", "job_hash")[displaced_indices]

    def find_nearest(direction: Literal["backward", "forward"]) -> pl.Series:
        return displaced_steps.join_asof(
            jobs, on="position", by="job_hash", strategy=direction, check_sortedness=False
        )["job_row"]

    return rows_above.scatter(displaced_indices, find_nearest("backward").fill_null(find_nearest("forward")))


def _parse_cpu_times(steps: pl.DataFrame, job_needs_step_time: pl.Series) -> pl.DataFrame:
    """Parse `cpu_time` for the steps of the jobs in `job_needs_step_time`, and set it to null for the others."""
    is_needed = job_needs_step_time.gather(steps["job_row"])
    seconds = pl.repeat(None, steps.height, dtype=pl.Float64, eager=True)
    seconds.scatter(is_needed.arg_true(), values.parse_duration(steps["cpu_time"].filter(is_needed)))
    return steps.with_columns(cpu_time=seconds)


def _deduplicate_steps(steps: pl.DataFrame, repeated_attempts: pl.Series) -> pl.DataFrame:
    """Keep the most advanced record of each step of `repeated_attempts`."""
    may_be_duplicate = steps["attempt"].is_in(repeated_attempts.implode())
    # Two steps under one job record are distinct, even if a spreadsheet has turned `12.10` into `12.1`.
    occurrence = pl.int_range(pl.len()).over("job_row", "step_hash")
    candidates = steps.filter(may_be_duplicate).with_columns(occurrence=occurrence)
    ranked = candidates.sort("cpu_time", "memory", pl.col("was_killed").not_(), descending=True, nulls_last=True)
    distinct_steps = ranked.unique(["attempt", "step_hash", "occurrence"], keep="first").drop("occurrence")
    return pl.concat([steps.filter(~may_be_duplicate), distinct_steps])


def _aggregate_steps(steps: pl.DataFrame) -> pl.DataFrame:
    """Return for each attempt the memory columns of its largest step, and the totals of all its steps."""
    is_script, is_virtual, gpu_utilization = pl.col("is_script"), pl.col("is_virtual"), pl.col("gpu_utilization")
    resident_memory = pl.when(~is_virtual).then(_MEMORY)
    totals = (
        steps.lazy()
        .select(
            "attempt",
            "gpu_utilization",
            "was_killed",
            "cpu_time",
            "step_number",
            # A virtual peak counts only if no step has a resident one.
            memory_rank=pl.when(is_virtual).then(_MEMORY - 2**62).otherwise(_MEMORY),
            script_memory=pl.when(is_script).then(resident_memory),
            srun_memory=pl.when(~is_script).then(resident_memory),
        )
        .with_row_index("largest_step_row")
        .group_by("attempt")
        .agg(
            pl.col("largest_step_row").max_by("memory_rank"),
            pl.max("srun_memory", "gpu_utilization", "was_killed"),
            pl.sum("script_memory"),
            step_cpu_time=pl.sum("cpu_time"),
            total_gpu_utilization=gpu_utilization.sum(),
            last_step_number=pl.max("step_number"),
            numbered_step_count=pl.col("step_number").count(),
        )
        .collect()
    )
    memory_columns = ["memory", "covers_all_tasks", "is_virtual", "is_imbalanced", "step_nodes"]
    largest_steps = steps.select(memory_columns)[totals["largest_step_row"]]
    has_concurrent_steps = _ATTEMPT.is_in(_find_attempts_with_concurrent_steps(steps).implode())
    combined_memory = pl.col("script_memory") + pl.col("srun_memory").fill_null(0)
    has_large_script = combined_memory > _MEMORY * MEMORY_TOLERANCE + _SCRIPT_MEMORY_ALLOWANCE
    # Steps are numbered from 0, but a spreadsheet may have removed the number of step 0.
    has_missing_steps = (pl.col("last_step_number") > pl.col("numbered_step_count")).fill_null(False)
    needs_gpu_sum = has_concurrent_steps & gpu_utilization.is_not_null()
    return totals.hstack(largest_steps).select(
        "attempt",
        *memory_columns,
        "step_cpu_time",
        gpu_utilization=pl.when(needs_gpu_sum).then("total_gpu_utilization").otherwise(gpu_utilization),
        has_other_memory=has_concurrent_steps | has_large_script | has_missing_steps,
        lacks_cpu_time=pl.col("was_killed") | has_missing_steps,
    )


def _find_attempts_with_concurrent_steps(steps: pl.DataFrame) -> pl.Series:
    """Return the attempts with srun steps that overlap in time, or that lack the times to rule that out."""
    srun_steps = steps.lazy().filter(~pl.col("is_script")).select("attempt", "start", "end")
    has_previous_step = _ATTEMPT == _ATTEMPT.shift()
    overlaps_previous_step = (pl.col("start") < pl.col("end").shift()).fill_null(True)
    concurrent_steps = srun_steps.sort("attempt", "start", "end").filter(has_previous_step & overlaps_previous_step)
    return concurrent_steps.select("attempt").collect().to_series()
