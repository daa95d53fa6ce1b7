"""Node screening, and the job outcomes that require the real Slurm of lab/."""

import json
import re
import time
from contextlib import contextmanager

import pytest

from corehours import bench
from support.definitions import NUMBER_METRIC, write_definition, write_platform
from support.labs import CLUSTER_MARKS, Lab, wait_until
from support.samples import select_rows

pytestmark = CLUSTER_MARKS

SLURM = Lab("slurm")
LAB_NODES = "node[0006-0008,0020-0021,0030]"
# As in a real parallel benchmark, the rate is that of the slowest node.
PRINT_RATE = """srun sh -c '[ "$SLURMD_NODENAME" = "$slow" ] && echo 70 || echo 100' | sort -n | sed 's/^/rate=/;q'"""


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with SLURM.start_cluster():
        yield


def wait_for_idle_nodes(node_count=6):
    wait_until(lambda: len(bench.idle_nodes(scheduler="slurm")) == node_count)


@contextmanager
def set_node_state(node, state):
    SLURM.run_command("scontrol", "update", f"NodeName={node}", f"State={state}", "Reason=test")
    try:
        yield
    finally:
        SLURM.run_command("scontrol", "update", f"NodeName={node}", "State=RESUME")
        wait_for_idle_nodes()


def screen_nodes(run_cli, tmp_path, slow_node):
    """Return the result of `bench screen`, and the verdicts other than `ok` by node."""
    metrics = {"rate": {"pattern": "rate=(.*)", "better": "higher"}}
    definition = write_definition(tmp_path, PRINT_RATE, parameters={"slow": slow_node}, metrics=metrics)
    result = run_cli("bench", "screen", definition, "--slice=2", "--output=json")
    return result, {row["node"]: row["verdict"] for row in json.loads(result.stdout) if row["verdict"] != "ok"}


def test_screening_reports_slow_node_without_draining_it(run_cli, tmp_path):
    wait_for_idle_nodes()
    result, verdicts = screen_nodes(run_cli, tmp_path, "node0008")
    assert (result.exit_status, verdicts) == (1, {"node0008": "slow"})
    assert "scontrol update NodeName=node0008 State=DRAIN" in result.stderr
    wait_for_idle_nodes()
    result, verdicts = screen_nodes(run_cli, tmp_path, "none")
    assert (result.exit_status, verdicts) == (0, {})


@pytest.mark.parametrize("slow_node", ["node0021", "node0030"])
def test_screening_covers_odd_node_count(run_cli, tmp_path, slow_node):
    with set_node_state("node0006", "DRAIN"):
        wait_for_idle_nodes(5)
        plan = run_cli("nodes", "plan", "all4", "--output=json").rows
        assert [row["node_list"] for row in plan] == ["node[0007-0008,0020-0021]", "node[0008,0020-0021,0030]"]
        _, verdicts = screen_nodes(run_cli, tmp_path, slow_node)
        assert verdicts == {"node0006": "untested", slow_node: "slow"}


def test_node_spec_selects_node_count_or_list(tmp_path):
    definition = write_definition(
        tmp_path, "echo n=$($LAUNCHER printenv SLURMD_NODENAME | sort -u | wc -l)", metrics=NUMBER_METRIC
    )
    results = bench.run(definition, nodes=["3", "node[0007,0030]"])
    assert select_rows(results, "nodes n") == [(3, 3), (2, 2)]
    assert results["node_list"][1] == "node[0007,0030]"


def start_long_job(tmp_path, **options):
    """Return a run and the id of its running job, which completes only after a requeue."""
    script = 'touch "$SOURCE_DIR/started"; [ -n "$SLURM_RESTART_COUNT" ] || sleep 200; echo n=5'
    run = bench.start(write_definition(tmp_path, script, metrics=NUMBER_METRIC), **options)
    run.detach()
    wait_until((tmp_path / "started").exists)
    return run, run.status()["job_id"][0]


def test_run_waits_for_requeued_job(tmp_path):
    run, job_id = start_long_job(tmp_path)
    SLURM.run_command("scontrol", "requeue", job_id)
    wait_until(lambda: run.engine.advance() or "PENDING" in SLURM.run_command("squeue", "-hj", job_id, "-o%T"))
    time.sleep(2)  # for the first attempt to reach the accounting
    run.engine.advance()
    SLURM.run_command("scontrol", "update", f"JobId={job_id}", "StartTime=now")
    assert select_rows(run.wait(), "n state job_id") == [(5, "completed", job_id)]


def test_node_failure_ends_run(tmp_path):
    run, _ = start_long_job(tmp_path, nodes="node0020", platform=write_platform(tmp_path, options=["--no-requeue"]))
    with set_node_state("node0020", "DOWN"):
        assert select_rows(run.wait(), "state reason") == [("node_fail", "a node failed")]


def test_job_for_drained_node_fails(tmp_path):
    with set_node_state("node0021", "DRAIN"):
        results = bench.run(write_definition(tmp_path, "true"), nodes="node0021")
    [(state, reason)] = select_rows(results, "state reason")
    assert state == "failed"
    assert re.search("cannot start: node0021 .*drained", reason)


def test_job_larger_than_partition_fails_and_leaves_queue(tmp_path):
    results = bench.run(write_definition(tmp_path, "true"), nodes="7")
    assert results["state"].to_list() == ["failed"]
    assert SLURM.run_command("squeue", "-h") == ""


def test_run_adapts_to_submit_limit(tmp_path):
    modify_qos = ["sacctmgr", "-i", "modify", "qos", "normal", "set"]
    SLURM.run_command(*modify_qos, "MaxSubmitJobsPerUser=4")
    try:
        results = bench.run(
            write_definition(tmp_path, "echo n=$x", parameters={"x": list(range(10))}, metrics=NUMBER_METRIC)
        )
    finally:
        SLURM.run_command(*modify_qos, "MaxSubmitJobsPerUser=-1")
    assert select_rows(results, "n state") == [(x, "completed") for x in range(10)]
    assert results["job_id"].str.extract("^([0-9]+)").n_unique() >= 3


@pytest.mark.parametrize(
    ("benchmark", "options", "lab_nodes_by_recorded_nodes"),
    [
        ("sumsq", {"nodes": ["2", LAB_NODES], "custom": {"variant_v": "0"}}, {"cn[10,13-17]": LAB_NODES}),
        (
            "nodescan",
            {"nodes": "node0006 node0007", "set": {"row": 1, "col": 1}},
            {"cn01": "node0006", "cn02": "node0007"},
        ),
    ],
)
def test_unclebench_slurm_platform_gives_recorded_table(unclebench, benchmark, options, lab_nodes_by_recorded_nodes):
    bench.fetch(benchmark)
    results = bench.run(benchmark, platform="toyslurm", **options)
    expected = (unclebench / "expected" / f"{benchmark}-toyslurm-w.csv").read_text()
    for recorded_nodes, lab_nodes in lab_nodes_by_recorded_nodes.items():
        expected = expected.replace(recorded_nodes, lab_nodes)
    assert bench.find().as_defined().write_csv() == expected
    assert results["node_list"][-1] == list(lab_nodes_by_recorded_nodes.values())[-1]
    assert results["job_id"].str.contains("^[0-9]+$").all()


def test_unclebench_job_cancelled_by_scancel_ends_run(unclebench):
    bench.fetch("nodescan")
    run = bench.start("nodescan", platform="toyslurm", custom={"row": "1", "col": "1", "executable": "sleep 200"})
    wait_until(lambda: run.engine.advance() or not run.engine.is_local_only)
    SLURM.run_command("scancel", run.status()["job_id"][0])
    assert run.wait()["state"].to_list() == ["cancelled"]
