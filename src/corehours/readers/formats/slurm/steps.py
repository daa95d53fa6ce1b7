"""Parse step records, which hold a job's measurements of memory, CPU time and GPU utilization."""

import polars as pl

from corehours.readers.blocks import copy_strings
from corehours.readers.formats.slurm import values
from corehours.readers.formats.slurm.fields import STEP_ONLY_FIELDS
from corehours.readers.rows import Rows

# fmt: off
INPUT_COLUMNS = (
    "position", "job_id", "cut_id", "step", "jobname", "state", "start", "end", "totalcpu", "nnodes", "allocnodes",
    "ntasks", "maxrss", "averss", "maxvmsize", "tresusageintot", "tresusageinave",
)
# fmt: on
# The factor by which the true peak memory may exceed a recorded one that still counts as the job's peak.
MEMORY_TOLERANCE = 1.15

_JOB_RECORD_MEMORY_SCHEMA = {
    "job_record_memory": pl.Int64,
    "job_record_is_virtual": pl.Boolean,
    "job_record_covers_all_tasks": pl.Boolean,
}


def parse_steps(rows: Rows) -> pl.DataFrame:
    """Return a compact row for each step, because a log has millions of them."""
    step_name = pl.col("step").fill_null(rows.text("jobname"))
    node_counts = rows.parse_field(values.parse_quantity, "nnodes", "allocnodes", low_cardinality=True)
    tres_cpu_time = _extract_tres_cpu_time(rows)
    steps = rows.fields.select(
        "position",
        # Null for a truncated id: such a step belongs to the job above it, whatever that job's id.
        job_hash=pl.when(~pl.col("cut_id")).then(pl.col("job_id").hash()),
        step_hash=step_name.hash(),
        step_number=pl.col("step").cast(pl.Int32, strict=False),
        # The batch, extern and interactive steps, whose names may be truncated. srun starts all others.
        is_script=step_name.str.head(2).is_in(["ba", "ex", "in"]).fill_null(False),
        was_killed=~rows.text("state").is_in(["COMPLETED", "FAILED"]) & step_name.ne_missing("extern"),
        # Parsed later, because it is needed only for the few jobs whose own record lacks it.
        cpu_time=pl.coalesce(tres_cpu_time, rows.text("totalcpu")),
        is_missing_from_job_cpu_time=tres_cpu_time.is_not_null(),
        step_nodes=pl.lit(node_counts).cast(pl.Int32, strict=False),
        start=pl.lit(None, pl.UInt32),
        end=pl.lit(None, pl.UInt32),
    )
    # The times serve to detect concurrent steps, which only srun can start.
    is_srun_step = ~steps["is_script"]
    if is_srun_step.any() and "start" in rows and "end" in rows:
        srun_rows = rows.filter_rows(is_srun_step, ["position", "start", "end"])
        for name in ("start", "end"):
            epochs = srun_rows.parse_timestamps(name)[0].dt.epoch("s").cast(pl.UInt32, strict=False)
            steps = steps.with_columns(steps[name].scatter(is_srun_step.arg_true(), epochs))
    return copy_strings(steps).hstack(_parse_measurements(rows))


def _extract_tres_cpu_time(rows: Rows) -> pl.Expr:
    """Extract a non-zero `cpu` from TRESUsageInTot where TotalCPU is 0, as for srun steps in Slurm 25.05.0 to .6."""
    has_total_cpu = rows.text("totalcpu").str.contains("[1-9]").fill_null(False)
    usage = pl.when(~has_total_cpu).then(rows.text("tresusageintot"))
    return usage.str.extract("(?:^|,)cpu=([-0:.]*[1-9][-0-9:.]*)")


def parse_job_record_memory(rows: Rows) -> pl.DataFrame:
    """Return the peak memory that old versions, and some export scripts, put in the job's own record."""
    if all(rows.is_blank(name) for name in STEP_ONLY_FIELDS):
        return pl.DataFrame(schema=_JOB_RECORD_MEMORY_SCHEMA).clear(rows.fields.height)
    measurements = _parse_measurements(rows)
    return measurements.select(pl.col("memory", "is_virtual", "covers_all_tasks").name.prefix("job_record_"))


def _parse_measurements(rows: Rows) -> pl.DataFrame:
    """Return each row's peak `memory` and its qualifiers, and its GPU utilization in percent of one GPU."""
    parsed = {
        "max_rss": rows.parse_field(values.parse_quantity, "maxrss"),
        "mean_rss": rows.parse_field(values.parse_quantity, "averss"),
        "max_virtual": rows.parse_field(values.parse_quantity, "maxvmsize") if rows.is_blank("maxrss") else None,
        "task_count": rows.parse_field(values.parse_quantity, "ntasks", low_cardinality=True),
    }
    for prefix, field_name in {"total": "tresusageintot", "mean": "tresusageinave"}.items():
        if (usage := rows.parse_field(values.parse_tres_usage, field_name)) is not None:
            parsed |= {f"{prefix}_{column.name}": column for column in usage.struct.unnest()}
    columns = {name: column for name, column in parsed.items() if column is not None}

    def get_column(name: str) -> pl.Expr:
        return pl.col(name) if name in columns else pl.lit(None, pl.Int64)

    max_rss, mean_rss, total_rss, max_virtual, task_count = (
        get_column(name).replace(0, None) for name in ("max_rss", "mean_rss", "total_mem", "max_virtual", "task_count")
    )
    # MaxRSS is the peak of the largest task alone.
    all_tasks_rss = pl.coalesce(total_rss, mean_rss * task_count, max_rss * task_count)
    resident = pl.max_horizontal(all_tasks_rss, max_rss)
    gpu_utilization = pl.coalesce(get_column("total_gpuutil"), get_column("mean_gpuutil") * task_count)
    return (
        rows.fields.select("position")
        .with_columns(**columns)
        .with_columns(
            memory=resident.fill_null(max_virtual),
            covers_all_tasks=all_tasks_rss.is_not_null(),
            is_virtual=resident.is_null(),
            is_imbalanced=(max_rss * task_count > resident * MEMORY_TOLERANCE).fill_null(False),
            gpu_utilization=gpu_utilization.cast(pl.Float32),
            uses_gpu_memory=pl.coalesce(get_column("total_gpumem"), get_column("mean_gpumem")) > 0,
        )
        .select("memory", "covers_all_tasks", "is_virtual", "is_imbalanced", "gpu_utilization", "uses_gpu_memory")
    )
