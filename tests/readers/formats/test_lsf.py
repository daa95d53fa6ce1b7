import os
from datetime import UTC, datetime

import pytest

import corehours
from support.samples import select_rows
from support.scheduler_logs import BACCT, format_lsf_record

BHIST = """\
Job <7>, Job Name <md>, User <ada>, Project <p>, Command <run>
Mon Jan  1 00:00:00 2024: Submitted from host <h>, to Queue <q>, CWD <$HOME>;
Mon Jan  1 00:00:10 2024: Dispatched to <n9>;
Mon Jan  1 00:00:20 2024: Pending: Job has been requeued;
Mon Jan  1 00:01:40 2024: Dispatched 1 Task(s) on Host(s) <n1>, Allocated 1 Slot(s) on Host(s) <n1>;
Mon Jan  1 00:01:40 2024: Running with execution home </LONG_TERM_DATA/ada>;
"""


def test_accounting_state_and_exit_status(load_lines):
    expected = {
        format_lsf_record(1): ("completed", 0, None),
        format_lsf_record(2, job_status=32, wait_status=32512): ("failed", 127, None),
        format_lsf_record(3, job_status=32, wait_status=9, exit_info=16): ("out_of_memory", None, 9),
        format_lsf_record(4, job_status=32, wait_status=9, exit_info=34): ("preempted", None, 9),
        format_lsf_record(5, job_status=32, exit_info=14, start_epoch=0, hosts="0"): ("cancelled", None, None),
    }
    assert select_rows(load_lines(*expected).jobs(), "state exit_code signal") == list(expected.values())


def test_accounting_fields_with_quotes_and_newline_in_name(load_lines):
    jobs = load_lines(format_lsf_record(name='a ""b""\nc', array_index=3), '"JOB_RESIZE" "10.1" 5').jobs()
    assert select_rows(jobs, "job_id name cores node_list used_cpu_time max_used_memory requested_walltime") == [
        ("7[3]", 'a "b"\nc', 4, "n[1-2]", 30, 2048, 600)
    ]


@pytest.mark.parametrize("all_columns", [False, True])
def test_openlava_record_without_time_event_field(all_columns, load_lines):
    record = format_lsf_record(array_index=3).partition(' "" "" 3 2 0')[0] + ' "" 3 2 0 "" ""'
    jobs = load_lines(record, all_columns=all_columns).jobs()
    assert select_rows(jobs, "job_id state duration max_used_memory") == [("7[3]", "completed", 60, 2048)]


@pytest.mark.parametrize(
    "text",
    [
        BACCT.replace("d 4 Slot(s) on Host(s) <n1> <3*n2>", "d 16 Slot(s) on Host(s) <4*n1> <12*n2>"),
        format_lsf_record() + ' 0 "" 0.000000 0.00 0.00 0.00 0.00 2 "4*n1" "12*n2" -1 0',
    ],
    ids=["bacct", "lsb.acct"],
)
def test_cores_are_allocated_slots_not_tasks(text, load_lines):
    assert select_rows(load_lines(text).jobs(), "cores nodes") == [(16, 2)]


def test_bacct_fields(load_lines):
    columns = "state wait duration cores node_list used_cpu_time max_used_memory"
    assert select_rows(load_lines(BACCT).jobs(), columns) == [("timeout", 100, 60, 4, "n[1-2]", 30, 2 << 20)]


def test_bacct_with_padded_lines(load_lines):
    trace = load_lines(*(line.ljust(100) for line in BACCT.split("\n")), all_columns=True)
    assert select_rows(trace.jobs(all_columns=True), "lsf_command duration") == [("run", 60)]


def test_bacct_without_years_has_duration_but_no_start_time(load_lines):
    report = BACCT.replace(" 2024:", ":").replace(" " * 26, " " * 21)
    assert select_rows(load_lines(report).jobs(), "start_time duration") == [(None, 60)]


def test_reclaimed_host_requeues_the_job(load_lines):
    assert select_rows(load_lines(BACCT.replace("RUNLIMIT", "RC_RECLAIM")).jobs(), "state") == [("requeued",)]


def test_duration_without_year_uses_weekdays_to_detect_leap_day(load_lines):
    expected = {
        ("Wed Feb 28 23:00", "Fri Mar  1 01:00"): 26 * 3600,
        ("Tue Feb 28 23:00", "Wed Mar  1 01:00"): 2 * 3600,
        ("Sun Dec 31 23:59:30", "Mon Jan  1 00:00:10"): 40,
        ("Mon Jan  1 00:00", "Thu Jan  2 00:00"): None,
    }
    reports = (
        f"Job <{job_id}>, Status <DONE>\n{start}: Started on <n1>;\n{end}: Done successfully."
        for job_id, (start, end) in enumerate(expected, 1)
    )
    assert load_lines(*reports).jobs()["duration"].to_list() == list(expected.values())


def test_live_timestamp_gets_latest_year_that_matches_its_weekday(write_file, tmp_path, monkeypatch):
    start = datetime(datetime.now(UTC).year - 2, 6, 1, 12, tzinfo=UTC)
    output_path = write_file("Job <7>, Status <RUN>", f"{start:%a %b %e %H:%M}: Started on <n1>;")
    write_file(f"#!/bin/sh\ncat {output_path}", name="bjobs").chmod(0o755)
    write_file("#!/bin/sh", name="bacct").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert corehours.load(scheduler="lsf").jobs()["start_time"].to_list() == [start]


def test_report_of_requeued_job_gives_last_attempt(load_lines):
    trace = load_lines(
        "Job <7>, Job Name <a<b>, c>, Status <EXIT>, Interactive mode, Queue <q>, Command <x <y>, Queue <z>>",
        "Mon Jan  1 00:00:00 2024: Submitted from host <h>;",
        "Mon Jan  1 00:00:10 2024: Started on <n9>;",
        "Mon Jan  1 00:00:20 2024: Exited by signal 2. The CPU time used is 1.0 seconds.",
        "Mon Jan  1 00:00:20 2024: Completed <exit>; TERM_REQUEUE_OWNER: job killed and requeued by owner.",
        "Mon Jan  1 00:01:40 2024: Started on 2 Hosts/Processors <n1> <n1>, Execution Home </home/ada>;",
        "Mon Jan  1 00:02:00 2024: Resource usage collected. The CPU time used is 9 seconds.",
        "Mon Jan  1 00:02:40 2024: Exited with exit code 3. The CPU time used is 30.0 seconds.",
    )
    assert select_rows(trace.jobs(), "name queue state exit_code wait duration cores node_list used_cpu_time") == [
        ("a<b>, c", "q", "failed", 3, 100, 60, 2, "n1", 30)
    ]


def test_bhist_state_is_derived_from_last_event(load_lines):
    expected = {
        "Done successfully. The CPU time used is 1.0 seconds;": ("q", "completed", 0, 100, 60),
        "Exited with exit code 3;": ("q", "failed", 3, 100, 60),
        "Exited; job has been forced to exit with exit code 4;": ("q", "failed", 4, 100, 60),
        "Completed <exit>; TERM_MEMLIMIT: job killed;": ("q", "out_of_memory", None, 100, 60),
        "Exited by LSF signal TERM_OWNER.": ("q", "cancelled", None, 100, 60),
        "Running;": ("q", "running", None, 100, None),
        "Pending: Job has been requeued;": ("q", "pending", None, None, None),
    }
    reports = (
        BHIST.replace("Job <7>", f"Job <{job_id}>") + f"Mon Jan  1 00:02:40 2024: {event}"
        for job_id, event in enumerate(expected, 1)
    )
    assert select_rows(load_lines(*reports).jobs(), "queue state exit_code wait duration") == list(expected.values())


def test_space_dropped_at_line_wrap_loses_no_value(load_lines):
    line_wrap = "\n" + " " * 26
    end_event = f"Mon Jan  1 00:02:40 2024: Exited with exit code 3. The CPU time used is{line_wrap}30.0 seconds."
    report = BHIST.replace("CWD <$HOME>", f"Output File{line_wrap}<out>") + end_event
    assert select_rows(load_lines(report).jobs(), "stdout_path used_cpu_time") == [("out", 30)]


def test_run_limit_without_indentation(load_lines):
    assert select_rows(load_lines(BHIST, "RUNLIMIT", "10.0 min").jobs(), "requested_walltime") == [(600,)]


def format_record_with_tail(job_id, requirement="", run_time=60):
    """Return a record of 4 tasks on 2 hosts, with the fields from the effective resource requirement onwards."""
    tail = f'"{requirement}" "" -1 "" -1 0 "" 0 0 "" {run_time} "/" 0'
    return format_lsf_record(job_id).removesuffix('""') + tail


def test_gpus_depend_on_unit_of_reservation(load_lines):
    expected = {
        "rusage[ngpus_physical=3.00]": 6,
        "rusage[mem=9:ngpus_physical=3.00/host]": 6,
        "rusage[ngpus_physical=3.00/task]": 12,
        "rusage[ngpus_physical=3.00/job]": 3,
        "1*{rusage[ngpus_physical=2]} + 3*{rusage[mem=1]}": None,
        "rusage[mem=9]": None,
    }
    records = [format_record_with_tail(job_id, requirement) for job_id, requirement in enumerate(expected, 1)]
    assert load_lines(*records).jobs()["gpus"].to_list() == list(expected.values())
    report = BACCT.replace("<3*n2>;", "<3*n2>, Effective RES_REQ <rusage[ngpus_physical=3.00] >;")
    assert load_lines(report).jobs()["gpus"].to_list() == [6]


def test_duration_is_recorded_run_time(load_lines):
    records = [format_record_with_tail(1, run_time=45), format_record_with_tail(2, run_time=0)]
    assert load_lines(*records).jobs()["duration"].to_list() == [45, 60]


@pytest.mark.parametrize("year", [" 2024", ""])
def test_bhist_duration_excludes_suspensions_after_start(year, load_lines, recwarn):
    events = {
        "00:00:00": "Submitted from host <h>, to Queue <q>, CWD <$HOME>;",
        "00:00:10": "Suspended by the user or administrator while pending;",
        "00:01:00": "Dispatched to <n1>;",
        "00:02:00": "Suspended by the user or administrator;",
        "00:03:00": "Running;",
        "00:04:00": "Suspended:  Host load exceeded threshold;",
        "00:09:00": "Exited with exit code 130. The CPU time used is 1.0 seconds;",
    }
    lines = [f"Mon Jan  1 {time}{year}: {event}" for time, event in events.items()]
    assert load_lines("Job <7>, User <ada>, Project <p>, Command <run>", *lines).jobs()["duration"].to_list() == [120]


def test_unknown_status_reason_and_fields_are_harmless(load_lines):
    records = [
        format_lsf_record(1, job_status=32, exit_info=999) + ' 1 "new"',
        format_lsf_record(2, job_status=1 << 20),
    ]
    assert select_rows(load_lines(*records, strict=True).jobs(), "state duration") == [("failed", 60), ("unknown", 60)]
    report = BACCT.replace("Status <EXIT>", "New Field <1>, Status <NEW>")
    assert select_rows(load_lines(report, strict=True).jobs(), "state duration") == [("unknown", 60)]
