"""Build Kronos results and run directories from a few numbers."""

import json

from support.samples import format_timestamp

TWO_RANKS = (
    {"durations": [1, 1, 1, 1], "flops": [0, 111, 0, 111]},
    {"durations": [1, 1, 1, 6], "flops": [222, 0, 0, 222]},
)


def build_results(end_seconds, *rank_series, **extra_fields):
    """Return the results document of a job that ends `end_seconds` after ORIGIN, with two ranks per host."""
    return {
        "tag": "KRONOS-KRESULTS-MAGIC",
        "version": 1,
        "created": f"{format_timestamp(end_seconds)}+00:00",
        "ranks": [
            {"rank": rank, "host": f"cn{rank // 2}", "stats": _compute_stats(series), "time_series": series}
            for rank, series in enumerate(rank_series)
        ],
        **extra_fields,
    }


def _compute_stats(series):
    flops = series.get("flops", ())
    busy_seconds = sum(seconds for count, seconds in zip(flops, series["durations"], strict=False) if count)
    return {"cpu": {"count": sum(flops), "elapsed": busy_seconds}}


def write_run_directory(directory, *jobs):
    """Write a run to `directory` and return it. Each job is a label and a results document, or None for no results."""
    for index, (label, document) in enumerate(jobs):
        job_directory = directory / f"job-{index}"
        job_directory.mkdir(parents=True)
        job_input = {"metadata": {"job_name": f"app{index}", "workload_name": label}}
        (job_directory / "input.json").write_text(json.dumps(job_input))
        if document:
            (job_directory / "statistics.kresults").write_text(json.dumps(document))
    return directory


def write_two_job_run(directory):
    """Write a run of two overlapping jobs, from 0 to 9 s and from 2 to 11 s."""
    return write_run_directory(
        directory, ("model/parallel", build_results(9, *TWO_RANKS)), ("post/parallel", build_results(11, *TWO_RANKS))
    )
