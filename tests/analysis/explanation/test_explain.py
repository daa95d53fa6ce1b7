"""`explain` on small logs whose expected findings are worked out by hand."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours import UsageError
from corehours.store import clustering

slow = pytest.mark.slow
DEFAULTS = {
    "Cluster": "orion", "JobName": "md", "User": "user1", "Partition": "cpu", "State": "COMPLETED", "ExitCode": "0:0",
    "Reason": "None", "Timelimit": "01:30:00", "TotalCPU": "04:00:00", "NCPUS": 4, "NNodes": 1, "NodeList": "cn1",
    "ReqMem": "", "MaxRSS": "",
}  # fmt: skip
HEADER = "|".join(["JobID", "Submit", "Eligible", "Start", "End", *DEFAULTS])
SITE = """\
currency: EUR
clusters:
  orion:
    node_groups:
      - {nodes: "cn[1-2]", queues: [cpu], cores: 4}
      - {nodes: big1, queues: [big], cores: 64}
    prices: [{core_hour: 0.5}]
    outages:
      - {nodes: "cn[1-2]", since: 2026-02-01T00:00, until: 2026-02-01T02:00}
"""


def format_time(hours):
    return "Unknown" if hours is None else f"{datetime(2026, 1, 1) + timedelta(hours=hours):%FT%T}"


def format_job(job_id, submit=0, eligible=..., start=..., hours=1, **fields):
    """Return a line for HEADER. Times are hours from 2026-01-01, and by default equal the previous one."""
    eligible = submit if eligible is ... else eligible
    start = eligible if start is ... else start
    end = None if start is None or hours is None else start + hours
    return "|".join(
        map(str, [job_id, *map(format_time, (submit, eligible, start, end)), *(DEFAULTS | fields).values()])
    )


@pytest.fixture
def load_jobs(load_lines, write_file):
    def load_jobs(*lines, has_site=False):
        return load_lines(HEADER, *lines, site=write_file(SITE, name="site.yaml") if has_site else "none")

    return load_jobs


def get_messages(findings, topic):
    return dict(findings.filter(topic=topic).select("finding", "message").rows())


def list_directives(findings):
    return findings.filter(finding="directive")["message"].to_list()


def test_wait_is_divided_into_dependency_full_queue_and_remainder(load_jobs):
    # Both nodes of the queue are full from hour 1 to 3. The idle node of the other queue is of no use.
    trace = load_jobs(
        format_job(1, hours=5),
        format_job(2, hours=3, NodeList="cn2"),
        format_job(3, eligible=1, start=4, NodeList="cn2", Reason="Dependency"),
        has_site=True,
    )
    findings = trace.explain(3)
    wait = get_messages(findings, "wait")
    assert findings.columns == ["job_id", "topic", "finding", "message"]
    assert {code: message.split(" ")[:2] for code, message in wait.items()} == {
        "waited": ["waited", "4h"],
        "dependency": ["1h", "00m"],
        "machine_full": ["2h", "00m"],
        "unknown_wait": ["1h", "00m"],
    }
    assert get_messages(findings, "cost") == {"cost": "4 core hours, which cost 2.00 EUR"}


def test_full_machine_is_not_claimed_without_capacity(load_jobs):
    trace = load_jobs(format_job(1, hours=3), format_job(2, eligible=1, start=3))
    assert list(get_messages(trace.explain(2), "wait")) == ["waited", "dependency_or_hold", "unknown_wait"]


@slow
@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (format_job(9, start=2, Reason="QOSMaxJobsPerUserLimit"), ["limit"]),
        (format_job(9, eligible=2, Reason="JobArrayTaskLimit"), ["limit"]),
        (format_job(9, eligible=2, Reason="BeginTime"), ["begin_time"]),
        (format_job(9, submit=31 * 24, start=31 * 24 + 2), ["nodes_unavailable"]),
        (format_job(9, start=2, NCPUS=8, NNodes=2, NodeList="cn[1-2]"), ["machine_full"]),
        # The site file lacks a node of this job, so it does not describe the queue.
        (format_job(9, start=2, NCPUS=8, NNodes=2, NodeList="cn[1,7]"), ["unknown_wait"]),
        (format_job(9, start=2, NCPUS=8, Cluster="other"), ["unknown_wait"]),
    ],
)
def test_cause_of_wait(load_jobs, job, expected):
    findings = load_jobs(format_job(1, hours=2), job, has_site=True).explain(9)
    assert list(get_messages(findings, "wait")) == ["waited", *expected]


def test_advice_is_that_of_waste_with_memory_for_each_node(load_lines):
    header = "JobID|JobName|User|State|Elapsed|Timelimit|NCPUS|NNodes|TotalCPU|ReqTRES|TRESUsageInTot"
    lines = [
        line
        for job_id in range(1, 6)
        for line in (
            f"{job_id}|md|user1|COMPLETED|01:00:00|1-00:00:00|8|2|08:00:00|cpu=8,mem=200G,node=2|",
            f"{job_id}.0|md||COMPLETED|01:00:00||8|2|08:00:00||mem=10G",
        )
    ]
    trace = load_lines(header, *lines)
    findings, waste = trace.explain(5), trace.waste()
    advice = findings.filter(pl.col("finding").str.starts_with("oversized"))
    assert dict(advice.select("finding", "message").rows()) == dict(waste.select("cause", "suggestion").rows())
    gibibytes, minutes = waste["suggested_memory"].max() / 2**30, int(waste["suggested_walltime"].max() / 60)
    assert gibibytes == 14  # 10 GiB times 1.2 + 1/5
    assert list_directives(findings) == ["#SBATCH --mem=7G", f"#SBATCH --time={minutes // 60}:{minutes % 60:02d}:00"]
    assert get_messages(findings, "cpu") == {"cpu_usage": "8 of 8 cores busy (100%); median of 4 similar jobs: 100%"}


@slow
def test_fewer_cores_keep_memory_and_release_nodes(load_jobs):
    job = {"NCPUS": 64, "NNodes": 2, "NodeList": "cn[1-2]"}
    trace = load_jobs(format_job(1, ReqMem="64G", **job), format_job(2, JobName="other", **job))
    directives = [[line.split("  #")[0] for line in list_directives(trace.explain(job_id))] for job_id in (1, 2)]
    assert directives == [
        ["#SBATCH --nodes=2", "#SBATCH --ntasks-per-node=2", "#SBATCH --mem=32G"],
        ["#SBATCH --nodes=1", "#SBATCH --cpus-per-task=4"],
    ]


@slow
def test_pending_job_gets_last_reason_and_advice_of_similar_job(load_jobs):
    pending = format_job(2, 5, start=None, State="PENDING", Reason="AssocGrpCpuLimit", NCPUS=16, NodeList="")
    findings = load_jobs(format_job(1, NCPUS=16), pending).explain(2)
    assert list(get_messages(findings, "wait")) == ["waiting", "limit"]
    assert get_messages(findings, "cpu")["idle_cores"].startswith("as for job 1: request 4 cores instead of 16")
    assert get_messages(findings, "cost") == {}


def test_array_is_summarized_and_output_file_selects_task(load_jobs):
    trace = load_jobs(format_job("7_1"), format_job("7_2", State="FAILED", ExitCode="0:11"), format_job("71_1"))
    outcomes = get_messages(trace.explain("7"), "outcome")
    assert outcomes["completed"] == "1 of 2 tasks completed"
    assert "7_2" in outcomes["failed"]
    assert "signal 11, which usually means a segmentation fault" in outcomes["failed"]
    task = trace.explain("/scratch/slurm-7_1.out")
    assert (set(task["job_id"]), list(get_messages(task, "outcome"))) == ({"7_1"}, ["completed"])


def test_requeued_attempts_are_one_job_and_reused_id_is_another(load_jobs):
    trace = load_jobs(
        format_job(5, User="user2"),
        format_job(5, 1000, State="REQUEUED", hours=2),
        format_job(5, 1002),
    )
    findings = trace.explain(5)
    assert list(get_messages(findings, "job")) == ["identity", "request", "reused_id"]
    assert list(get_messages(findings, "outcome")) == ["completed", "earlier_attempts"]
    assert get_messages(findings, "cost")["cost"].startswith("12 core hours")
    assert "user2" in get_messages(trace.filter(until="2026-01-05").explain(5), "job")["identity"]


def test_missing_or_ambiguous_id_is_rejected(load_jobs):
    trace = load_jobs(format_job(5), format_job(5, 9, Cluster="lyra"))
    with pytest.raises(UsageError, match=r"ambiguous .*'lyra'.*'orion'"):
        trace.explain(5)
    with pytest.raises(UsageError, match="the source has no job '6'"):
        trace.explain("name.o6")
    assert get_messages(trace.explain(5, cluster="lyra"), "job")["identity"].endswith("cluster lyra")


@slow
def test_failure_on_bad_node_names_it(load_jobs):
    failure = {"State": "FAILED", "ExitCode": "1:0"}
    lines = [
        format_job(index + 1, index, NodeList=f"cn{index % 10}", **(failure if index % 10 == 3 or index == 5 else {}))
        for index in range(130)
    ]
    trace = load_jobs(*lines)
    assert get_messages(trace.explain(14), "nodes")["suspect_node"].startswith("cn3 is suspect: 13 of 13 jobs failed")
    assert list(get_messages(trace.explain(6), "nodes")) == ["no_suspect_node"]


@slow
def test_imbalance_between_nodes_is_reported():
    usage = '[{"node":"cn1","cores":4,"used_cpu_time":14400},{"node":"cn2","cores":4,"used_cpu_time":3600}]'
    job = {"job_id": "1", "state": "completed", "duration": 3600.0, "cores": 8, "nodes": 2, "node_usage": usage}
    findings = corehours.load(pl.DataFrame([job])).explain(1)
    assert get_messages(findings, "balance") == {"imbalance": "CPU load ranges from 25% on cn2 to 100% on cn1"}


def test_page_escapes_text_and_leaves_directives_ready_to_paste(run_cli, write_file):
    log = write_file(HEADER, format_job(1, JobName="a\x1b[2J $(id)", NCPUS=16))
    page = run_cli("explain", "slurm-1.out", log, "--timezone=UTC").stdout
    assert page.splitlines()[0] == r"Job      1, name a\x1b[2J $(id), user user1, queue cpu, cluster orion"
    assert page.endswith("\n#SBATCH --nodes=1\n#SBATCH --cpus-per-task=4  # for MPI, --ntasks=4 instead\n")


@slow
def test_store_with_many_files_gives_same_results_as_log(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr(clustering, "ROWS_PER_FILE", 10)
    monkeypatch.setattr("corehours.analysis.explanation.context.HISTORY_JOB_COUNT", 30)
    # Job 1 outlasts several files, and job 60 is still running.
    lines = [format_job(1, hours=500, NodeList="cn2"), format_job(60, 590, hours=None, State="RUNNING")]
    lines += [format_job(number, number * 10, start=number * 10 + 2, hours=9) for number in range(2, 60)]
    log = write_file(HEADER, *lines)
    site = write_file(SITE.replace("cores: 4}", "cores: 4, idle_watts: 100, peak_watts: 300}"), name="site.yaml")
    corehours.import_into(tmp_path / "store", log, timezone="UTC")
    from_log, from_store = (corehours.load(source, site=site, timezone="UTC") for source in (log, tmp_path / "store"))
    assert get_messages(from_store.explain(45), "wait")["machine_full"].startswith("1h 00m")
    for job_id in ("1", "45", "55", "60"):
        assert_frame_equal(from_store.explain(job_id), from_log.explain(job_id))
        assert_frame_equal(from_store.filter(job=job_id).jobs(), from_store.jobs().filter(job_id=job_id))
