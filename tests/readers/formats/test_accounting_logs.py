"""The accounting logs of all schedulers give the same results for one workload."""

import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours.readers import blocks
from support.samples import select_rows
from support.workloads import generator, make_log_writer

JOBS = list(generator.generate_jobs(600, 0, 1000))


@pytest.mark.parametrize("scheduler", ["slurm", "sge", "pbs", "lsf", "htcondor", "swf"])
def test_results_depend_on_neither_scheduler_nor_block_size_nor_all_columns(scheduler, write_file, monkeypatch):
    path = write_file(make_log_writer(scheduler)(JOBS).encode())
    all_columns = corehours.load(path, timezone="UTC", all_columns=True).jobs(all_columns=True)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    trace = corehours.load(path, timezone="UTC")
    jobs = trace.jobs()

    core_hours = sum(job.cores * job.duration for job in JOBS) / 3600
    cpu_hours = sum(job.cpu_seconds for job in JOBS) / 3600
    assert select_rows(trace.usage(total=True), "jobs core_hours cpu_hours") == [
        (600, pytest.approx(core_hours), pytest.approx(cpu_hours))
    ]
    epochs = (jobs[name].dt.epoch("s") for name in ("submit_time", "start_time", "end_time"))
    assert jobs.select("state", "cores", *epochs).rows() == [
        ("failed" if job.exit_code else "completed", job.cores, job.submit, job.start, job.end) for job in JOBS
    ]
    assert_frame_equal(all_columns[jobs.columns], jobs)
    assert sum(name.startswith(f"{scheduler}_") for name in all_columns.columns) >= 18
