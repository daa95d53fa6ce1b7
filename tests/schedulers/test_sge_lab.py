"""Live accounting queries against the real Grid Engine of lab/."""

import re

import pytest

import corehours
from support.fake_scheduler import write_script
from support.labs import CLUSTER_MARKS, USE_ONE_CPU_SECOND, Lab, wait_until
from support.samples import select_rows

pytestmark = CLUSTER_MARKS

SGE = Lab("gridengine")
ACCOUNTING_FILE = SGE.directory / "root/default/common/accounting"
RUN_ON_EACH_HOST = 'for host in $(cut -d" " -f1 $PE_HOSTFILE); do qrsh -inherit $host sh {} & done; wait'


def submit_job(name, script, *options):
    path = SGE.directory / f"{name}.sh"
    write_script(path, script)
    reply = SGE.run_command("-u", "ada", "qsub", "-terse", "-j", "y", "-o", "/dev/null", "-wd", "/tmp", *options, path)
    return reply.partition(".")[0]


@pytest.fixture(scope="module")
def job_ids():
    """Run one job of each kind, and yield their ids by name."""
    with SGE.start_cluster() as monkeypatch:
        monkeypatch.setenv("SGE_ROOT", str(SGE.directory / "root"))
        parallel_script = RUN_ON_EACH_HOST.format(SGE.directory / "ok.sh")
        job_ids = {
            "ok": submit_job("ok", f"{USE_ONE_CPU_SECOND}; sleep 2", "-pe", "smp", "2", "-l", "h_rt=0:5:0,h_vmem=1G"),
            "array": submit_job("array", "sleep 1; exit $((SGE_TASK_ID - 1))", "-t", "1-2"),
            "timeout": submit_job("timeout", "sleep 100", "-l", "h_rt=3"),
            "parallel": submit_job("parallel", parallel_script, "-pe", "mpi", "2", "-q", "all.q"),
            "held": submit_job("held", "true", "-h", "-t", "1-5:2"),
            "running": submit_job("running", "sleep 280", "-pe", "smp", "3"),
        }
        wait_until(lambda: ACCOUNTING_FILE.exists() and ACCOUNTING_FILE.read_text().count(":ada:") >= 7)
        yield job_ids


@pytest.mark.parametrize("source", ["accounting file", "qacct"])
def test_each_kind_of_job_is_reported_correctly(source, job_ids, monkeypatch):
    if source == "qacct":
        monkeypatch.delenv("SGE_ROOT")
    trace = corehours.load(scheduler="sge")

    def get_rows(name, columns):
        return select_rows(trace.filter(job=job_ids[name]).jobs().sort("job_id"), columns)

    assert get_rows("ok", "user state cores") == [("ada", "completed", 2)]
    assert get_rows("ok", "requested_walltime requested_memory") == [(300, 2 << 30)]
    assert get_rows("array", "state exit_code") == [("completed", 0), ("failed", 1)]
    assert get_rows("timeout", "state signal") == [("timeout", 9)]
    assert get_rows("parallel", "cores node_list used_cpu_time") == [(2, "node[01-02]", pytest.approx(2.2, abs=0.4))]
    assert get_rows("held", "job_id state") == [(f"{job_ids['held']}.{index}", "pending") for index in (1, 3, 5)]
    [(state, cores, duration)] = get_rows("running", "state cores duration")
    assert (state, cores) == ("running", 3)
    assert 0 < duration < 280


def test_cpu_time_matches_qacct(job_ids):
    [expected] = re.findall(r"(?m)^ada +(?:\S+ +){3}(\S+)", SGE.run_command("qacct", "-o"))
    assert corehours.load(ACCOUNTING_FILE).usage()["cpu_hours"].item() * 3600 == pytest.approx(
        float(expected), abs=0.01
    )


def test_import_updates_stored_job_that_has_ended(job_ids, tmp_path):
    store = tmp_path / "store"
    job_id = submit_job("deleted", "sleep 280")
    wait_until(lambda: "deleted.sh" in SGE.run_command("qstat", "-s", "r", "-u", "ada"))
    corehours.import_into(store, scheduler="sge")
    job_count = corehours.load(store).jobs().height
    SGE.run_command("qdel", job_id)
    wait_until(lambda: ":deleted.sh:" in ACCOUNTING_FILE.read_text())
    [(added, updated)] = select_rows(corehours.import_into(store, scheduler="sge"), "added updated")
    assert added == 0
    assert updated in (1, 2)  # the duration of the job "running" may have grown too
    trace = corehours.load(store)
    assert trace.jobs().height == job_count
    assert select_rows(trace.filter(job=job_id).jobs(), "state signal") == [("failed", 9)]


def test_imports_record_the_hosts_and_a_disabled_one(job_ids, tmp_path):
    store = tmp_path / "store"
    corehours.import_into(store, scheduler="sge")
    SGE.run_command("qmod", "-d", "*@node01")
    try:
        corehours.import_into(store, scheduler="sge")
    finally:
        SGE.run_command("qmod", "-e", "*@node01")
    rows = corehours.load(store).table("capacity").sort("role", "node")
    assert select_rows(rows, "role node end_time") == [
        ("down", "node01", None),
        ("provided", "node01", None),
        ("provided", "node02", None),
    ]
    assert rows["queues"].to_list() == [["all.q", "short.q"]] * 3
    assert rows["amount"].is_between(4, 8).all()
    assert rows["memory"].min() > 0
