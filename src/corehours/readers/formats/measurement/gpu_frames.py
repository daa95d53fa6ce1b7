"""Parse the GPU lines of measurement files, and total them without counting a GPU twice that ranks share."""

import polars as pl

from corehours.measurement.gpu_recorder import FRAME_COLUMNS, FRAME_TAG
from corehours.model.expressions import divide_or_null, sum_or_null

_NUMBER = r"[0-9]{1,18}(?:\.[0-9]+)?(?:e-[0-9]+)?"
_FIGURES = rf"(?:,(?:{_NUMBER}|null)){{{len(FRAME_COLUMNS) - 3}}}"
_FRAME_PATTERN = rf'^\["{FRAME_TAG}","[-0-9A-Za-z/]{{1,100}}",{_NUMBER},{_NUMBER}{_FIGURES}\]$'
_START, _END, _SHARE = pl.col("start"), pl.col("end"), pl.col("share")
_DURATION = _END - _START
# Each metric's value for one GPU.
METRICS = {
    "gpu_load": pl.col("load"),
    "gpu_sm_activity": pl.col("sm_activity"),
    "gpu_memory": pl.col("used_memory"),
    "gpu_power": pl.col("energy") / _DURATION,
    "gpu_energy": pl.col("energy"),
}


def parse_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """Return `file_index`, `line`, FRAME_COLUMNS and `is_valid` for `lines`, whose `text` has no spaces."""
    text = pl.col("text")
    cells = text.str.strip_chars("[]").str.replace_all('"', "", literal=True).str.split_exact(",", len(FRAME_COLUMNS))
    cells = pl.when(text.str.contains(_FRAME_PATTERN)).then(cells.struct.rename_fields(["tag", *FRAME_COLUMNS]))
    previous_end = _END.cum_max().forward_fill().shift().over("file_index", "uuid").fill_null(0)
    are_fractions = (pl.max_horizontal("load", "sm_activity") <= 1).fill_null(True)
    return (
        lines.select("file_index", "line", cells.struct.unnest())
        .drop("tag")
        .cast(dict.fromkeys(FRAME_COLUMNS[1:], pl.Float64), strict=False)
        .with_columns(is_valid=((previous_end <= _START) & (_START < _END) & are_fractions).fill_null(False))
    )


def clip_to_ranks(frames: pl.DataFrame, process_frames: pl.DataFrame) -> pl.DataFrame:
    """Remove the part of `frames` after the end of their rank, which is that of its `process_frames`."""
    rank_ends = process_frames.group_by("file_index").agg(rank_end=pl.max("time"))
    end = pl.min_horizontal(_END, "rank_end")
    frames = frames.join(rank_ends, "file_index").filter(_START < end)
    return frames.with_columns(pl.col("energy") * (end - _START) / _DURATION, end=end)


def assign_shares(frames: pl.DataFrame, ranks: pl.DataFrame) -> pl.DataFrame:
    """Add each frame's `fingerprint`, its rank's `offset` in the job, and that rank's `share` of the GPU.

    NVML reports on a whole GPU, so it is divided equally among the ranks that sampled it at the time.
    """
    start_time, offset = pl.col("start_time"), pl.col("offset")
    offsets = (start_time - start_time.min().over("fingerprint")).dt.total_microseconds() / 1e6
    frames = frames.join(ranks.select("file_index", "fingerprint", offset=offsets), "file_index")
    key = ["fingerprint", "uuid"]
    spans = frames.group_by(*key, "file_index").agg((_START + offset).min(), (_END + offset).max())
    changes = pl.concat([spans.select(*key, time=_START, step=1), spans.select(*key, time=_END, step=-1)])
    shares = changes.sort("time").select(*key, "time", share=1 / pl.col("step").cum_sum().over(key))
    frames = frames.with_columns(time=offset + _START + _DURATION / 2).sort("time")
    return frames.join_asof(shares, on="time", by=key, check_sortedness=False).drop("time")


def sum_by_rank(frames: pl.DataFrame) -> pl.DataFrame:
    """Return `file_index`, `start`, `time` (the end) and METRICS of each frame, summed over the rank's GPUs."""
    totals = (sum_or_null(value * _SHARE).round(6).alias(name) for name, value in METRICS.items())
    return frames.group_by("file_index", time=_END).agg(_START.min(), *totals).sort("file_index", "time")


def sum_by_job(frames: pl.DataFrame) -> pl.DataFrame:
    """Return the `fingerprint` and the GPU columns of each job that has `frames`."""
    load, used_memory = pl.col("load"), pl.col("used_memory")
    # A GPU was idle, as far as the command is concerned, before its first frame.
    idle_time = (_START + pl.col("offset")).min()
    measured_time = (_DURATION * _SHARE).filter(load.is_not_null()).sum()
    gpus = frames.group_by("fingerprint", "uuid").agg(
        used_memory.max(),
        pl.max("total_memory"),
        load=divide_or_null(sum_or_null(load * _DURATION * _SHARE), idle_time + measured_time),
        energy=sum_or_null(pl.col("energy") * _SHARE),
    )

    def require_all(name: str, total: pl.Expr) -> pl.Expr:
        return pl.when(pl.col(name).null_count() == 0).then(total)

    return gpus.group_by("fingerprint").agg(
        gpus=pl.len(),
        gpu_efficiency=require_all("load", load.mean().clip(upper_bound=1).round(6)),
        unused_gpus=require_all("load", (load == 0).sum()),
        max_used_gpu_memory=require_all("used_memory", used_memory.max()),
        gpu_memory=require_all("used_memory", pl.col("total_memory").max_by(used_memory)),
        measure_gpu_energy=require_all("energy", pl.sum("energy").round(3)),
    )
