"""Run benchmarks on this machine or through a batch scheduler, and compare and publish their results."""

from corehours.bench.api import (
    campaign,
    dry_run,
    fetch,
    find,
    idle_nodes,
    plan_nodes,
    run,
    screen,
    start,
    start_campaign,
)
from corehours.bench.listings import params, runs
from corehours.bench.run_handle import Run
lazy from corehours.bench.replays import replay, start_replay
lazy from corehours.bench.results.comparison import compare
lazy from corehours.bench.results.publication import publish

__all__ = [
    "Run",
    "campaign",
    "compare",
    "dry_run",
    "fetch",
    "find",
    "idle_nodes",
    "params",
    "plan_nodes",
    "publish",
    "replay",
    "run",
    "runs",
    "screen",
    "start",
    "start_campaign",
    "start_replay",
]
