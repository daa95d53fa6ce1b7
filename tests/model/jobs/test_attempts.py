"""Which records are merged into one attempt, and which of them takes precedence."""

import pytest

import corehours
from corehours import InputError
from support.samples import format_timestamp, select_rows

SACCT_HEADER = "JobID|State|Submit|Start|End|ElapsedRaw|NCPUS|TotalCPU"


def format_sacct_line(state, submit, start, end, cores=1, elapsed=None):
    timestamps = "|".join(map(format_timestamp, (submit, start, end)))
    return f"1|{state}|{timestamps}|{elapsed or end - start}|{cores}|10:00"


def format_completion_log_line(state, start, end, cores=1):
    return (
        f"JobId=1 UserId=ada(1) GroupId=g(1) Name=md JobState={state} Partition=p TimeLimit=60 "
        f"StartTime={format_timestamp(start)} EndTime={format_timestamp(end)} NodeList=n1 NodeCnt=1 "
        f"ProcCnt={cores} SubmitTime={format_timestamp(0)}"
    )


@pytest.fixture
def load_jobs(write_file):
    """Load several files together, each passed as a list of lines, and return the jobs."""
    return lambda *files: corehours.load(*(write_file(*lines) for lines in files), timezone="UTC").jobs()


@pytest.mark.parametrize(
    "other_job", [f"1|ada|COMPLETED|60|{format_timestamp(999)}", f"1|bob|COMPLETED|60|{format_timestamp(60)}"]
)
def test_end_time_or_user_distinguishes_a_reused_id_without_submit_or_start_time(other_job, load_jobs):
    header = "JobID|User|State|ElapsedRaw|End"
    job = f"1|ada|COMPLETED|60|{format_timestamp(60)}"
    assert load_jobs([header, job, other_job, job]).height == 2
    file_with_submit_time = [f"{header}|Submit", f"{job}|{format_timestamp(0)}"]
    assert load_jobs(file_with_submit_time, [header, other_job]).height == 2
    assert load_jobs(file_with_submit_time, [header, job]).height == 1


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETED"])
@pytest.mark.parametrize("gap", [0, 1])
def test_pieces_of_truncated_exports_are_merged(state, gap, load_jobs):
    early = [SACCT_HEADER, format_sacct_line(state, 0, 100, 500 - gap)]
    late = [SACCT_HEADER, format_sacct_line("COMPLETED", 0, 500, 900)]
    complete = [SACCT_HEADER, format_sacct_line("COMPLETED", 0, 100, 900)]
    for files in ((early, late), (late, early), (late, complete), (complete, early, late)):
        assert select_rows(load_jobs(*files), "state duration wait used_cpu_time") == [("completed", 800, 100, 600)]


def test_rerun_without_a_gap_is_a_new_attempt(load_jobs):
    lines = [SACCT_HEADER, format_sacct_line("REQUEUED", 0, 100, 500), format_sacct_line("COMPLETED", 0, 500, 900)]
    assert load_jobs(lines).height == 2


def test_elapsed_time_of_a_suspended_job_takes_precedence_over_end_minus_start(load_jobs):
    sacct = [SACCT_HEADER, format_sacct_line("COMPLETED", 0, 100, 900, elapsed=300)]
    log = [format_completion_log_line("COMPLETED", 100, 900)]
    assert load_jobs(sacct, log)["duration"].to_list() == load_jobs(log, sacct)["duration"].to_list() == [300]


def test_resized_job_has_one_row_per_size(load_jobs):
    sacct = [
        SACCT_HEADER,
        format_sacct_line("RESIZING", 0, 0, 4, cores=3),
        format_sacct_line("RESIZING", 4, 0, 7, cores=2),
        format_sacct_line("COMPLETED", 7, 0, 12),
    ]
    log = [
        format_completion_log_line("RESIZING", 4, 4, cores=3),
        format_completion_log_line("RESIZING", 7, 7, cores=2),
        format_completion_log_line("COMPLETED", 7, 12),
    ]
    assert select_rows(load_jobs(sacct), "cores duration wait") == [(3, 4, 0), (2, 3, 0), (1, 5, 0)]
    assert select_rows(load_jobs(log), "cores duration") == [(3, None), (2, 3), (1, 5)]
    assert select_rows(load_jobs(log, sacct), "cores duration") == [(3, 4), (2, 3), (1, 5)]
    assert select_rows(load_jobs([SACCT_HEADER, sacct[-1]]), "duration wait") == [(12, None)]


def test_array_task_with_both_job_id_and_raw_job_id_is_rejected(load_jobs):
    fields = f"COMPLETED|{format_timestamp(0)}|{format_timestamp(5)}"
    with pytest.raises(InputError, match=r"log2.txt, line 2: .* both files with JobID"):
        load_jobs(["JobID|State|Submit|Start", f"5_1|{fields}"], ["JobIDRaw|State|Submit|Start", f"6|{fields}"])


def test_running_record_merges_with_the_attempt_that_was_submitted_and_had_not_ended(write_file, tmp_path):
    # Each job was submitted at 100, and ran from 160 to 200. Its id is the start time in its running record.
    expected_states = {
        50: ["failed", "running"],
        100: ["failed"],
        130: ["failed"],
        170: ["failed"],
        200: ["failed", "running"],
    }
    timestamps = "|".join(map(format_timestamp, (100, 160, 200)))
    finished = write_file(
        "JobID|State|Submit|Start|End", *(f"{start}|FAILED|{timestamps}" for start in expected_states)
    )
    running = write_file(
        "JobID|State|Start", *(f"{start}|RUNNING|{format_timestamp(start)}" for start in expected_states)
    )
    for source in (running, finished, running):
        corehours.import_into(tmp_path / "store", source, timezone="UTC")
    for trace in (corehours.load(running, finished, timezone="UTC"), corehours.load(tmp_path / "store")):
        jobs = trace.jobs()
        assert {start: sorted(jobs.filter(job_id=str(start))["state"]) for start in expected_states} == expected_states
        assert jobs.filter(state="failed")["duration"].to_list() == [40] * len(expected_states)
