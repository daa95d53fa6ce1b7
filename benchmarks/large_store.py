"""Write a store with ten years of synthetic jobs of two clusters, and its site file. Prints the totals as JSON.

The job numbers of the clusters overlap, and those of the larger one wrap around and are used again.
"""

import argparse
import itertools
import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from corehours.model.schema import TIMESTAMP
from corehours.model.table_registry import conform_to_table
from corehours.store import transactions
from corehours.store.access import StoreWriter
from corehours.store.commits import Change

START, END = datetime(2017, 1, 1, tzinfo=UTC), datetime(2027, 1, 1, tzinfo=UTC)
FORTNIGHT_START = END - timedelta(days=14)
MAX_JOB_NUMBER = 100_000_000
USER_COUNT, ACCOUNT_COUNT = 6_000, 600
CORES_PER_NODE = 64
JOBS_PER_BATCH, BATCHES_PER_IMPORT = 150_000, 60
MAX_JOB_AGE = timedelta(days=5)  # the longest wait plus the longest duration

_SPAN = (END - START).total_seconds()
_STATES = {"completed": 0.78, "failed": 0.09, "cancelled": 0.07, "timeout": 0.04, "out_of_memory": 0.015}
_STATES["node_fail"] = 1 - sum(_STATES.values())
_SUBMISSION_SIZES = {1: 0.97, 4: 0.015, 10: 0.01, 50: 0.005}
_CORE_COUNTS = {1: 0.3, 4: 0.2, 8: 0.12, 16: 0.1, 32: 0.08, 64: 0.1, 128: 0.05, 256: 0.035, 1024: 0.015}
_WALLTIME_HOURS = np.array([1, 4, 12, 24, 48])
_NAMES = pl.Series(["run", "md", "relax", "align", "train", "wrf", "post", "job.sh", "scf", "interactive"])
_STALE_SHARE = 2e-5  # of the jobs, whose final record never arrived
_JOBS_PER_NODE = 18_000  # in ten years, which keeps about three quarters of the cores busy


class Cluster(NamedTuple):
    name: str
    job_share: float
    first_number: int
    number_span: int  # the numbers that it issues in ten years

    def count_nodes(self, job_count: int) -> int:
        return max(32, round(job_count * self.job_share / _JOBS_PER_NODE))


CLUSTERS = (Cluster("alpha", 0.7, 20_000_000, 130_000_000), Cluster("beta", 0.3, 1, 60_000_000))


def draw_keys(rng: np.random.Generator, shares: dict, count: int) -> np.ndarray:
    """Return `count` indices of the keys of `shares`."""
    return np.searchsorted(np.cumsum(list(shares.values()))[:-1], rng.random(count))


def draw_values(rng: np.random.Generator, shares: dict[int, float], count: int) -> np.ndarray:
    return np.array(list(shares))[draw_keys(rng, shares, count)]


def draw_jobs(rng: np.random.Generator, cluster: Cluster, count: int, first: float, last: float) -> pl.DataFrame:
    """Return the numeric properties of `count` jobs, submitted between the fractions `first` and `last` of the time."""
    submission = np.repeat(np.arange(count), draw_values(rng, _SUBMISSION_SIZES, count))[:count]
    submission_count = submission[-1] + 1
    first_row = np.searchsorted(submission, submission)
    position = first + (last - first) * first_row / count

    def share_in_array(values: np.ndarray) -> np.ndarray:
        return values[submission]

    # About a fifth of the users are active at a time, and a few of them submit most jobs.
    user_rank = (rng.random(submission_count) ** 4 * USER_COUNT / 5).astype(int)
    generation = (position * 4 + share_in_array(user_rank * 0.618 % 1)).astype(int)
    cores = share_in_array(draw_values(rng, _CORE_COUNTS, submission_count))
    walltime = share_in_array(rng.choice(_WALLTIME_HOURS, submission_count)) * 3600
    # Submissions are more frequent by day than by night.
    days = position * _SPAN / 86_400
    return pl.DataFrame(
        {
            "number": (cluster.first_number + (position * cluster.number_span).astype(int)) % MAX_JOB_NUMBER,
            "task": np.arange(count) - first_row,
            "is_array": share_in_array(np.bincount(submission) > 1),
            "submit": (START.timestamp() + (days + 0.12 * np.sin(2 * np.pi * days)) * 86_400).astype(int),
            "hold": np.where(rng.random(count) < 0.1, rng.exponential(3600, count), 0).astype(int),
            "wait": np.minimum(rng.lognormal(5, 2.3, count), 2 * 86_400).astype(int),
            "duration": (walltime * rng.random(count) ** 3).astype(int) + 1,
            "requested_walltime": walltime,
            "user_index": share_in_array(user_rank) * 5 + generation,
            "name_index": share_in_array(rng.integers(0, 400, submission_count)),
            "cores": cores,
            "has_gpus": share_in_array(rng.random(submission_count) < 0.08) & (cores <= CORES_PER_NODE),
            "state": pl.Series(list(_STATES)).gather(draw_keys(rng, _STATES, count)),
            "node_draw": rng.random(count),
            "load": rng.random(count) ** 0.4,
            "memory_share": rng.random(count) ** 2,
            "chance": rng.random(count),
        }
    )


def build_jobs(draws: pl.DataFrame, cluster: Cluster, node_count: int) -> pl.DataFrame:
    """Convert the result of `draw_jobs` to the records that an export at END has."""
    state, chance, cores, has_gpus = map(pl.col, ("state", "chance", "cores", "has_gpus"))
    now = pl.when(chance < _STALE_SHARE).then(pl.col("submit") + 600).otherwise(int(END.timestamp()))
    start = pl.col("submit") + pl.col("hold") + pl.col("wait")
    duration = pl.when(state == "timeout").then("requested_walltime").otherwise("duration")
    jobs = draws.lazy().with_columns(
        start=start,
        state=pl.when(start > now).then(pl.lit("pending"))
        .when(start + duration > now).then(pl.lit("running"))
        .otherwise(state),
        duration=pl.min_horizontal(duration, now - start).clip(0),
        nodes=(cores + CORES_PER_NODE - 1) // CORES_PER_NODE,
    )  # fmt: skip
    started = (state != "pending") & ((state != "cancelled") | (chance < 0.6))
    is_finished = ~state.is_in(["pending", "running"])
    has_usage = started & is_finished
    gpu_node_count = node_count // 16
    node_range = pl.when(has_gpus).then(gpu_node_count).otherwise(node_count - gpu_node_count - pl.col("nodes") + 1)
    first_node = (pl.col("node_draw") * node_range).cast(pl.Int64) + 1
    first_name, last_name = (
        node.cast(pl.String).str.zfill(4) for node in (first_node, first_node + pl.col("nodes") - 1)
    )
    prefix = pl.when(has_gpus).then(pl.lit(f"{cluster.name[0]}g")).otherwise(pl.lit(f"{cluster.name[0]}n"))
    account_index = (pl.col("user_index") // 50 * 5 + pl.col("user_index") % 5).cast(pl.String).str.zfill(3)
    number, duration, load = pl.col("number").cast(pl.String), pl.col("duration"), pl.col("load")
    gpus = pl.when(has_gpus).then((cores // 16).clip(1))
    memory = cores * 4 * 2**30

    def to_timestamp(seconds: pl.Expr) -> pl.Expr:
        return (seconds * 1_000_000).cast(TIMESTAMP)

    jobs = jobs.select(
        "state", "cores", "nodes", "requested_walltime",
        source=pl.lit("generator"),
        scheduler=pl.lit("slurm"),
        cluster=pl.lit(cluster.name),
        job_id=pl.when("is_array").then(pl.format("{}_{}", number, "task")).otherwise(number),
        array_id=pl.when("is_array").then(number),
        name=pl.format("{}{}", pl.lit(_NAMES).gather(pl.col("name_index") % 10), pl.col("name_index") // 10),
        user="u" + pl.col("user_index").cast(pl.String).str.zfill(4),
        group="g" + account_index,
        account="p" + account_index,
        queue=pl.when(has_gpus).then(pl.lit("gpu"))
        .when(cores < CORES_PER_NODE).then(pl.lit("shared"))
        .otherwise(pl.lit("compute")),
        qos=pl.when(pl.col("name_index") < 20).then(pl.lit("high")).otherwise(pl.lit("normal")),
        exit_code=pl.when(is_finished).then(state == "failed"),
        submit_time=to_timestamp(pl.col("submit")),
        eligible_time=to_timestamp(pl.col("submit") + pl.col("hold")),
        start_time=pl.when(started).then(to_timestamp(pl.col("start"))),
        end_time=pl.when(is_finished).then(to_timestamp(pl.col("start") + duration * started)),
        duration=duration * started,
        started=started,
        cut_id=False,
        node_list=pl.when(started & (pl.col("nodes") > 1)).then(pl.format("{}[{}-{}]", prefix, first_name, last_name))
        .when(started).then(prefix + first_name),
        requested_cores=cores,
        billing=cores,
        requested_memory=memory,
        allocated_memory=pl.when(started).then(memory),
        used_cpu_time=pl.when(has_usage).then((cores * duration * load).round()),
        cpu_time_complete=pl.when(has_usage).then(True),
        max_used_memory=pl.when(has_usage).then((memory * pl.col("memory_share")).cast(pl.Int64) // 4096 * 4096),
        memory_basis=pl.when(has_usage).then(pl.lit("job")),
        gpus=gpus,
        peak_gpus=pl.when(has_usage).then((gpus * load).round(2)),
        gpu_efficiency=pl.when(has_usage & has_gpus).then((load * chance).round(2)),
        consumed_energy=pl.when(has_usage & (cores >= CORES_PER_NODE) & (cluster == CLUSTERS[0]))
        .then((pl.col("nodes") * duration * (190 + 430 * load)).round()),
    )  # fmt: skip
    return conform_to_table(jobs, "jobs").collect()


def iter_batches(job_count: int, seed: int, since: datetime = START) -> Iterator[pl.DataFrame]:
    """Yield each cluster's jobs in the order of their submission. `since` omits those that ended earlier."""
    batch_count = math.ceil(job_count / JOBS_PER_BATCH)
    for index in range(batch_count):
        rng = np.random.default_rng([seed, index])
        first, last = index / batch_count, (index + 1) / batch_count
        size = job_count * (index + 1) // batch_count - job_count * index // batch_count
        first_count = round(size * CLUSTERS[0].job_share)
        for cluster, count in zip(CLUSTERS, (first_count, size - first_count), strict=True):
            draws = draw_jobs(rng, cluster, count, first, last)
            is_recent = pl.col("submit") >= (since - MAX_JOB_AGE).timestamp()
            draws = draws.filter(is_recent | (pl.col("chance") < _STALE_SHARE))
            yield build_jobs(draws, cluster, cluster.count_nodes(job_count)).remove(pl.col("end_time") < since)


def import_batches(store_directory: Path, batches: Iterator[pl.DataFrame]) -> dict[str, float]:
    """Import `batches` into a store, and return the number of their jobs and their core hours."""
    totals = {"jobs": 0, "core_hours": 0.0}
    transactions.create_store(store_directory)
    for first_batch in batches:
        with transactions.open_transaction(store_directory) as transaction:
            writer = StoreWriter(transaction)
            for jobs in itertools.chain([first_batch], itertools.islice(batches, BATCHES_PER_IMPORT - 1)):
                writer.add_rows("jobs", jobs)
                totals["jobs"] += jobs.height
                totals["core_hours"] += (jobs["cores"] * jobs["duration"]).sum() / 3600
            counts = writer.merge_tables()["jobs"]
            transaction.commit_change(Change("import", "generator", counts["added"], counts["updated"]))
    return totals


def write_site_file(site_path: Path, job_count: int) -> None:
    """Write the site file of a store of `job_count` jobs, and its two tables beside it."""
    accounts = [f"p{index:03}" for index in range(ACCOUNT_COUNT)]
    projects = [f"{account},department{index % 12},pi{index // 3}" for index, account in enumerate(accounts)]
    allocations = [
        f"{account},{year}-01-01,{year + 1}-01-01,{job_count // (5 + index // 5)},core_hours"
        for index, account in enumerate(accounts)
        for year in range(START.year, END.year + 1)
    ]
    site_path.with_name("projects.csv").write_text("\n".join(["account,department,pi", *projects, ""]))
    site_path.with_name("allocations.csv").write_text("\n".join(["account,since,until,amount,unit", *allocations, ""]))
    text = (
        "timezone: Europe/Berlin\ncurrency: EUR\nattributes: [projects.csv]\nallocations: allocations.csv\nclusters:\n"
    )
    for cluster in CLUSTERS:
        letter, node_count = cluster.name[0], cluster.count_nodes(job_count)
        hardware = f"cores: {CORES_PER_NODE}, threads_per_core: 1, memory: 256G, idle_watts: 190, peak_watts: 620"
        text += f"""\
  {cluster.name}:
    pue: 1.25
    carbon_intensity: 380
    node_groups:
      - {{nodes: "{letter}n[0001-{node_count - node_count // 16:04}]", queues: [compute, shared], {hardware}}}
      - {{nodes: "{letter}g[0001-{node_count // 16:04}]", queues: [gpu], {hardware},
         gpus: 4, gpu_idle_watts: 55, gpu_peak_watts: 400}}
    prices:
      - {{queue: compute, core_hour: 0.012, until: 2022-01-01}}
      - {{queue: compute, core_hour: 0.011, since: 2022-01-01}}
      - {{queue: shared, core_hour: 0.015}}
      - {{queue: gpu, gpu_hour: 0.90}}
"""
    site_path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, required=True, help="the number of jobs in the ten years")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fortnight", action="store_true", help="store only the jobs of the last 14 days")
    parser.add_argument("--site", type=Path, help="also write the site file to this path")
    parser.add_argument("--out", type=Path, required=True, help="the directory of the new store")
    options = parser.parse_args()
    if options.site:
        write_site_file(options.site, options.jobs)
    batches = iter_batches(options.jobs, options.seed, FORTNIGHT_START if options.fortnight else START)
    print(json.dumps(import_batches(options.out, batches)))


if __name__ == "__main__":
    main()
