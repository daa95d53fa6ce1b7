"""The conversion of jobs, nodes and the site's policy to the inputs of the event loop."""

import math

import numpy as np
import polars as pl
import pytest

from corehours.errors import MissingDataError
from corehours.model.scheduling import RunningLimit, Scheduling
from corehours.model.site import Site
from corehours.simulation.conversion import build_jobs, build_machine, fetch_jobs
from corehours.simulation.policies import build_policy
from support.site_files import load_site_jobs, write_site

GIB = 2**30
DAY = 86400
# The origin of the clock is 2026-03-01.
SITE = """
timezone: UTC
clusters:
  orion:
    node_groups:
      - {nodes: cn01, queues: [cpu], cores: 4, memory: 8G, until: 2026-03-11}
      - {nodes: cn01, queues: [cpu, long], cores: 8, memory: 16G, since: 2026-03-11}
      - {nodes: cn02, queues: [cpu], cores: 8, memory: 8G}
      - {nodes: gpu01, queues: [renamed], cores: 2, gpus: 2, since: 2026-03-21}
    outages:
      - {nodes: "cn[01-02]", since: 2026-03-15, until: 2026-03-16}
"""
JOBS = pl.DataFrame(
    {"user": ["ada", "bob", "bob", None], "account": ["a", "a", "b", "b"], "queue": ["cpu", "gpu", "gpu", None]}
).with_columns(qos=pl.lit(None, pl.String))


def test_nodes_have_their_largest_size_and_outages_for_the_rest(tmp_path):
    selection = load_site_jobs(write_site(tmp_path, SITE))._selection
    machine = build_machine(selection, "orion")
    assert machine.node_names.tolist() == ["cn01", "cn02", "gpu01"]
    assert machine.cores.tolist() == [8, 8, 2]
    assert machine.memory.tolist() == [16 * GIB, 8 * GIB, math.inf]
    assert machine.gpus.tolist() == [0, 0, 2]
    # No node lists the queue `gpu`, so it has the node that its job ran on.
    assert dict(zip(machine.queue_names, machine.queue_nodes.astype(int).tolist(), strict=True)) == {
        "cpu": [1, 1, 0], "long": [1, 0, 0], "renamed": [0, 0, 1], "gpu": [0, 0, 1], None: [1, 1, 1],
    }  # fmt: skip
    assert [(item.start / DAY, item.end / DAY, item.nodes.tolist(), item.share) for item in machine.outages] == [
        (-math.inf, 10, [0], 0.5), (-math.inf, 20, [2], 1), (14, 15, [0, 1], 1),
    ]  # fmt: skip
    assert build_jobs(fetch_jobs(selection), machine).queue.tolist() == [0, 0, 3]


def test_machine_needs_a_capacity_or_nodes(tmp_path):
    selection = load_site_jobs(write_site(tmp_path))._selection
    assert build_machine(selection, "orion", 64).cores.tolist() == [64]
    with pytest.raises(MissingDataError, match="the size of cluster 'orion' is unknown"):
        build_machine(selection, "orion")


def test_memory_is_ignored_if_the_scheduler_overcommitted_it(tmp_path):
    path = write_site(tmp_path, "clusters: {orion: {node_groups: {nodes: cn01, cores: 4, memory: 8G}}}")
    lines = [f"{index}|2026-03-01T00:00:00|2026-03-01T01:00:00|1|8G" for index in (1, 2)]
    for job_count, expected in ((1, 8 * GIB), (2, math.inf)):
        path.with_name("sacct.txt").write_text("\n".join(["JobID|Start|End|NCPUS|ReqMem", *lines[:job_count], ""]))
        assert build_machine(load_site_jobs(path)._selection, "orion").memory.tolist() == [expected]


def test_job_arrives_when_it_is_eligible(load_lines):
    trace = load_lines(
        "JobID|State|Submit|Eligible|Start|End|NCPUS",
        "1|COMPLETED|2026-03-01T00:00:00|2026-03-01T00:00:40|2026-03-01T00:01:00|2026-03-01T00:02:00|2",
        "2|COMPLETED|2026-03-01T00:00:10|Unknown|2026-03-01T00:01:00|2026-03-01T00:03:00|2",
    )
    assert fetch_jobs(trace._selection).select("submit", "arrival", "duration").rows() == [
        (-60, -20, 60),
        (-50, -50, 120),
    ]


def build_site_policy(priority=None, **settings):
    return build_policy(Site(scheduling={None: Scheduling(**settings)}), "orion", JOBS, priority=priority)


def list_limited_jobs(policy):
    """Return the kind and the value of each finite maximum, and the jobs that count against it."""
    return sorted(
        (kind, maximum, np.flatnonzero(limit.groups == group).tolist())
        for limit in policy.limits
        for kind in ("max_cores", "max_jobs")
        for group, maximum in enumerate(getattr(limit, kind))
        if maximum < math.inf
    )


def test_more_selectors_replace_a_maximum_on_the_same_columns():
    limits = (
        RunningLimit(per=("user",), max_cores=10, max_jobs=2),
        RunningLimit({"user": ("ada",)}, max_cores=20),
        RunningLimit({"account": ("a", "b")}, max_cores=30),
        RunningLimit({"account": ("b",)}, max_cores=40),
        RunningLimit({"qos": ("high",)}, max_cores=50),
    )
    assert list_limited_jobs(build_site_policy(limits=limits)) == [
        ("max_cores", 10, [1, 2]), ("max_cores", 20, [0]), ("max_cores", 30, [0, 1, 2, 3]), ("max_cores", 40, [2, 3]),
        ("max_jobs", 2, [0]), ("max_jobs", 2, [1, 2]),
    ]  # fmt: skip


def test_weights_select_multifactor_priority_unless_it_is_overridden():
    settings = {"fair_share_weight": 5, "shares": {"bob": 3, "eve": 2}, "queue_priorities": {"gpu": 7}, "half_life": 0}
    priority = build_site_policy(**settings).priority
    assert (priority.age_weight, priority.fair_share_weight, priority.half_life) == (0, 5, math.inf)
    assert priority.shares[priority.share_groups].tolist() == [2, 3, 3, 2]
    assert priority.offsets.tolist() == [0, 7, 7, 0]
    assert build_site_policy("fifo", **settings).priority.offsets is None
    assert build_site_policy("multifactor").priority.age_weight == 1
