import json

import pytest

import corehours
from corehours import CorehoursWarning
from support.samples import CORPUS, select_rows
from support.scheduler_logs import EPOCH, format_sge_record


def test_state_and_exit_status(load_lines):
    expected = {
        format_sge_record(1, exit_status=137): ("failed", 137, None),
        format_sge_record(2, failed=100, exit_status=137): ("failed", None, 9),
        format_sge_record(3, failed=37, exit_status=137, end=700): ("timeout", None, 9),
        format_sge_record(4, failed=25): ("requeued", 0, None),
        format_sge_record(5, failed=100, exit_status=137, extra_fields=":NONE:ada@h:0"): ("cancelled", None, 9),
        format_sge_record(6, failed=44, exit_status=137): ("timeout", None, 9),
        format_sge_record(7, failed=46, exit_status=137): ("out_of_memory", None, 9),
        format_sge_record(8, failed=52, exit_status=137): ("out_of_memory", None, 9),
    }
    assert select_rows(load_lines(*expected).jobs(), "state exit_code signal") == list(expected.values())


def test_epochs_in_seconds_milliseconds_and_microseconds(load_lines):
    records = [
        format_sge_record(1),
        format_sge_record(2, ticks_per_second=1000),
        format_sge_record(3, ticks_per_second=10**6),
    ]
    assert select_rows(load_lines(*records).jobs(), "wait duration") == [(100, 60)] * 3


def test_only_hard_resource_requests_are_read(load_lines):
    expected = {
        "-l h_rt=5400,h_vmem=1G": (5400, 4 << 30, None),
        "-U x -l gpu=2,mem_free=1g": (None, 4e9, 2),
        "-soft -l h_rt=2,h_vmem=1G": (None, None, None),
        "-l gpu=0.4999 -pe smp 4": (None, None, 2),
        "-scope global -hard -l h_rt=9 -scope global -soft -l h_vmem=1G": (9, None, None),
    }
    jobs = load_lines(
        *(format_sge_record(job_number, category=category) for job_number, category in enumerate(expected, 1))
    ).jobs()
    assert select_rows(jobs, "requested_walltime requested_memory gpus") == list(expected.values())


def test_parallel_tasks_are_aggregated_into_their_job(load_lines):
    tasks = [format_sge_record(host="n2", pe_taskid=task_id, start=110) for task_id in ("1.n2", "2.n2")]
    jobs = load_lines(*tasks, format_sge_record()).jobs()
    assert select_rows(jobs, "cores duration used_cpu_time node_list") == [(4, 60, 90, "n[1-2]")]


def test_parallel_task_in_overlapping_files_counts_once(write_file):
    task, master = format_sge_record(host="n2", pe_taskid="1.n2", start=110), format_sge_record()
    jobs = corehours.load(write_file(task, master), write_file(task, master), write_file(master)).jobs()
    assert select_rows(jobs, "used_cpu_time node_list") == [(60, "n[1-2]")]


def test_truncated_record_is_reported(load_lines):
    with pytest.warns(CorehoursWarning, match="line 2: truncated"):
        assert load_lines(format_sge_record(), format_sge_record()[:60]).jobs().height == 1


def test_json_lines_with_nested_usage(load_lines):
    offsets = {"submission_time": 0, "start_time": 100, "end_time": 160}
    times = {name: (EPOCH + seconds) * 10**6 for name, seconds in offsets.items()}
    usage = {"rusage": {"ru_wallclock": 60}, "eusage": {"cpu": 30.5, "maxrss": 2048}}
    job = {"job_number": 7, "job_name": 'a"b', "slots": 4, "failed": 0, "exit_status": 0, "usage": usage, **times}
    assert select_rows(load_lines(json.dumps(job)).jobs(), "name wait duration used_cpu_time max_used_memory") == [
        ('a"b', 100, 60, 30.5, 2048)
    ]


def test_qacct_and_accounting_file_merge_into_the_same_jobs():
    accounting, qacct = CORPUS / "sge-lab" / "accounting", CORPUS / "sge-lab" / "qacct-all.txt"
    expected = corehours.load(accounting, timezone="UTC").usage("state")
    merged = corehours.load(accounting, qacct, timezone="UTC").usage("state")
    assert select_rows(merged, "state jobs core_hours") == select_rows(expected, "state jobs core_hours")


def test_zero_usage_after_a_node_crash_is_unknown(load_lines):
    record = format_sge_record(failed=19).replace(":19:0:60:", ":19:0:0:").replace(":4:0:30:", ":4:0:0:")
    assert select_rows(load_lines(record).jobs(), "state duration used_cpu_time") == [("failed", 60, None)]


def test_qstat_expands_pending_array_tasks(load_lines):
    job = "<job_list><JB_job_number>7</JB_job_number><tasks>2-6:2,9</tasks></job_list>"
    jobs = load_lines(f"<job_info><queue_info>{job}</queue_info></job_info>").jobs()
    assert select_rows(jobs, "job_id state") == [(f"7.{task}", "pending") for task in (2, 4, 6, 9)]


@pytest.mark.parametrize("category", ["-l h_rt=600,os=a:b", "-l h_rt=600,at=1:00:00,os=el:7 -pe mpi 4"])
def test_category_may_contain_colons(category, load_lines):
    records = (
        format_sge_record(category=category, host="n2", pe_taskid="1.n2", start=110),
        format_sge_record(category=category),
    )
    jobs = load_lines(*records, all_columns=True).jobs(all_columns=True)
    assert select_rows(jobs, "used_cpu_time max_used_memory requested_walltime sge_category") == [
        (60, 2048, 600, category)
    ]


def test_project_replaces_default_account(load_lines):
    expected = {("sge", "climate"): "climate", ("grant42", "climate"): "grant42", ("sge", "NONE"): "sge"}
    records = [
        format_sge_record(number).replace(":sge:", f":{account}:").replace(":NONE:d:", f":{project}:d:")
        for number, (account, project) in enumerate(expected, 1)
    ]
    assert load_lines(*records).jobs()["account"].to_list() == list(expected.values())


def test_unknown_failure_code_is_harmless(load_lines):
    assert select_rows(load_lines(format_sge_record(failed=999), strict=True).jobs(), "state duration") == [
        ("failed", 60)
    ]
