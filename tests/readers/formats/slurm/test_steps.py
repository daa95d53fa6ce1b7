"""How steps, and repeated records of one job, are aggregated into one row."""

import pytest

import corehours
from support.samples import GIB, format_timestamp, select_rows

HEADER = "JobID|State|Submit|Start|End|Elapsed|NCPUS|TotalCPU|MaxRSS"
PENDING = f"1|PENDING|{format_timestamp(0)}|Unknown|Unknown|00:00:00|1|00:00:00|"
RUNNING = f"1|RUNNING|{format_timestamp(0)}|{format_timestamp(10)}|Unknown|00:00:50|1|00:00:00|"


def format_times(submit, start, end):
    return "|".join(map(format_timestamp, (submit, start, end)))


def format_completed_job(cpu_time="01:00"):
    return f"1|COMPLETED|{format_times(0, 10, 110)}|00:01:40|1|{cpu_time}|"


def format_step(step_id, cpu_time, max_rss):
    return f"1.{step_id}|COMPLETED|{format_times(10, 10, 20)}|00:00:10|1|{cpu_time}|{max_rss}"


@pytest.mark.parametrize(
    "expected",
    [
        {
            "1G|||mem=3G|": (3 * GIB, "job", 3 / 8),
            "1G|512M|4||": (2 * GIB, "job", 2 / 8),
            "1G||4||": (4 * GIB, "job", 4 / 8),
            "1G|1M|1||": (GIB, "job", 1 / 8),
            "1G||||": (GIB, "task", None),
        },
        {"||||5G": (5 * GIB, "virtual", None)},
    ],
    ids=["with MaxRSS", "without MaxRSS"],
)
def test_peak_memory_and_its_basis(expected, load_lines):
    records = (f"{job_id}|4|8G|||||\n{job_id}.0|4||{fields}" for job_id, fields in enumerate(expected, 1))
    trace = load_lines("JobID|NCPUS|ReqMem|MaxRSS|AveRSS|NTasks|TRESUsageInTot|MaxVMSize", *records)
    jobs = trace.jobs(all_columns=True)
    assert select_rows(jobs, "max_used_memory memory_basis memory_efficiency") == list(expected.values())


@pytest.mark.parametrize("direction", [1, -1])
def test_latest_record_takes_precedence_in_any_file_order(direction, write_file):
    records = [PENDING, RUNNING, format_completed_job(), format_completed_job()]
    jobs = corehours.load(*(write_file(HEADER, record) for record in records[::direction])).jobs()
    assert select_rows(jobs, "state duration used_cpu_time") == [("completed", 100, 60)]


def test_files_with_different_fields_are_merged(write_file):
    records = [f"1|alpha|ada|{format_timestamp(10)}", f"1|beta|grace|{format_timestamp(5)}"]
    paths = [write_file(HEADER, format_completed_job()), write_file("JobID|Cluster|User|Start", *records)]
    assert select_rows(corehours.load(*paths).jobs(), "cluster user state") == [
        ("alpha", "ada", "completed"),
        ("beta", "grace", "unknown"),
    ]


def test_steps_from_daily_exports_are_summed(write_file):
    batch_step = format_step("batch", "00:01", "1M")
    first_day = write_file(HEADER, format_completed_job("00:21"), batch_step, format_step(0, "00:20", "2G"))
    second_day = write_file(HEADER, format_completed_job("00:31"), batch_step, format_step(1, "00:30", "1G"))
    assert select_rows(corehours.load(first_day, second_day).jobs(), "used_cpu_time max_used_memory") == [(51, 2 * GIB)]


def test_reused_job_id_is_a_separate_job(load_lines):
    later_job = f"1|FAILED|{format_times(900, 910, 920)}|00:00:10|1|00:05|"
    jobs = load_lines(HEADER, format_completed_job(), later_job, format_step("batch", "00:05", "1G")).jobs()
    assert select_rows(jobs, "state max_used_memory") == [("completed", None), ("failed", GIB)]


def test_step_with_zero_total_cpu_uses_tres_usage(load_lines):
    records = ["1|00:04.500|", "1.batch|00:04.500|cpu=00:00:04", "1.0|00:00:00|cpu=1-06:00:00,mem=1G"]
    records += ["2|00:00:00|", "2.0|00:00:00|cpu=00:00:00,mem=1G"]
    assert load_lines("JobID|TotalCPU|TRESUsageInTot", *records).jobs()["used_cpu_time"].to_list() == [108_004.5, None]
