"""Reading what `corehours measure` wrote."""

import json
from contextlib import nullcontext

import pytest

import corehours
from support.samples import CORPUS, format_timestamp, select_rows

SAMPLE = CORPUS / "version-1.measured"
LINES = SAMPLE.read_text().splitlines()
TOTAL_COLUMNS = "state duration used_cpu_time max_used_memory cpu_efficiency"


def make_rank_lines(rank, start_delay=0, footer=None, **header_fields):
    """Return the lines of the sample as one of two ranks, with the fields in `footer` and `header_fields` replaced."""
    header = json.loads(LINES[0]) | {"id": f"r{rank}", "rank": rank, "ranks": 2, "host": f"cn0{rank}", **header_fields}
    header["started"] += start_delay
    return json.dumps(header), *LINES[1:-1], json.dumps(json.loads(LINES[-1]) | (footer or {}))


def test_format_version_1_is_read():
    trace = corehours.load(SAMPLE)
    assert select_rows(trace.jobs(), f"name user {TOTAL_COLUMNS}") == [
        ("solver", "ada", "completed", 4, 3, 5000, 0.375)
    ]
    assert select_rows(trace.series("cpu_time"), "time value rate") == [(1, 0.5, 0.5), (2, 2, 2), (4, 0.5, 0.25)]
    assert trace.series("kb_write", every=1)["value"].to_list() == [0, 1, 1.5, 1.5]
    assert trace.series("memory", every=2)["value"].to_list() == [3000, 2000]


def test_newer_format_version_is_rejected(load_lines):
    with pytest.raises(corehours.InputError, match=r"version 3 .* newer"):
        load_lines('{"format":"corehours-measurement","version":3}')


def test_peak_memory_sums_concurrent_ranks(write_file, tmp_path):
    write_file(*make_rank_lines(0), name="rank-0.jsonl")
    write_file(*make_rank_lines(1, start_delay=1), name="rank-1.jsonl")
    assert select_rows(corehours.load(tmp_path).jobs(), "duration used_cpu_time max_used_memory cores node_list") == [
        (5, 6, 7000, 4, "cn[00-01]")
    ]


def test_exit_code_takes_precedence_over_signal(write_file):
    rank_files = (
        write_file(*make_rank_lines(0, footer={"exit_code": None, "signal": 15})),
        write_file(*make_rank_lines(1, footer={"exit_code": 3})),
    )
    assert select_rows(corehours.load(*rank_files).jobs(), "state exit_code signal") == [("failed", 3, None)]


def test_ranks_with_same_launch_id_merge_across_directories(write_file, tmp_path):
    for rank in range(2):
        (tmp_path / f"m.{rank}").mkdir()
        write_file(*make_rank_lines(rank, launch="41/0"), name=f"m.{rank}/rank-{rank}.jsonl")
    assert corehours.load(tmp_path).jobs()["used_cpu_time"].to_list() == [6]


def test_invalid_frame_does_not_change_total(load_lines):
    with pytest.warns(corehours.CorehoursWarning, match="3: truncated or invalid frame"):
        trace = load_lines(*LINES[:2], LINES[2][:9], *LINES[3:])
    assert select_rows(trace.series("cpu_time"), "time value") == [(1, 0.5), (4, 2.5)]


def test_header_without_frames_gives_job_with_null_totals(load_lines):
    with pytest.warns(corehours.CorehoursWarning, match="no exit status"):
        assert select_rows(load_lines(LINES[0]).jobs(), TOTAL_COLUMNS) == [("unknown", None, None, None, None)]


def test_concatenated_measurements_are_separate_jobs(load_lines):
    assert load_lines(*LINES, *make_rank_lines(0, ranks=1)).jobs()["used_cpu_time"].to_list() == [3, 3]


def test_batch_job_replaces_measured_command_and_gets_its_frames(write_file):
    log = write_file(
        "JobID|State|Start|End|AllocCPUS", f"41|COMPLETED|{format_timestamp(0)}|{format_timestamp(1800)}|2"
    )
    trace = corehours.load(log, SAMPLE, timezone="UTC")
    assert select_rows(trace.usage(total=True), "jobs core_hours") == [(1, 1)]
    assert select_rows(trace.series("cpu_time"), "job_id time") == [("41", 11), ("41", 12), ("41", 14)]


def test_complete_measurement_supersedes_partial_one_in_store(write_file, tmp_path):
    store = tmp_path / "store"
    partial_file = write_file(*LINES[:3], name="41.measured")
    for source in (partial_file, SAMPLE, partial_file):
        with pytest.warns(corehours.CorehoursWarning) if source == partial_file else nullcontext():
            corehours.import_into(store, source)
    trace = corehours.load(store)
    assert select_rows(trace.jobs(), TOTAL_COLUMNS) == [("completed", 4, 3, 5000, 0.375)]
    assert trace.series("cpu_time")["value"].to_list() == [0.5, 2, 0.5]


def make_gpu_rank_lines(rank, gpu_frames, **header_fields):
    """Return the lines of a rank with `gpu_frames`: (uuid, start, end, load, joules, used memory)."""
    *lines, footer = make_rank_lines(rank, version=2, **header_fields)
    frames = (["gpu", *frame[:4], None, *frame[4:], 8000] for frame in gpu_frames)
    return *lines, *map(json.dumps, frames), footer


def test_gpu_that_ranks_share_is_counted_once(write_file, tmp_path):
    shared_frames = [("GPU-a", 0, 2, 1.0, 600, 4000), ("GPU-a", 2, 4, 0.5, 400, 5000)]
    idle_frames = [("GPU-b", 0, 2, 0, 100, 0), ("GPU-b", 2, 4, 0, 100, 0)]
    write_file(*make_gpu_rank_lines(0, shared_frames + idle_frames), name="rank-0.jsonl")
    write_file(*make_gpu_rank_lines(1, shared_frames[:1]), name="rank-1.jsonl")  # It samples only the first half.
    trace = corehours.load(tmp_path, all_columns=True)
    columns = "gpus gpu_efficiency unused_gpus max_used_gpu_memory gpu_memory measure_gpu_energy"
    assert select_rows(trace.jobs(all_columns=True), columns) == [(2, 0.375, 1, 5000, 8000, 1200)]
    expected = {"gpu_load": [1, 0.5], "gpu_memory": [4000, 5000], "gpu_power": [350, 250], "gpu_energy": [700, 500]}
    assert {metric: trace.series(metric, every=2)["value"].to_list() for metric in expected} == expected
    with pytest.raises(corehours.UsageError, match="gpu_sm_activity"):
        trace.series("gpu_sm_activity")


def test_idle_frames_and_the_time_before_the_first_count_towards_the_mean_load(load_lines):
    frames = [("GPU-a", 1, 2, 0.9, 300, 1), ("GPU-a", 2, 4, 0, 100, 1)]
    trace = load_lines(*make_gpu_rank_lines(0, frames, ranks=1))
    assert select_rows(trace.series("gpu_load"), "time value") == [(2, 0.9), (4, 0)]
    assert trace.series("gpu_load", by="job")["value"].to_list() == [pytest.approx(0.3)]
    assert trace.jobs()["gpu_efficiency"].to_list() == [0.225]


@pytest.mark.parametrize("frame", [("GPU-a", 0, 2, 1, 1, 1), ("GPU-a", 2, 4, 7, 1, 1), ("GPU-a", 2, "x", 1, 1, 1)])
def test_invalid_gpu_frame_is_reported_with_its_line(load_lines, frame):
    with pytest.warns(corehours.CorehoursWarning, match=f"line {len(LINES) + 1}: .*GPU frame"):
        trace = load_lines(*make_gpu_rank_lines(0, [("GPU-a", 0, 2, 0.5, 1, 1), frame], ranks=1))
    assert select_rows(trace.jobs(), "state gpu_efficiency") == [("completed", 0.5)]


def test_gpu_frames_end_with_their_rank(load_lines):
    trace = load_lines(*make_gpu_rank_lines(0, [("GPU-a", 0, 5, 1, 500, 1), ("GPU-a", 5, 6, 0, 9, 1)], ranks=1))
    assert trace.series("gpu_energy", nbins=2)["value"].to_list() == [200, 200]
    jobs = load_lines(*make_gpu_rank_lines(0, [("GPU-a", 5, 6, 0, 9, 1)], ranks=1)).jobs()
    assert select_rows(jobs, "duration gpus") == [(4, None)]
