"""Analyses give the same results on a Dask cluster, also if a worker dies."""

import gc
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import corehours
from corehours.errors import SchedulerError
from support import dask_queries
from support.labs import Lab, wait_until
from support.partitioned_sources import ANALYSES, FILTERS, assert_same_outcome, generate_jobs, run_analysis, write_site
from support.samples import CORPUS

pytestmark = pytest.mark.slow


@contextmanager
def start_local_cluster(directory):
    """Yield the scheduler file of a cluster of two workers, which run in another directory than the client."""
    scheduler_file = directory / "scheduler.json"
    dask = [sys.executable, "-m", "dask"]
    options = ["--scheduler-file", scheduler_file, "--host", "127.0.0.1", "--no-dashboard"]
    worker = [*dask, "worker", *options, "--nthreads", "1", "--no-nanny"]
    commands = [[*dask, "scheduler", *options, "--port", "0", "--dashboard-address", "127.0.0.1:0"], worker, worker]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    processes = [subprocess.Popen(command, cwd="/", env=environment, stderr=subprocess.DEVNULL) for command in commands]
    try:
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        yield scheduler_file
    finally:
        gc.collect()  # This closes the clients, which would otherwise try to reconnect.
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A relative path to a store with several partitions."""
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "60")
    monkeypatch.setattr("corehours.store.clustering.ROWS_PER_FILE", 30)
    monkeypatch.chdir(tmp_path)
    corehours.import_into("store", generate_jobs(5))
    return "store"


@pytest.mark.timeout(400)
def test_results_equal_those_of_one_process(store, tmp_path, caplog, run_cli):
    site = write_site(tmp_path)
    with start_local_cluster(tmp_path) as scheduler_file:
        dask_queries.assert_survives_killed_worker(store, scheduler_file, tmp_path / "killed")
        for analysis, filters in zip(ANALYSES, [*FILTERS.values()] * 3, strict=False):
            expected = run_analysis(analysis, store, filters, caplog, site=site)
            assert_same_outcome(
                run_analysis(analysis, store, filters, caplog, site=site, dask=scheduler_file), expected
            )
        corehours.import_into(store, CORPUS / "radical" / "local-1.103-one-pilot.tar.gz")
        assert (
            run_cli("utilization", store, "--dask", scheduler_file).stdout == run_cli("utilization", store).stdout != ""
        )


@pytest.mark.cluster
@pytest.mark.timeout(600)
def test_query_on_workers_that_slurm_runs(store, tmp_path):
    lab = Lab("slurm")
    with lab.start_cluster():
        # The lab has its own network, so the client runs inside it.
        variables = ("COREHOURS_PARTITION_ROWS=60", "COREHOURS_SITE=none")
        output = lab.run_command("env", *variables, sys.executable, "-P", dask_queries.__file__, tmp_path / store)
    assert output == "equal results"


def test_missing_scheduler_file_is_an_error(tmp_path):
    with pytest.raises(SchedulerError, match=r"cannot connect to the Dask scheduler .*No such file"):
        corehours.load(generate_jobs(1, 3), dask=tmp_path / "scheduler.json")
