"""Decide which recorded GPU peaks are measurements. Their faults all make a peak too low, and so look like waste."""

from collections.abc import Callable

import polars as pl

from corehours.model.scheduler_facts import load_scheduler_facts

INPUT_COLUMNS = ("cluster", "queue", "gpus", "nodes", "start_time", "peak_gpus")

_SCOPE = ("cluster", "queue")  # whose jobs are taken to have the same scheduler version, plug-in and GPU model
# A peak is the load of a single sample, so some of this many jobs would reach a level that can be recorded at all.
_MIN_SAMPLE_SIZE = 20

_PEAK, _NODES = pl.col("peak_gpus"), pl.col("nodes").fill_null(1)
HAS_SEVERAL_GPUS_PER_NODE = (pl.col("gpus") > _NODES).fill_null(False)
_PROVES_SUM = _PEAK > _NODES
# A load that is divided by all GPUs of a node with several cannot exceed a half.
_PROVES_FULL_SCALE = _PEAK > _NODES / 2
_IS_LOADED = _PEAK > 0  # Where a scheduler cannot measure a GPU, it records 0.
# Among the statistics of jobs.
EVIDENCE_COUNTS = {
    "loaded_peak_count": _IS_LOADED.sum(),
    "full_scale_peak_count": _PROVES_FULL_SCALE.sum(),
    "summed_peak_count": _PROVES_SUM.sum(),
    "multi_gpu_peak_count": (_IS_LOADED & HAS_SEVERAL_GPUS_PER_NODE).sum(),
}


def mask_unreliable_peaks(jobs: pl.DataFrame, get_statistics: Callable[..., pl.DataFrame]) -> pl.DataFrame:
    """Set to null the `peak_gpus` of `jobs` that the statistics of all jobs, selected or not, show to be unreliable.

    `jobs` need INPUT_COLUMNS. A text export names neither the version nor the plug-in, so the peaks are the evidence.
    """
    if jobs["peak_gpus"].count() == 0:
        return jobs
    loaded, full_scale, summed, multi_gpu = map(pl.sum, EVIDENCE_COUNTS)
    scopes = (
        get_statistics(*EVIDENCE_COUNTS)
        .filter(pl.col("loaded_peak_count") > 0)
        .group_by(_SCOPE)
        .agg(
            has_full_scale=(full_scale > 0) | (loaded < _MIN_SAMPLE_SIZE),
            is_summed=(summed > 0) | (multi_gpu < _MIN_SAMPLE_SIZE),
        )
    )
    first_summed_time = max(
        filter(None, (facts.first_summed_gpu_peak_time for facts in load_scheduler_facts().values()))
    )
    is_too_old = (pl.col("start_time") < first_summed_time).fill_null(False)
    covers_all_gpus = ~HAS_SEVERAL_GPUS_PER_NODE | _PROVES_SUM | (pl.col("is_summed") & ~is_too_old)
    indices = jobs["peak_gpus"].is_not_null().arg_true()
    peaks = (
        jobs.select(INPUT_COLUMNS)[indices]
        .join(scopes, _SCOPE, "left", nulls_equal=True, maintain_order="left")
        .select(pl.when(pl.col("has_full_scale") & covers_all_gpus).then(_PEAK))
        .to_series()
    )
    return jobs.with_columns(jobs["peak_gpus"].clone().scatter(indices, peaks))
