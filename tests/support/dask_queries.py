"""A query during which a Dask worker is killed. As a script, it runs on workers that Slurm starts."""

import os
import signal
import sys
from pathlib import Path

import corehours
from corehours.model.partitions import map_partitions


def assert_survives_killed_worker(store, dask, marker):
    def count_jobs(partition):
        jobs = partition.jobs.select("entity").collect()
        if jobs["entity"].min() > 0 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return jobs.height

    trace, expected_jobs = corehours.load(store, dask=dask), corehours.load(store).jobs()
    assert sum(map_partitions(trace._selection, count_jobs)) == expected_jobs.height
    assert int(marker.read_text()) != os.getpid()
    assert trace.jobs().equals(expected_jobs)


def query_on_slurm_workers(store):
    from dask_jobqueue import SLURMCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with SLURMCluster(
        cores=1, memory="2GB", walltime="00:10:00", scheduler_options=options, log_directory=str(store.parent),
        worker_extra_args=["--host", "127.0.0.1"],
    ) as cluster:  # fmt: skip
        cluster.scale(jobs=2)
        cluster.wait_for_workers(2, timeout=100)
        assert_survives_killed_worker(store, cluster.scheduler_address, store.with_name("killed"))
    print("equal results")


if __name__ == "__main__":
    query_on_slurm_workers(Path(sys.argv[1]))
