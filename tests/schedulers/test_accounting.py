"""Live accounting queries against small scripts: failures, site limits, and the schedulers that have no lab."""

import gzip
import os
import re

import pytest

import corehours
from corehours import CorehoursWarning
from support.samples import select_rows
from support.scheduler_logs import BACCT, EPOCH, QSTAT, format_classad, format_sge_record

PRINT_HEADER = 'case "$*" in *--noheader*) ;; *) echo "JobID|State";; esac'


@pytest.fixture(autouse=True)
def empty_squeue(install_command):
    install_command("squeue")


def build_print_script(text):
    return f"/bin/cat <<'END'\n{text}\nEND"


def test_missing_accounting_commands_are_listed(run_cli):
    result = run_cli("usage")
    assert result.exit_status == 2
    assert "none of sacct, qacct, qstat, bacct, condor_history" in result.stderr


@pytest.mark.parametrize("exit_status", [0, 1])
def test_sacct_error_is_not_an_empty_response(exit_status, install_command, run_cli):
    error = "Problem talking to the database"
    install_command("sacct", f"{PRINT_HEADER}; echo 'sacct: error: {error}' >&2; exit {exit_status}")
    result = run_cli("usage")
    assert (result.exit_status, result.stdout) == (2, "")
    assert error in result.stderr


def test_empty_response_gives_no_rows_and_names_query(install_command, run_cli):
    install_command("sacct", PRINT_HEADER)
    result = run_cli("usage", "--output=json")
    assert result.rows == []
    assert "all visible users, for the last 30 days" in result.stderr
    assert re.search("warning: .*no .*jobs", result.stderr)


def test_sacct_window_is_bounded_and_halved_when_rejected(install_command, run_cli, tmp_path):
    log = tmp_path / "calls"
    reject = 'case "$*" in *01-01T00:00:00*01-08T00:00:01*) echo "error: Too wide of a date range" >&2; exit 1;; esac'
    install_command("sacct", f'{reject}; echo "$*" >> {log}; {PRINT_HEADER}')
    assert run_cli("usage", "--since=2024-01-01", "--until=2024-01-10", "--timezone=UTC").exit_status == 0
    # The calls with a --state after the window do not match.
    assert re.findall(r"(?m)--starttime=2024-01-(\S+) --endtime=2024-01-(\S+)$", log.read_text()) == [
        ("01T00:00:00", "04T12:00:01"),
        ("04T12:00:00", "08T00:00:01"),
        ("08T00:00:00", "10T00:00:01"),
    ]


def test_import_resumes_at_end_of_contiguous_history(install_command, run_cli, tmp_path):
    log = tmp_path / "calls"
    install_command("sacct", f'echo "$*" >> {log}; {PRINT_HEADER}')

    def run_import(*options):
        """Return the earliest start time that the import requested."""
        log.write_text("")
        assert run_cli("import", "--store", tmp_path / "store", "--timezone=UTC", *options).exit_status == 0
        return min(re.findall(r"--starttime=(\S+)", log.read_text()))

    assert run_import("--since=2024-01-01", "--until=2024-01-03") == "2024-01-01T00:00:00"
    assert run_import("--until=2024-01-05") == "2024-01-02T00:00:00"
    # An import of later days leaves a gap, which the next import must fill.
    assert run_import("--since=2024-02-01", "--until=2024-02-02") == "2024-02-01T00:00:00"
    assert run_import("--until=2024-01-06") == "2024-01-04T00:00:00"


@pytest.fixture
def load_first_day(install_command):
    """Fake a Slurm node with four cores, one of which a job holds for the first half of 2024-01-01."""
    response = 'echo "JobID|State|Start|End|NCPUS"; echo "1|COMPLETED|1704067200|1704110400|1"'
    install_command("sacct", f'case "$*" in *--noheader*) ;; *) {response};; esac')
    install_command("sinfo", "echo 'n1|p|4|1|1000|(null)'")
    install_command("scontrol", "echo 'ClusterName = lab'")
    return lambda: corehours.load(since="2024-01-01", until="2024-01-02", timezone="UTC")


def test_denied_events_make_only_downtime_unknown(load_first_day, install_command):
    install_command("sacctmgr", 'case "$*" in *event*) echo "Access/permission denied" >&2; exit 1;; esac')
    with pytest.warns(CorehoursWarning, match="count as idle"):
        summary = load_first_day().utilization(summary=True)
    assert select_rows(summary, "provided busy down idle") == [(4 * 86_400, 43_200, None, 3.5 * 86_400)]


def test_private_jobs_make_idle_time_unknown(load_first_day, install_command, monkeypatch):
    install_command("sacctmgr", 'case "$*" in *config*) echo "PrivateData = jobs";; esac')
    monkeypatch.setattr("os.geteuid", lambda: 1)
    trace = load_first_day()
    assert select_rows(trace.utilization(summary=True), "provided busy other idle") == [(None, 43_200, None, None)]
    assert select_rows(trace.utilization(summary=True, capacity=1), "utilization other idle") == [(0.5, None, None)]


@pytest.mark.parametrize(
    ("print_version", "expected_options"),
    [("echo 'pbs_version = 2022.1'", "-f -t -x"), ("echo 'Version: 6.1.2' >&2", "-f -t")],
    ids=["pbs", "torque"],
)
def test_qstat_options_depend_on_version(print_version, expected_options, install_command, run_cli):
    cases = f'--version) {print_version};; "{expected_options}") {build_print_script(QSTAT)}\n;; *) exit 2;;'
    install_command("qstat", f'case "$*" in {cases} esac')
    jobs = run_cli("jobs", "--since=2023", "--timezone=Asia/Tokyo", "--output=json").rows
    assert [(job["job_id"], job["start_time"]) for job in jobs] == [("7.srv", "2024-01-01T00:01:40Z"), ("8.srv", None)]


def test_dropped_history_does_not_count_as_idle(install_command):
    install_command("qstat", f'case "$*" in --version) echo pbs_version;; *) {build_print_script(QSTAT)}\n;; esac')
    install_command("pbsnodes")
    trace = corehours.load(scheduler="pbs", since="2023-12-01", until="2024-01-01T00:03:40", timezone="UTC")
    # The oldest job ended at 00:02:40.
    assert select_rows(trace.utilization(summary=True, capacity=4), "provided idle") == [(240, 240)]
    assert trace.usage()["core_hours"].sum() == pytest.approx(4 / 60)


def test_without_history_only_the_present_is_known(install_command):
    running = format_classad(JobStatus=2, CompletionDate=0, JobCurrentStartDate=EPOCH + 100, RemoteWallClockTime=0)
    install_command("condor_q", build_print_script(running))
    install_command("condor_history")
    trace = corehours.load(scheduler="htcondor")
    assert trace.utilization(summary=True, capacity=8)["provided"].item() < 8 * 60
    assert trace.utilization(at="now", capacity=8)["utilization"].to_list() == [0.5]


def test_bacct_jobs_empty_response_and_failure_are_distinguished(install_command, run_cli):
    install_command("bjobs", "echo 'No unfinished job found' >&2; exit 255")
    install_command("bacct", f'[ "$*" = "-l -u all -C 2023/01/01/00:00," ] && {build_print_script(BACCT)}')
    jobs = run_cli("jobs", "--since=2023", "--timezone=UTC", "--output=json").rows
    assert [job["state"] for job in jobs] == ["timeout"]

    header = BACCT.partition("Job <")[0]
    install_command("bacct", f"{build_print_script(header)}\necho 'No matching job found' >&2; exit 255")
    result = run_cli("jobs", "--output=json")
    assert result.rows == []
    assert "only the jobs in the current lsb.acct" in result.stderr

    install_command("bacct", "echo 'LSF is down. Please wait ...' >&2; exit 255")
    result = run_cli("jobs")
    assert result.exit_status == 2
    assert "LSF is down" in result.stderr


def test_htcondor_combines_queue_and_history(install_command, run_cli):
    running = format_classad(
        ProcId=3, JobStatus=2, RemoteWallClockTime=0, JobCurrentStartDate=EPOCH + 100, ServerTime=EPOCH + 130
    )
    install_command("condor_q", build_print_script(running))
    install_command("condor_history", build_print_script(format_classad()))
    jobs = run_cli("jobs", "--since=2023", "--output=json").rows
    assert [(job["job_id"], job["state"], job["duration"]) for job in jobs] == [
        ("7.3", "running", 30),
        ("7.2", "completed", 60),
    ]


def test_grid_engine_reads_rotated_accounting_files(install_command, tmp_path, monkeypatch):
    install_command("qacct", "exit 1")
    install_command("qstat")
    monkeypatch.setenv("SGE_ROOT", str(tmp_path))
    monkeypatch.delenv("SGE_CELL", raising=False)
    directory = tmp_path / "default" / "common"
    directory.mkdir(parents=True)
    names = ["accounting", "accounting.0.gz", "accounting-20240102", "accounting.9", "accounting.bak"]
    for job_number, name in enumerate(names, 1):
        content = f"{format_sge_record(job_number)}\n".encode()
        (directory / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    os.utime(directory / "accounting.9", (0, 0))
    assert sorted(corehours.load(scheduler="sge", since="2023").jobs()["job_id"]) == ["1", "2", "3"]
    assert corehours.load(scheduler="sge", job="4").jobs().height == 1
