"""Generate the seeded job log of a cluster, with or without faulty nodes and with what could be mistaken for them."""

import random
from datetime import UTC, datetime

import polars as pl

NODE_COUNT = 1000
BASE_FAILURE_RATE = 0.04
FAULTY_FAILURE_RATE = 0.3
FAULTY_SLOWDOWN = 1.3
SCENARIOS = {
    "healthy": "no faulty node",
    "favoured": "a user who fails 60% of their jobs runs 80% of them on two nodes",
    "confounded": "bursts of failures on single nodes, and a type of 200 nodes that is 30% slower",
    "faulty": "a failing node, a slow node, and a node that fails 80% of its jobs for a fifth of the log",
}
_USER_COUNT = 100
_BURST_LENGTH = 15
_DAYS = 90


def format_node_name(index: int) -> str:
    return f"n{index:04}"


def simulate_log(scenario: str, job_count: int, seed: int) -> tuple[pl.DataFrame, dict[str, str]]:
    """Return a table of jobs that `corehours.load` reads, and the name of each faulty node by its fault."""
    generator = random.Random(f"{scenario} {job_count} {seed}")

    def draw_uniform() -> pl.Series:
        return (pl.int_range(job_count, eager=True).shuffle(generator.getrandbits(32)) + 0.5) / job_count

    def draw_integer(limit: int | pl.Expr) -> pl.Expr:
        return (pl.lit(draw_uniform()) * limit).cast(pl.Int64)

    def includes_node(index: int) -> pl.Expr:
        return (first_node <= index) & (first_node + width > index)

    first_node, width, user, program = map(pl.col, ("first_node", "width", "user", "program"))
    # Each user has four programs. A tenth of the programs run on 2 to 8 nodes.
    jobs = pl.select(index=pl.int_range(job_count), program=draw_integer(4 * _USER_COUNT)).with_columns(
        user=program // 4, width=pl.when(program % 10 == 9).then(2 + program % 7).otherwise(1)
    )
    jobs = jobs.with_columns(first_node=draw_integer(NODE_COUNT + 1 - width))
    failure_rate, slowdown = pl.lit(BASE_FAILURE_RATE), pl.lit(1.0)
    failing, slow, temporary = generator.sample(range(NODE_COUNT), 3)
    faults = {}
    if scenario == "favoured":
        favoured_node = pl.when(draw_integer(2) == 0).then(failing).otherwise(slow)
        jobs = jobs.with_columns(
            pl.when(user == 0, draw_integer(5) > 0).then(favoured_node).otherwise(first_node).alias("first_node")
        )
        failure_rate = pl.when(user == 0).then(0.6).otherwise(failure_rate)
    elif scenario == "confounded":
        # A burst repeats the first of some consecutive jobs: the same program on the same nodes.
        burst = pl.col("index") // _BURST_LENGTH
        is_in_burst = burst % 100 == 0
        jobs = jobs.with_columns(
            pl.when(is_in_burst).then(pl.exclude("index").first().over(burst)).otherwise(pl.exclude("index"))
        )
        failure_rate = pl.when(is_in_burst).then(1.0).otherwise(failure_rate)
        slowdown = pl.when(first_node < 200).then(FAULTY_SLOWDOWN).otherwise(slowdown)
    elif scenario == "faulty":
        onset = generator.uniform(0, 0.8)
        is_in_episode = (pl.col("index") / job_count).is_between(onset, onset + 0.2)
        failure_rate = pl.when(includes_node(failing)).then(FAULTY_FAILURE_RATE).otherwise(failure_rate)
        failure_rate = pl.when(includes_node(temporary), is_in_episode).then(0.8).otherwise(failure_rate)
        slowdown = pl.when(includes_node(slow)).then(FAULTY_SLOWDOWN).otherwise(slowdown)
        faults = {
            "failing": format_node_name(failing),
            "slow": format_node_name(slow),
            "temporary": format_node_name(temporary),
        }

    # Durations are log-normal, with a standard deviation of 5% to 25% that depends on the program.
    normal = (draw_uniform().log() * -2).sqrt() * (draw_uniform() * 6.283185).cos()
    duration = (600 + 30 * program) * slowdown * (pl.lit(normal) * 0.05 * (1 + program % 5)).exp()
    state = (
        pl.when(draw_integer(20) == 0)
        .then(pl.lit("cancelled"))
        .when(failure_rate > draw_uniform())
        .then(pl.lit("failed"))
        .otherwise(pl.lit("completed"))
    )
    start = datetime(2026, 1, 1, tzinfo=UTC) + pl.duration(seconds=pl.col("index") * _DAYS * 86400 // job_count)
    table = jobs.select(
        job_id=pl.col("index").cast(pl.String),
        user=pl.format("user{}", user),
        name=pl.format("{}-{}", (program % 4).replace_strict(dict(enumerate(["md", "fit", "scan", "mesh"]))), "index"),
        state=state,
        start_time=start,
        end_time=start + pl.duration(seconds=duration.round()),
        cores=32 * width,
        node_list=format_node_list(first_node, width),
    )
    return table, faults


def format_node_list(first_node: pl.Expr, width: pl.Expr) -> pl.Expr:
    first, last = (index.cast(pl.String).str.zfill(4) for index in (first_node, first_node + width - 1))
    return pl.format("n[{}-{}]", first, last)
