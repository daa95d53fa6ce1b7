import json

import pytest

from support.samples import select_rows
from support.scheduler_logs import format_classad


def test_state_exit_status_and_expressions(load_lines):
    expected = {
        format_classad(ProcId=0): ("completed", 0, None, 60, 4),
        format_classad(ProcId=1, ExitBySignal="TRUE", ExitSignal=9): ("failed", None, 9, 60, 4),
        format_classad(ProcId=2, JobStatus=5, JobStartDate=None): ("pending", None, None, None, 4),
        format_classad(ProcId=3, RequestCpus="ifThenElse(x, 1, 2)"): ("completed", 0, None, 60, None),
    }
    assert select_rows(load_lines(*expected).jobs(), "state exit_code signal duration cores") == list(expected.values())


@pytest.mark.parametrize(
    "text",
    [
        format_classad(Environment='"TOKEN=hunter2"', PreEnv='"TOKEN=hunter2"', ClaimId='"hunter2"'),
        json.dumps([{"ClusterId": 7, "ProcId": 2, "JobStatus": 4, "Cmd": "/bin/md", "Env": "hunter2"}], indent=0),
    ],
    ids=["long", "json"],
)
def test_all_columns_omits_secrets(text, load_lines):
    jobs = load_lines(text, all_columns=True).jobs(all_columns=True)
    assert select_rows(jobs, "job_id name") == [("7.2", "md")]
    assert "hunter2" not in jobs.write_json()


def test_parallel_universe_multiplies_requests_by_slot_count(load_lines):
    hosts = {"LastRemoteHost": '"s1@n1"', "AllRemoteHosts": '"s1@n1,s2@n1,s1@n2"'}
    jobs = load_lines(format_classad(JobUniverse=11, MinHosts=3, RequestMemory=1, **hosts)).jobs()
    assert select_rows(jobs, "cores nodes node_list requested_memory") == [(12, 2, "n[1-2]", 3 << 20)]


def test_json_between_shell_prompts(load_lines):
    output = json.dumps([{"ClusterId": 7, "ProcId": 2, "JobStatus": 1}], indent=0)
    assert select_rows(load_lines("[ada@h ~]$ condor_q -json", output, "[ada@h ~]$").jobs(), "job_id") == [("7.2",)]


def test_json_with_one_classad_per_line(load_lines):
    lines = (json.dumps({"ClusterId": 7, "ProcId": proc_id, "JobStatus": 1}) for proc_id in range(2))
    assert select_rows(load_lines(*lines).jobs(), "job_id") == [("7.0",), ("7.1",)]


def test_duration_excludes_past_and_current_suspensions(load_lines):
    suspended = format_classad(
        JobStatus=7,
        RemoteWallClockTime=0,
        JobCurrentStartDate=1000,
        CumulativeSuspensionTime=10,
        LastSuspensionTime=1070,
        ServerTime=1100,
    )
    assert select_rows(load_lines(suspended).jobs(), "state duration") == [("running", 60)]


def test_jobs_on_access_point_hold_no_cores(load_lines):
    ads = [format_classad(ProcId=universe, JobUniverse=universe) for universe in (5, 7, 12, 99)]
    assert load_lines(*ads).jobs()["cores"].to_list() == [4, 0, 0, 4]


def test_unknown_status_and_attribute_are_harmless(load_lines):
    jobs = load_lines(format_classad(JobStatus=42, NewAttribute="{ 1, 2 }"), strict=True).jobs()
    assert select_rows(jobs, "state duration") == [("unknown", 60)]
