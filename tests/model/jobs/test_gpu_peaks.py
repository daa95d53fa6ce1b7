"""Which of Slurm's GPU peaks are reliable."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

from corehours.model.chunks.source import JobSource
from corehours.model.jobs.gpu_peaks import mask_unreliable_peaks


def mask_peaks(*jobs, year=2026):
    """Return the reliable peaks of `jobs` on one node, each a (queue, GPU count, peak)."""
    rows = pl.DataFrame(jobs, {"queue": pl.String, "gpus": pl.Int64, "peak_gpus": pl.Float64}, orient="row")
    rows = rows.with_columns(cluster=pl.lit(None, pl.String), nodes=1, start_time=datetime(year, 1, 1, tzinfo=UTC))
    source = JobSource.from_frame(rows.with_columns(scheduler=pl.lit("slurm")))
    return mask_unreliable_peaks(rows, source.get_statistics)["peak_gpus"].to_list()


def test_zero_counts_only_in_a_queue_that_has_a_load():
    assert mask_peaks(("a", 1, 0.9), ("a", 1, 0), ("b", 1, 0)) == [0.9, 0, None]


def test_job_that_predates_the_fix_has_a_peak_only_for_one_gpu():
    assert mask_peaks(("a", 4, 0.9), ("a", 1, 0.2), ("a", 4, 3.5), year=2023) == [None, 0.2, 3.5]


def test_queue_that_never_exceeds_one_gpu_counts_only_the_last():
    jobs = [("a", 1, 0.3), *[("a", 4, 1.0)] * 20]
    assert mask_peaks(*jobs) == [0.3, *[None] * 20]
    assert mask_peaks(*jobs, ("a", 2, 1.2)) == [0.3, *[1.0] * 20, 1.2]


def test_queue_that_never_exceeds_half_a_gpu_divides_the_load():
    jobs = [("a", 1, 0.125)] * 20
    assert mask_peaks(*jobs) == [None] * 20
    assert mask_peaks(*jobs, ("a", 1, 0.6)) == [*[0.125] * 20, 0.6]


def test_mig_and_amd_loads_are_not_read(load_lines):
    loads = [("a100", 40), ("a100_3g.20gb", 40), ("mi250x", 12), ("amd_instinct_mi300a", 12), ("mi210", 0)]
    lines = [
        f"{number}|COMPLETED|gres/gpu:{model}=1|\n{number}.batch|COMPLETED||gres/gpuutil={load}"
        for number, (model, load) in enumerate(loads)
    ]
    jobs = load_lines("JobID|State|AllocTRES|TRESUsageInTot", *lines).jobs()
    assert jobs["peak_gpus"].to_list() == [0.4, None, None, None, 0]


@pytest.mark.parametrize(("version", "expected"), [("24.05.0", None), ("24.05.1", 0.9), ("23.11.10-1", None)])
def test_version_of_a_json_export_applies_to_jobs_with_several_gpus(load_lines, version, expected):
    usage = {"requested": {"total": [{"type": "gres", "name": "gpuutil", "count": 90}]}}
    jobs = [
        {
            "job_id": gpu_count,
            "state": {"current": "COMPLETED"},
            "time": {"start": 1_800_000_000, "end": 1_800_003_600},
            "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": gpu_count}]},
            "steps": [{"step": {"id": "batch"}, "tres": usage}],
        }
        for gpu_count in (1, 4)
    ]
    trace = load_lines(json.dumps({"meta": {"slurm": {"release": version}}, "jobs": jobs}))
    assert trace.jobs()["peak_gpus"].to_list() == [0.9, expected]
