import pytest

import corehours
from corehours import CorehoursWarning
from support.samples import select_rows
from support.scheduler_logs import EPOCH, QSTAT, format_pbs_end_record, format_pbs_record, format_pbs_start_message

QSTAT_FINISHED, QSTAT_HELD = QSTAT.split("\n\n")
TRACEJOB = """\
Job: 7.srv

01/01/2024 00:00:00  S    Job Queued at request of ada@h, owner = ada@h, job name =
                          md, queue = q
01/01/2024 00:00:10  S    Job Run at request of Scheduler@srv on exec_vnode (n9:ncpus=1)
01/01/2024 00:00:20  S    Exit_status=-3 resources_used.walltime=00:00:10
01/01/2024 00:01:40  S    Job Run at request of Scheduler@srv on exec_vnode
                          (n1:ncpus=2:ngpus=1)+(n2[0]:mem=2kb:ncpus=3:ngpus=1+n2[1]:ncpus=3)
01/01/2024 00:02:45  S    Exit_status=0 resources_used.cput=00:00:30 resources_used.ncpus=8
                          resources_used.walltime=00:01:00
"""


def assign_job_ids(records):
    """Give each of `records` a distinct job id, so that one load can check all of them."""
    return [record.replace("7.srv", f"{number}.srv") for number, record in enumerate(records, 1)]


def test_state_and_exit_status(load_lines):
    expected = {
        0: ("completed", 0, None),
        3: ("failed", 3, None),
        271: ("failed", None, 15),
        -29: ("timeout", None, None),
        -27: ("out_of_memory", None, None),
        -1: ("failed", None, None),
    }
    jobs = load_lines(*assign_job_ids(map(format_pbs_end_record, expected))).jobs()
    assert select_rows(jobs, "state exit_code signal") == list(expected.values())


def test_cores_and_nodes_are_counted_in_exec_host(load_lines):
    expected = {
        "n1/3": (1, 1, "n1"),
        "n2/0*16+n1/0*2+n2/1": (19, 2, "n[1-2]"),
        "n1/0-2,6": (4, 1, "n1"),
        "n1/0*0": (9, 1, "n1"),
    }
    records = assign_job_ids(
        format_pbs_end_record(hosts=hosts, attributes="Resource_List.ncpus=9") for hosts in expected
    )
    assert select_rows(load_lines(*records).jobs(), "cores nodes node_list") == list(expected.values())


def test_memory_units(load_lines):
    expected = {"30b": 30, "2kb": 2048, "1GB": 1 << 30, "2kw": 16_384}
    records = assign_job_ids(format_pbs_end_record(attributes=f"resources_used.mem={size}") for size in expected)
    assert load_lines(*records).jobs()["max_used_memory"].to_list() == list(expected.values())


@pytest.mark.parametrize("all_columns", [False, True])
def test_quoted_value_is_not_split(all_columns, load_lines):
    jobs = load_lines(format_pbs_end_record(attributes='account="a; user=eve" queue'), all_columns=all_columns).jobs()
    assert select_rows(jobs, "account user queue") == [("a; user=eve", "ada", "q")]


@pytest.mark.parametrize("one_file_per_record", [False, True], ids=["one file", "daily files in reverse order"])
def test_records_of_a_job_are_combined(one_file_per_record, write_file):
    records = [
        format_pbs_record(0, "Q", "queue=q", job="1.srv"),
        format_pbs_record(0, "Q", "queue=q", job="2.srv"),
        format_pbs_record(100, "S", format_pbs_start_message(), job="2.srv"),
        format_pbs_record(0, "Q", "queue=q", job="3.srv"),
        format_pbs_record(5, "D", job="3.srv"),
        format_pbs_record(6, "D", job="3.srv"),
        format_pbs_record(100, "S", format_pbs_start_message(), job="4.srv"),
        format_pbs_record(150, "D", job="4.srv"),
        format_pbs_end_record(271, job="4.srv"),
        format_pbs_record(10, "S", format_pbs_start_message(10), job="5.srv"),
        format_pbs_record(40, "R", job="5.srv"),
        format_pbs_record(100, "S", format_pbs_start_message(), job="5.srv"),
        format_pbs_end_record(job="5.srv"),
        format_pbs_end_record(job="6[].srv"),
        format_pbs_end_record(job="6[1].srv"),
        format_pbs_record(0, "L", job="license"),
    ]
    paths = map(write_file, reversed(records)) if one_file_per_record else [write_file(*records)]
    assert sorted(select_rows(corehours.load(*paths, timezone="UTC").jobs(), "job_id state duration")) == [
        ("1.srv", "pending", None),
        ("2.srv", "running", None),
        ("3.srv", "cancelled", None),
        ("4.srv", "cancelled", 60),
        ("5.srv", "completed", 60),
        ("5.srv", "requeued", 30),
        ("6[1].srv", "completed", 60),
    ]


def test_log_without_end_records(load_lines):
    assert select_rows(load_lines(format_pbs_record(0, "Q", "queue=q")).jobs(), "state duration") == [("pending", None)]


def test_truncated_record_is_reported(load_lines):
    with pytest.warns(CorehoursWarning, match="line 2: the exit status is missing"):
        assert load_lines(format_pbs_end_record(), format_pbs_end_record(job="8.srv")[:80]).jobs().height == 1


def test_torque_exit_statuses_apply_only_to_torque(load_lines):
    expected = {-10: "out_of_memory", -11: "timeout", -12: "timeout"}
    torque_records = [format_pbs_end_record(status, attributes="owner=ada@login") for status in expected]
    pbs_pro_records = [format_pbs_end_record(status) for status in expected]
    jobs = load_lines(*assign_job_ids(torque_records + pbs_pro_records)).jobs()
    assert jobs["state"].to_list() == [*expected.values(), "failed", "failed", "failed"]

    torque_qstat = QSTAT_FINISHED.replace("job_state = F", "job_state = C")
    reports = assign_job_ids(torque_qstat.replace("Exit_status = 0", f"exit_status = {status}") for status in expected)
    assert load_lines(*reports).jobs()["state"].to_list() == list(expected.values())


@pytest.mark.parametrize("line_terminator", ["\n", "  \n"])
def test_qstat_fields_omit_the_environment(line_terminator, load_lines):
    jobs = load_lines(QSTAT.replace("\n", line_terminator), all_columns=True).jobs(all_columns=True)
    assert select_rows(jobs, "name user state wait duration cores") == [
        ("a long name", "ada", "completed", 100, 60, 4),
        (None, "ada", "pending", None, None, 16),
    ]
    assert "hunter2" not in jobs.write_json()


def test_qstat_placeholder_subjob_does_not_inherit_the_array_times(load_lines):
    expected = {
        ("X", "Subjob finished"): "unknown",
        ("F", "Subjob finished"): "unknown",
        ("X", "Subjob failed"): "failed",
        ("X", "Subjob terminated"): "cancelled",
        ("Q", "Job Array Began at Mon Jan 01 at 00:01"): "pending",
    }
    lines = (line for line in QSTAT_FINISHED.split("\n") if "exec_host" not in line and "resources_used" not in line)
    placeholder = "\n".join(lines)
    placeholders = [
        placeholder.replace("7.srv", f"7[{index}].srv").replace("job_state = F", f"job_state = {state_code}")
        + f"\n    comment = {comment}"
        for index, (state_code, comment) in enumerate(expected, 2)
    ]
    jobs = load_lines(QSTAT_FINISHED.replace("7.srv", "7[1].srv"), *placeholders).jobs().sort("job_id")
    assert select_rows(jobs.head(1), "state wait duration exit_code") == [("completed", 100, 60, 0)]
    assert select_rows(jobs.slice(1), "state wait duration exit_code end_time") == [
        (state, None, None, None, None) for state in expected.values()
    ]


def test_qstat_continuation_line_with_expanded_tab(load_lines):
    report = QSTAT_FINISHED.replace("n1/0*4", "n1/0*4+n2/0*1\n\t6\n    Resource_List.big-disk = 1")
    jobs = load_lines(*assign_job_ids(report.expandtabs(tab_width) for tab_width in (4, 8))).jobs()
    assert select_rows(jobs, "name cores node_list") == [("a long name", 20, "n[1-2]")] * 2


def test_qstat_end_time_falls_back_to_history_timestamp(load_lines):
    history_timestamp = f"history_timestamp = {EPOCH + 161}"
    without_obittime = QSTAT_FINISHED.replace("obittime = Mon Jan  1 00:02:40 2024", history_timestamp)
    with_obittime = QSTAT_FINISHED.replace("    obittime", f"    {history_timestamp}\n    obittime")
    jobs = load_lines(*assign_job_ids([without_obittime, with_obittime])).jobs()
    assert jobs["end_time"].dt.epoch("s").to_list() == [EPOCH + 161, EPOCH + 160]


def test_qstat_epoch_followed_by_local_time(load_lines):
    report = QSTAT.replace("Mon Jan  1 00:01:40 2024", f"{EPOCH + 100} (Mon Jan 01 01:01:40 CET 2024)")
    assert select_rows(load_lines(report).jobs(), "wait duration")[0] == (100, 60)


def test_pending_torque_job_counts_nodes_or_procs_over_ncpus(load_lines):
    reports = [
        QSTAT_HELD.replace("8.srv", job_id).replace("ncpus = 16", f"ncpus = 1\n    Resource_List.{request}")
        for job_id, request in {"1.srv": "nodes = 2:ppn=8", "2.srv": "procs = 16"}.items()
    ]
    assert load_lines(*reports).jobs()["cores"].to_list() == [16, 16]


def test_tracejob_fields(load_lines):
    trace = load_lines(
        "Job: 7.srv",
        "01/01/2024 00:00:00  S    Job Queued at request of ada@h, owner = ada@h, job name = md, queue = q",
        "01/01/2024 00:01:40  S    Job Run at request of root@srv",
        "01/01/2024 00:02:40  S    Exit_status=2 resources_used.cput=00:00:30 resources_used.walltime=00:01:00",
    )
    assert select_rows(trace.jobs(), "name user state wait duration used_cpu_time") == [
        ("md", "ada", "failed", 100, 60, 30)
    ]


def test_tracejob_with_wrapped_lines_and_vnodes(load_lines):
    columns = "name queue state wait duration cores gpus node_list"
    assert select_rows(load_lines(TRACEJOB).jobs(), columns) == [("md", "q", "completed", 100, 60, 8, 2, "n[1-2]")]


def test_tracejob_ignores_truncated_vnode_list(load_lines):
    report = TRACEJOB.replace("+n2[1]:ncpus=3)", "+n2")
    assert select_rows(load_lines(report).jobs(), "cores node_list") == [(8, None)]


def test_tracejob_of_rerun_job_discards_the_first_attempt(load_lines):
    report = TRACEJOB.partition("01/01/2024 00:02:45")[0]
    assert select_rows(load_lines(report).jobs(), "state duration cores") == [("running", None, 8)]


def test_tracejob_from_torque_uses_torque_exit_statuses(load_lines):
    report = TRACEJOB.replace("Exit_status=0", "Exit_status=-11")
    jobs = load_lines(report, "01/01/2024 00:07:45  S    dequeuing from q, state COMPLETE").jobs()
    assert select_rows(jobs, "state") == [("timeout",)]


def format_allocation_record(seconds, record_type, hosts, gpus, usage=""):
    message = f"{format_pbs_start_message(0, hosts)} Resource_List.ngpus={gpus} {usage}"
    return format_pbs_record(seconds, record_type, message)


# 12 cores for 100 seconds, 8 for 100 and 4 for 200: 7 on average. The job was suspended for 10 seconds.
RELEASE_RECORDS = [
    format_allocation_record(0, "S", "n1/0*4+n2/0*4+n3/0*4", 4),
    format_allocation_record(100, "u", "n1/0*4+n2/0*4+n3/0*4", 4, "resources_used.walltime=90 resources_used.cput=5"),
    format_allocation_record(100, "c", "n1/0*4+n2/0*4", 2),
    format_allocation_record(200, "u", "n1/0*4+n2/0*4", 2, "resources_used.walltime=100 resources_used.cput=6"),
    format_allocation_record(200, "c", "n1/0*4", 1),
    format_allocation_record(400, "e", "n1/0*4", 1, "resources_used.walltime=200 resources_used.cput=7"),
    format_allocation_record(
        400,
        "E",
        "n1/0*4+n2/0*4+n3/0*4",
        4,
        f"end={EPOCH + 400} Exit_status=0 resources_used.walltime=200 resources_used.cput=7",
    ),
]


def test_released_nodes_are_averaged_over_phases(load_lines):
    jobs = load_lines(*RELEASE_RECORDS).jobs()
    assert select_rows(jobs, "cores gpus duration used_cpu_time nodes") == [(7, 2, 390, 18, 3)]


def test_released_nodes_with_only_the_last_phase(load_lines):
    jobs = load_lines(*RELEASE_RECORDS[-2:]).jobs()
    assert select_rows(jobs, "cores duration used_cpu_time") == [(8, 400, None)]


def test_released_nodes_without_end_record(load_lines):
    assert select_rows(load_lines(*RELEASE_RECORDS[:5]).jobs(), "state cores") == [("running", None)]
    node_failure = format_pbs_record(400, "D", "Job deleted, execution node n1 down")
    jobs = load_lines(*RELEASE_RECORDS[:5], node_failure).jobs()
    assert select_rows(jobs, "state cores duration") == [("node_fail", 7, 400)]


def test_cores_after_release_are_unknown_in_qstat(load_lines):
    attributes = [
        "    exec_vnode = (n1:ncpus=4)",
        "    comment = Job run at Mon Jan 01 at 00:01 on (n1:ncpus=4)+(n2:ncpus=4) and finished",
        "    resources_used.ncpus = 8",
        "    Resource_List.ncpus = 4",
    ]
    assert select_rows(load_lines(QSTAT_FINISHED, *attributes).jobs(), "cores duration") == [(None, 60)]


def test_exclusive_job_has_resources_of_start_record(load_lines):
    assigned = "Resource_List.ncpus=4 resource_assigned.ncpus=64 resource_assigned.ngpus=2"
    records = [
        format_pbs_record(10, "S", f"{format_pbs_start_message(10)} {assigned}"),
        format_pbs_record(40, "R"),
        format_pbs_record(100, "S", f"{format_pbs_start_message()} {assigned.replace('64', '32')}"),
        format_pbs_end_record(),
        format_pbs_record(100, "S", f"{format_pbs_start_message()} {assigned}", job="8.srv"),
    ]
    assert sorted(select_rows(load_lines(*records).jobs(), "state cores gpus")) == [
        ("completed", 32, 2),
        ("requeued", 64, 2),
        ("running", 64, 2),
    ]


def test_lost_node_is_a_node_failure_except_in_torque(load_lines):
    records = [
        format_pbs_end_record(-14),
        format_pbs_end_record(-20),
        format_pbs_end_record(-14, attributes="owner=a@h"),
    ]
    assert load_lines(*assign_job_ids(records)).jobs()["state"].to_list() == ["node_fail", "node_fail", "failed"]


def test_tracejob_has_a_row_for_each_rerun(load_lines):
    rerun = "Job Rerun at request of root@srv\n01/01/2024 00:00:22  S    Obit received momhop:1"
    report = TRACEJOB.replace("Exit_status=-3 resources_used.walltime=00:00:10", rerun)
    assert select_rows(load_lines(report).jobs(), "state duration cores") == [("requeued", 12, 1), ("completed", 60, 8)]


@pytest.mark.parametrize("name", ['a"b', '"a", "b"', '"a"'])
def test_json_with_unescaped_quotes(name, load_lines):
    job = f'        "Job_Name":"{name}",\n        "comment":"a \\"b\\" "c"",\n        "job_state":"Q"'
    report = f'{{\n    "pbs_version":"18.1.2",\n    "Jobs":{{"7.srv":{{\n{job}\n    }}}}\n}}'
    assert select_rows(load_lines(report).jobs(), "name state") == [(name, "pending")]


@pytest.mark.parametrize(
    ("requested_id", "expected"),
    [
        ("7", ["7.srv.example.org"]),
        ("7.srv", ["7.srv.example.org"]),
        ("8[2]", ["8[2].srv"]),
        ("8[]", ["8[1].srv", "8[2].srv"]),
    ],
)
def test_job_filter_accepts_short_ids(requested_id, expected, load_lines):
    job_ids = ["7.srv.example.org", "77.srv", "8[1].srv", "8[2].srv"]
    trace = load_lines(*(format_pbs_end_record(job=job_id) for job_id in job_ids))
    assert trace.filter(job=requested_id).jobs()["job_id"].to_list() == expected


def test_unknown_record_types_fields_and_states_are_harmless(load_lines):
    log = [format_pbs_record(150, "z", "new=1"), format_pbs_end_record(-99, attributes="new.field=1")]
    assert select_rows(load_lines(*log, strict=True).jobs(), "state duration") == [("failed", 60)]
    report = QSTAT_FINISHED.replace("job_state = F", "job_state = Z\n    new.field = 1")
    assert select_rows(load_lines(report, strict=True).jobs(), "state duration") == [("unknown", 60)]
