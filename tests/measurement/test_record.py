"""The measurement file: its columns, its ranks, and what remains of it after a kill."""

import json
import os
import signal
import subprocess
import time

import pytest

import corehours
from corehours.measurement import record
from corehours.measurement.samplers import SAMPLERS, Sampler
from corehours.measurement.tree import ProcessTree
from support.programs import MIB, PAUSE, build_python_command, load_job, run_measured, start_measured, wait_for_frames
from support.samples import select_rows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("is_gauge", "expected"), [(True, [None, 7, 2, 2]), (False, [None, 7, 7, 7])])
def test_additional_sampler_appends_its_column(is_gauge, expected, path, monkeypatch):
    readings = iter([None, [7], [2], None])

    class GpuSampler(Sampler):
        columns = ("gpu",)

        def read_values(self, tree, processes):
            return next(readings)

    GpuSampler.is_gauge = is_gauge
    monkeypatch.setattr(record, "SAMPLERS", [*SAMPLERS, GpuSampler])
    # With so short a frame, each sample writes one.
    recorder = record.Recorder(path, ["true"], ProcessTree(), time.monotonic(), frame_duration=1e-9)
    for _ in range(3):
        recorder.take_sample()
    recorder.finish_file(0)
    header, *frames, _ = map(json.loads, path.read_text().splitlines())
    assert header["columns"] == [*record.COLUMNS, "gpu"]
    assert [frame[len(record.COLUMNS) :] for frame in frames] == [[value] for value in expected]


@pytest.mark.parametrize("send_signal", [os.killpg, os.kill])
def test_frames_survive_sigkill(send_signal, path):
    code = """data = b"x" * (100 << 20)
while time.process_time() < 0.3: pass
print(flush=True); time.sleep(100)"""
    with start_measured(path, build_python_command(code)) as process:
        process.stdout.readline()
        wait_for_frames(path)
        send_signal(process.pid, signal.SIGKILL)
        process.communicate(timeout=20)
    with pytest.warns(corehours.CorehoursWarning, match="no exit status"):
        job = load_job(path)
    assert (job["state"], job["exit_code"], job["cpu_time_complete"]) == ("unknown", None, False)
    assert job["used_cpu_time"] >= 0.3
    assert job["max_used_memory"] > 100 * MIB


def test_file_that_command_names_is_not_replaced(path):
    run_measured(path, ["true"])
    content = path.read_bytes()
    assert run_measured(path, ["cat", path]).stdout == content == path.read_bytes()


@pytest.mark.parametrize("variables", [{}, {"PMI_RANK": "1", "PMI_SIZE": "2"}, {"SLURM_ARRAY_TASK_ID": "3"}])
def test_file_that_is_no_measurement_is_refused(path, variables):
    path.write_text("input")
    process = run_measured(path, ["echo", "started"], env=os.environ | variables)
    assert (process.returncode, process.stdout, path.read_text()) == (2, b"", "input")
    assert b"is not a measurement" in process.stderr


def test_array_tasks_with_one_name_are_separate_jobs(path):
    for index in ("0", "1", "1"):
        variables = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": index}
        run_measured(path, ["sh", "-c", f"exit {index}"], env=os.environ | variables)
    jobs = corehours.load(path).jobs(all_columns=True)
    assert sorted(select_rows(jobs, "job_id batch_job exit_code")) == [("m", "7_0", 0), ("m", "7_1", 1)]


def test_cancelled_writes_are_deducted(path, monkeypatch):
    tree = ProcessTree()
    readings = iter([(5 * MIB, 0), (5 * MIB, 4 * MIB), (7 * MIB, 4 * MIB)])
    monkeypatch.setattr(tree, "scan_processes", dict)
    monkeypatch.setattr(tree, "read_reaped_io_counters", lambda: [0, 0, 0, 0, 0, *next(readings)])
    recorder = record.Recorder(path, ["true"], tree, time.monotonic(), frame_duration=1e-9)
    recorder.take_sample()
    recorder.take_sample()
    recorder.finish_file(0)
    assert load_job(path)["measure_bytes_disk_write"] == 3 * MIB
    assert corehours.load(path).series("kb_disk_write")["value"].sum() == pytest.approx(3 * 1024)


def start_rank(path, command, rank, rank_count):
    environment = os.environ | {"PMI_RANK": str(rank), "PMI_SIZE": str(rank_count)}
    return start_measured(path, command, env=environment, stdin=subprocess.PIPE)


def test_ranks_load_as_one_job_and_rerun_replaces_them(path):
    run_measured(path, ["true"])
    # With the newline of PAUSE, each rank writes 1 MiB.
    code = f"data = b'x' * (50 << 20); os.write(os.open('/dev/null', os.O_WRONLY), bytes({MIB - 1})); {PAUSE}"
    processes = [start_rank(path, build_python_command(code), rank, rank_count=3) for rank in range(3)]
    for process in processes:
        process.stdout.readline()
    for rank in range(3):
        wait_for_frames(path / f"rank-{rank}.jsonl")
    for process in processes:
        process.communicate()
    job = load_job(path)
    assert (job["job_id"], job["cores"], job["measure_bytes_write"]) == ("m", 3, 3 * MIB)
    assert 150 * MIB < job["max_used_memory"] < 190 * MIB
    series = corehours.load(path).series("kb_write", by="rank")
    assert select_rows(series, "rank value") == [(0, 1024), (1, 1024), (2, 1024)]
    for rank in range(2):
        start_rank(path, ["true"], rank, rank_count=2).communicate()
    assert load_job(path)["cores"] == 2
    run_measured(path, ["true"])
    assert load_job(path)["measure_ranks"] == 1


def test_missing_ranks_cause_warning(path):
    for rank in (0, 2):
        start_rank(path, ["true"], rank, rank_count=3).communicate()
    with pytest.warns(corehours.CorehoursWarning, match="only 2 of 3 ranks"):
        assert load_job(path)["state"] == "unknown"
