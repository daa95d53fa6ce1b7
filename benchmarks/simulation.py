"""Time `simulate` against `usage`, and the event loop alone, also with a long queue. Takes about three minutes."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from timing import COREHOURS, Command, Target, build_parser, check_targets, measure_alternately

from corehours.simulation.inputs import Jobs, Limit, Machine, Policy, Priority
from corehours.simulation.schedule import run_schedule

NODE_COUNT = 2000
CORES_PER_NODE = 64
NODE_MEMORY = 384 * 2**30
POOL_CORES = 8192
USER_COUNT = 500
EPOCH = 1_767_225_600  # 2026-01-01
LOAD = 0.85
SITE = f"""clusters:
  orion:
    node_groups:
      - {{nodes: "cn[0001-{NODE_COUNT}]", queues: [batch], cores: {CORES_PER_NODE}, memory: 384G}}
"""


def generate_jobs(job_count: int, total_cores: int, seed: int) -> tuple[Jobs, np.ndarray]:
    """Return jobs that load `total_cores` at the density of a million a year on 2,000 nodes, and their users."""
    generator = np.random.default_rng(seed)
    # Most jobs share a node, and the others take up to a quarter of the machine.
    exponents = np.arange(int(np.log2(total_cores / 4)) + 1)
    weights = np.minimum(1, 0.6 ** (exponents - 6))
    cores = 2 ** generator.choice(exponents, job_count, p=weights / weights.sum())
    duration = np.minimum(generator.lognormal(9, 1.5, job_count), 2 * 86400).round() + 1
    time_limit = np.minimum(np.ceil(duration * generator.uniform(1, 5, job_count) / 1800) * 1800, 2 * 86400 + 1)
    # Arrivals follow the time of day.
    days = np.sort(generator.uniform(0, (cores * duration).sum() / total_cores / LOAD / 86400, job_count))
    arrival = ((days + 0.1 * np.sin(2 * np.pi * days)) * 86400).round()
    memory = cores * generator.choice([1.0, 2.0, 4.0], job_count) * 2**30
    nodes = np.maximum(cores // CORES_PER_NODE, 1)
    jobs = Jobs(arrival=arrival, duration=duration, time_limit=time_limit, cores=cores, nodes=nodes, memory=memory)
    return jobs, generator.zipf(1.2, job_count) % USER_COUNT


def write_log(path: Path, jobs: Jobs, users: np.ndarray) -> Path:
    """Write `jobs` as sacct output, in which none waited."""

    def format_times(offsets: np.ndarray) -> pl.Series:
        return pl.from_epoch(pl.Series(EPOCH + offsets).cast(pl.Int64)).dt.strftime("%Y-%m-%dT%H:%M:%S")

    columns = {
        "JobID": np.arange(len(jobs)) + 1,
        "User": "user" + pl.Series(users).cast(pl.String),
        "Submit": format_times(jobs.arrival),
        "Start": format_times(jobs.arrival),
        "End": format_times(jobs.arrival + jobs.duration),
        "TimelimitRaw": np.ceil(jobs.time_limit / 60).astype(int),
        "NCPUS": jobs.cores,
        "NNodes": jobs.nodes,
        "ReqMem": pl.Series(jobs.memory / 2**30).cast(pl.Int64).cast(pl.String) + "G",
    }
    constants = {"Cluster": pl.lit("orion"), "Partition": pl.lit("batch"), "State": pl.lit("COMPLETED")}
    pl.DataFrame(columns).with_columns(**constants).write_csv(path, separator="|")
    return path


def measure_loop(jobs: Jobs, machine: Machine, policy: Policy, round_count: int) -> float:
    """Return the least CPU time of `run_schedule`, which includes the layout of the loop's arrays."""
    durations = []
    for _ in range(round_count):
        start_time = time.thread_time()
        run_schedule(jobs, machine, policy)
        durations.append(time.thread_time() - start_time)
    return min(durations)


def build_nodes(node_count: int) -> Machine:
    return Machine(
        cores=np.full(node_count, CORES_PER_NODE),
        memory=np.full(node_count, float(NODE_MEMORY)),
        gpus=np.zeros(node_count),
        queue_nodes=np.ones((1, node_count), bool),
    )


def measure_queue_growth(seed: int) -> list[Target]:
    """Return the time for 100,000 simultaneous jobs over that for 25,000. It would be 16 if it were quadratic."""
    machines = {"pool": Machine.from_cores(POOL_CORES), "nodes": build_nodes(POOL_CORES // CORES_PER_NODE)}
    durations: dict[str, list[float]] = {}
    for job_count in (25_000, 100_000):
        jobs, users = generate_jobs(job_count, POOL_CORES, seed)
        jobs = replace(jobs, arrival=np.zeros(job_count))
        multifactor = Priority(age_weight=1, size_weight=1, fair_share_weight=1, share_groups=users)
        policies = {name: Policy(backfill=name) for name in ("fcfs", "easy", "conservative")}
        policies["multifactor"] = Policy(priority=multifactor)
        policies["limits"] = Policy(limits=(Limit(groups=users, max_jobs=5),))
        for machine_name, machine in machines.items():
            for policy_name, policy in policies.items():
                name = f"{policy_name}, {machine_name}"
                durations.setdefault(name, []).append(measure_loop(jobs, machine, policy, 1))
                print(f"{f'{job_count:,} queued jobs, {name}':48}{durations[name][-1]:8.2f} s", flush=True)
    return [Target(f"fourfold queue, {name}", large / small, "<=", 7) for name, (small, large) in durations.items()]


def compare_with_usage(name: str, source: list[str | Path], options: list[str], round_count: int) -> float:
    commands: dict[str, Command] = {
        f"usage, {name}": [COREHOURS, "usage", *source],
        f"simulate, {name}": [COREHOURS, "simulate", *source, "--no-calibrate", *options],
    }
    usage, simulate = measure_alternately(commands, round_count).values()
    return simulate.seconds / usage.seconds


def main() -> None:
    options = build_parser(__doc__).parse_args()
    pool_jobs, pool_users = generate_jobs(300_000, POOL_CORES, options.seed)
    # The first round compiles the loop, if no cache has it.
    seconds = measure_loop(pool_jobs, Machine.from_cores(POOL_CORES), Policy(), options.rounds + 1)
    targets = [Target("EASY loop, million jobs a second", len(pool_jobs) / seconds / 1e6, ">=", 1)]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        log = write_log(directory / "pool.txt", pool_jobs, pool_users)
        ratio = compare_with_usage("300,000 jobs", [log], [f"--capacity={POOL_CORES}"], options.rounds)
        targets.append(Target("simulate / usage, 300,000 jobs", ratio, "<=", 2))
        log = write_log(directory / "year.txt", *generate_jobs(1_000_000, NODE_COUNT * CORES_PER_NODE, options.seed))
        (site := directory / "site.yaml").write_text(SITE)
        ratio = compare_with_usage("2,000 nodes", [log, "--site", site], ["--priority=multifactor"], options.rounds)
        targets.append(Target("simulate / usage, 2,000 nodes", ratio, "<=", 10))
    check_targets([*targets, *measure_queue_growth(options.seed)])


if __name__ == "__main__":
    main()
