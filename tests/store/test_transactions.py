"""An import is atomic: under a kill, a full disk, a second importer and a concurrent reader."""

import fcntl
import os
import resource
import shutil
import signal
import subprocess
import sys
from datetime import timedelta

import pytest
from deltalake import DeltaTable

import corehours
from corehours import InputError
from corehours.store import transactions
from corehours.store.transactions import Transaction
from support.samples import ROOT
from support.scheduler_logs import generate_accounting_log

# Forks a library call for each input line, and kills it just before its Nth file operation (also on a Delta log).
KILLER_SCRIPT = """
import os, signal, sys, corehours.api, corehours.ingest.importer

def count_operation():
    global remaining
    remaining -= 1
    if remaining == 0:
        os.kill(os.getpid(), signal.SIGKILL)

for line in sys.stdin:
    if not os.fork():
        kill_index, function_name, *arguments = line.split()
        remaining = int(kill_index)
        events = ("os.rename", "os.link", "os.remove", "os.mkdir", "shutil.rmtree")
        sys.addaudithook(lambda event, _: event in events and count_operation())
        getattr(corehours, function_name)(*arguments)
        os._exit(0)
    print(os.wait()[1], flush=True)
"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Two logs, of 300 and 500 jobs."""
    directory = tmp_path_factory.mktemp("logs")
    generate_accounting_log(directory / "first", "sge", 300)
    generate_accounting_log(directory / "second", "pbs", 500)
    return directory / "first", directory / "second"


def start_import(store, log, **options):
    command = [sys.executable, "-m", "corehours", "import", log, "--store", store]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def count_jobs(trace):
    return trace.table("jobs").height


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:there are no jobs")
@pytest.mark.parametrize("initial_count", [0, 300])
def test_kill_before_any_file_operation_leaves_a_valid_store(initial_count, logs, tmp_path):
    counts_after_kill = set()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLER_SCRIPT], **pipes) as killer:
        for kill_index in range(1, 100):
            store = tmp_path / f"store{kill_index}"
            if initial_count:
                corehours.import_into(store, logs[0])
            print(kill_index, "import_into", store, logs[1], file=killer.stdin, flush=True)
            if (wait_status := int(killer.stdout.readline())) != signal.SIGKILL:
                break
            if store.exists():
                counts_after_kill.add(count_jobs(corehours.load(store)))
            corehours.import_into(store, logs[1])
            job_ids = corehours.load(store).table("jobs")["job_id"]
            assert len(job_ids) == job_ids.n_unique() == initial_count + 500
            assert corehours.check_store(store).is_empty()
            assert len(list(store.glob("jobs/*.parquet"))) == len(corehours.read_store_log(store))
            assert DeltaTable(store / "jobs").count() == initial_count + 500
    assert wait_status == 0
    assert counts_after_kill == {initial_count, initial_count + 500}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")
@pytest.mark.parametrize("function_name", ["redact_store", "repair_store"])
def test_kill_during_the_upgrade_of_a_released_store_loses_nothing(function_name, tmp_path):
    released_store = ROOT / "tests" / "compatibility" / "release-0.1" / "store"
    expected_count = count_jobs(corehours.load(released_store))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLER_SCRIPT], **pipes) as killer:
        for kill_index in range(1, 100):
            store = shutil.copytree(released_store, tmp_path / f"store{kill_index}")
            if function_name == "repair_store":
                max(store.glob("jobs/_delta_log/*.json")).write_text("")
            print(kill_index, function_name, store, file=killer.stdin, flush=True)
            if (wait_status := int(killer.stdout.readline())) != signal.SIGKILL:
                break
            if function_name != "repair_store":
                assert count_jobs(corehours.load(store)) == expected_count
            getattr(corehours, function_name)(store)
            assert count_jobs(corehours.load(store)) == expected_count
            assert corehours.check_store(store).is_empty()
    assert wait_status == 0
    assert kill_index > 10


@pytest.mark.slow
@pytest.mark.parametrize("size_limit", [1000, 30_000])
def test_write_failure_leaves_the_store_intact(size_limit, logs, tmp_path):
    store = tmp_path / "store"
    corehours.import_into(store, logs[0])
    limits = (size_limit, size_limit)
    process = start_import(store, logs[1], preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits))
    assert "no data was lost" in process.communicate()[1]
    assert count_jobs(corehours.load(store)) == 300
    assert corehours.import_into(store, logs[1]).row(0) == ("jobs", 500, 0, 0)


def test_reader_sees_one_snapshot_and_second_importer_waits_during_a_commit(logs, tmp_path, write_file, monkeypatch):
    store, traces, importers = tmp_path / "store", [], []
    corehours.import_into(store, logs[0])
    third_log = write_file("JobID|State", "1|COMPLETED")
    create_commit = Transaction.create_commit

    def commit_with_concurrent_access(*arguments, **options):
        """Runs when the new data files are in the table's directory, but not yet in its log."""
        traces.append(corehours.load(store))
        assert count_jobs(traces[0]) == 300
        importers.append(start_import(store, third_log))
        assert "waiting for another import" in importers[0].stderr.readline()
        create_commit(*arguments, **options)

    monkeypatch.setattr(Transaction, "create_commit", commit_with_concurrent_access)
    corehours.import_into(store, logs[1])
    importers[0].communicate()
    assert importers[0].returncode == 0
    # The earlier reader's files have been replaced twice, and are still readable.
    assert count_jobs(traces[0]) == 300
    assert count_jobs(corehours.load(store)) == 801


@pytest.mark.parametrize("is_revoked", [True, False])
@pytest.mark.parametrize("method_name", ["add_file", "create_commit"])
def test_stale_import_fails_where_flock_is_local(method_name, is_revoked, logs, tmp_path, write_file, monkeypatch):
    store = tmp_path / "store"
    corehours.import_into(store, logs[0])
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    if not is_revoked:
        # A node's cache may hide the other staging directory.
        monkeypatch.setattr(transactions, "_revoke_staging_directories", lambda _: [])
    method = getattr(Transaction, method_name)

    def run_after_concurrent_import(*arguments, **options):
        monkeypatch.setattr(Transaction, method_name, method)
        corehours.import_into(store, write_file("JobID|State", "1|COMPLETED"))
        method(*arguments, **options)

    monkeypatch.setattr(Transaction, method_name, run_after_concurrent_import)
    with pytest.raises(InputError, match="another process modified the store"):
        corehours.import_into(store, logs[1])
    assert count_jobs(corehours.load(store)) == 301
    assert len(list(store.rglob("*.parquet"))) == 4  # of two imports, the jobs and their statistics
    assert corehours.import_into(store, logs[1]).row(0) == ("jobs", 500, 0, 0)


def test_only_retired_files_are_deleted_after_the_retention(tmp_path, write_file, monkeypatch):
    store = tmp_path / "store"
    monkeypatch.setattr(transactions, "RETAINED_VERSION_COUNT", 1)

    def import_job(job_id):
        corehours.import_into(store, write_file("JobID|State", f"{job_id}|COMPLETED"))
        return len(list(store.glob("jobs/*.parquet")))

    assert [import_job(job_id) for job_id in (1, 2, 3)] == [1, 2, 3]
    (store / "jobs" / "unknown.parquet").touch()
    os.utime(store / "jobs" / "unknown.parquet", (0, 0))
    monkeypatch.setattr(transactions, "RETENTION_TIME", timedelta())
    assert import_job(4) == 3
    assert (store / "jobs" / "unknown.parquet").exists()
    assert corehours.read_store_log(store)["undoable"].to_list() == [True, False, False, False]
    corehours.undo_store_changes(store)
    assert count_jobs(corehours.load(store)) == 3
