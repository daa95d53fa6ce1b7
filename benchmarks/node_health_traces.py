"""Assign the jobs of real logs to simulated nodes, and show what `nodes health` names without and with a faulty node.

The jobs keep their users, times and outcomes, so failures come in bursts as they really do. Each job takes the first
free cores, so a burst lands on one node. Unnamed jobs are named by their time limit, so that slowness is tested too.
"""

import argparse
import heapq
import random
from pathlib import Path

import polars as pl
from node_simulation import FAULTY_FAILURE_RATE

import corehours
from corehours.model.nodelists.node_ranges import compute_selected_fraction

CORES_PER_NODE = (1, 8, 32)
MAX_JOB_CORES = 256
MIN_FAULTY_NODE_JOBS = 100
COLUMNS = ("job_id", "user", "name", "queue", "state", "start_time", "end_time", "cores", "requested_walltime")


def assign_nodes(jobs: pl.DataFrame, cores_per_node: int) -> pl.DataFrame:
    """Add a `node_list` to `jobs`, which are in order of start. The machine has as many cores as they need."""
    free_cores = list(range(100_000))  # a heap
    running: list[tuple[object, list[int]]] = []
    node_lists = []
    for start_time, end_time, core_count in jobs.select("start_time", "end_time", "cores").rows():
        while running and running[0][0] <= start_time:
            for core in heapq.heappop(running)[1]:
                heapq.heappush(free_cores, core)
        cores = [heapq.heappop(free_cores) for _ in range(core_count)]
        heapq.heappush(running, (end_time, cores))
        node_lists.append(f"n[{','.join(map(str, sorted({core // cores_per_node for core in cores})))}]")
    return jobs.with_columns(node_list=pl.Series(node_lists))


def inject_fault(jobs: pl.DataFrame, node: str, generator: random.Random) -> pl.DataFrame:
    ran_on_node = compute_selected_fraction(jobs["node_list"], [node]) > 0
    is_hit = pl.Series([generator.random() < FAULTY_FAILURE_RATE for _ in range(jobs.height)])
    return jobs.with_columns(state=pl.when(ran_on_node & is_hit).then(pl.lit("failed")).otherwise("state"))


def find_suspects(jobs: pl.DataFrame) -> list[str]:
    return corehours.load(jobs, site="none").node_health().filter(verdict="suspect")["node"].to_list()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+", help="job logs, such as those of the Parallel Workloads Archive")
    generator = random.Random(1)
    for path in parser.parse_args().logs:
        jobs = corehours.load(path, site="none").jobs().select(COLUMNS).drop_nulls(["start_time", "end_time"])
        jobs = jobs.filter(pl.col("cores").is_between(1, MAX_JOB_CORES)).sort("start_time", maintain_order=True)
        limit_name = pl.col("requested_walltime").cast(pl.String).str.replace_many([*"0123456789"], [*"ghijklmnop"])
        jobs = jobs.with_columns(pl.col("name").fill_null(limit_name))
        for cores_per_node in CORES_PER_NODE:
            assigned_jobs = assign_nodes(jobs, cores_per_node)
            nodes = corehours.load(assigned_jobs, site="none").node_health()
            print(f"{path.name}, {jobs.height:,} jobs on {nodes.height:,} nodes")
            print("  as recorded:", nodes.filter(verdict="suspect").select("node", "reason").rows())
            node = generator.choice(nodes.filter(pl.col("jobs") >= MIN_FAULTY_NODE_JOBS)["node"].sort())
            print(f"  with a fault on {node}:", find_suspects(inject_fault(assigned_jobs, node, generator)), flush=True)


if __name__ == "__main__":
    main()
