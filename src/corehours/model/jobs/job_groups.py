"""Group jobs as their owners think of them: by workflow step, array or name stem, and by request size."""

import polars as pl

# The job columns that `add_job_groups` reads.
GROUP_INPUT_COLUMNS = (
    "user", "cluster", "name", "workflow_step", "array_id", "cores", "requested_cores", "gpus", "requested_walltime",
)  # fmt: skip
# A scheduler may allocate more cores than were requested, or fewer if the request is a range.
REQUESTED_CORES = pl.min_horizontal("cores", "requested_cores")

_UUID_PATTERN = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# Nextflow names a job `nf-PROCESS_(tag)`. A scheduler may truncate the tag.
_NEXTFLOW_PATTERN = r"^nf-(\w+?)(?:_?\(.*)?$"
_HASH_PATTERN = r"(^|[^0-9A-Za-z])[0-9a-f]{7,}([^0-9A-Za-z]|$)"
_NUMBER_PATTERN = r"[0-9*]+(?:(?:[-_.:,T]|[eE][-+]?)[0-9*]+)*"
_STAGE_PREFIX_PATTERN = r"(?i:stage|step|phase)[-_]?"


def add_job_groups(jobs: pl.LazyFrame) -> pl.LazyFrame:
    """Add the key `job_group`, and `group_name`: the workflow step or the name stem. `jobs` needs GROUP_INPUT_COLUMNS.

    `is_step` tells which of the two it is. `group_array_id` is null for a workflow step, which may span arrays.
    `is_named` is false if neither a name nor an array shows that the jobs of the group do the same work. Such jobs
    are grouped by their time limit too.
    """
    name_parts = pl.col("name").map_batches(_parse_names, pl.Struct({"process": pl.String, "stem": pl.String}))
    # Nextflow's trace file has `WORKFLOW:PROCESS` where the job name has `WORKFLOW_PROCESS`.
    step = pl.coalesce(pl.col("workflow_step").str.replace_all(":", "_", literal=True), "process")
    array_id = pl.when(step.is_null()).then("array_id")
    is_named = pl.coalesce("group_name", "group_array_id").is_not_null()
    key_parts = (
        pl.col("user"),
        pl.col("cluster"),
        pl.col("group_array_id"),
        pl.when(pl.col("group_array_id").is_null()).then("group_name"),
        REQUESTED_CORES,
        pl.col("gpus").fill_null(0),
        pl.when(~is_named).then("requested_walltime"),
    )
    # Hashing each text first is several times as fast as hashing a struct of texts.
    key = pl.struct(part.hash().alias(str(index)) for index, part in enumerate(key_parts))
    return (
        jobs.with_columns(name_parts.struct.unnest())
        .with_columns(group_name=pl.coalesce(step, "stem"), group_array_id=array_id, is_step=step.is_not_null())
        .with_columns(job_group=key.hash(), is_named=is_named)
        .drop("process", "stem")
    )


def store_job_groups(jobs: pl.LazyFrame) -> pl.LazyFrame:
    """Rewrite `workflow_step` and `name`, so that the job groups stay the same if both are replaced by pseudonyms."""
    group_name = pl.col("group_name")
    return (
        add_job_groups(jobs)
        .with_columns(
            workflow_step=pl.when(pl.col("group_array_id").is_null()).then(group_name),
            name=pl.when(group_name.is_not_null()).then("name"),
        )
        .select(jobs.collect_schema().names())
    )


def _parse_names(names: pl.Series) -> pl.Series:
    """Return the Nextflow `process` and the `stem` of each job name. A UUID alone has neither."""
    name = pl.col("name")
    stem = (
        name.str.replace_all(_UUID_PATTERN, "*")
        .str.replace_all(_HASH_PATTERN, "${1}*${2}")
        .str.replace_all(_NUMBER_PATTERN, "*")
    )
    # `stage1` and `stage2` do different work, so that digit is restored.
    stage = name.str.extract(f"({_STAGE_PREFIX_PATTERN}[0-9])(?:[^0-9]|$)")
    staged_stem = stem.str.replace(rf"{_STAGE_PREFIX_PATTERN}\*", stage.fill_null("") + "*")
    parts = pl.struct(
        process=name.str.extract(_NEXTFLOW_PATTERN),
        stem=pl.when(stage.is_not_null()).then(staged_stem).when(~name.str.contains(f"^{_UUID_PATTERN}$")).then(stem),
    )
    rows = names.to_frame("name").with_columns(key=name.hash())
    distinct_names = rows[rows["key"].arg_unique()].select("key", parts=parts)
    return rows.select("key").join(distinct_names, "key", "left", maintain_order="left")["parts"]
