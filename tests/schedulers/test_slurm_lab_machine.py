"""The history of a changing machine in a store, against the real Slurm of lab/."""

from datetime import UTC, datetime, timedelta

import pytest

import corehours
from support.labs import CLUSTER_MARKS, Lab, wait_until
from support.samples import select_rows

pytestmark = CLUSTER_MARKS

SLURM = Lab("slurm")
NEW_NODE = (
    "NodeName=node0040 NodeAddr=127.0.0.1 Port=17040 Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=16000"
)


def run_job(*options):
    SLURM.run_command("-u", "ada", "sbatch", "--wait", "--output=/dev/null", "--time=5", *options, "--wrap=sleep 3")
    wait_until(lambda: "RUNNING" not in SLURM.run_command("sacct", "-anPX", "-o", "State"))


def wait_for_event(text):
    command = ["sacctmgr", "-nP", "show", "event", "start=now-1hour", "format=nodename,end,tres"]
    wait_until(lambda: text in SLURM.run_command(*command), timeout=400)


def add_node():
    """Add node0040 to the partition `compute`, which requires a restart of the controller."""
    path = SLURM.directory / "etc/slurm.conf"
    partition = "PartitionName=compute Nodes="
    path.write_text(path.read_text().replace(partition, f"{NEW_NODE}\n{partition}node0040,"))
    (SLURM.directory / "spool/node0040").mkdir()
    SLURM.run_command("slurmctld")  # It terminates the running controller.
    SLURM.run_command("unshare", "--uts", "sh", "-c", "hostname node0040 && exec slurmd -N node0040")
    wait_for_event("cpu=36")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Import before and after one node is drained and another is added."""
    store = tmp_path_factory.mktemp("machine") / "store"
    with SLURM.start_cluster():
        wait_for_event("cpu=32")
        run_job("-n3")
        corehours.import_into(store)
        SLURM.run_command("scontrol", "update", "NodeName=node0030", "State=DRAIN", "Reason=test")
        wait_for_event("node0030|")
        run_job("-N2", "--partition=gpu", "--gres=gpu:1")
        corehours.import_into(store)
        add_node()
        run_job("-n4", "--nodelist=node0040")
        corehours.import_into(store)
        yield store


@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ({}, {"summary": True}),
        ({}, {"summary": True, "resource": "gpu"}),
        ({}, {"summary": True, "by": "node"}),
        ({}, {"summary": True, "by": "queue"}),
        ({"queue": "compute"}, {"every": "2s"}),
    ],
)
def test_store_equals_the_live_query(store, filters, options):
    stored = corehours.load(store)
    live = corehours.load(until=stored.utilization(summary=True)["end_time"].item())
    assert (
        stored.filter(**filters).utilization(**options).rows() == live.filter(**filters).utilization(**options).rows()
    )


def test_store_matches_sreport(store):
    summary = corehours.load(store).utilization(summary=True)
    [(provided, busy, down, start, end)] = select_rows(summary, "provided busy down start_time end_time")
    # sreport has only whole hours, in which it extends the current state: 36 cores, of which 4 are drained.
    first_hour = start.replace(minute=0, second=0)
    last_hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
    bounds = [f"{hour:%Y-%m-%dT%H:%M:%S}" for hour in (first_hour, last_hour)]
    SLURM.run_command("env", "TZ=UTC", "sacctmgr", "-i", "rollup", *bounds)
    report = ["sreport", "-nP", "-t", "seconds", "cluster", "utilization", f"start={bounds[0]}", f"end={bounds[1]}"]
    output = SLURM.run_command("env", "TZ=UTC", *report, "format=reported,allocated,down")
    remainder = (last_hour - end).total_seconds()
    assert min(busy, down) > 0
    assert [*map(int, output.split("|"))] == [provided + 36 * remainder, busy, down + 4 * remainder]
