"""A small random centre, and the analyses whose results must not depend on how its jobs are partitioned."""

import logging
import warnings
from datetime import UTC, datetime, timedelta
from random import Random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours.errors import CorehoursError

START = datetime(2026, 1, 20, tzinfo=UTC)
SITE = """
timezone: Europe/Berlin
attributes: [projects.csv]
allocations: allocations.csv
clusters:
  east:
    pue: 1.2
    carbon_intensity: 300
    node_groups:
      - {nodes: "cn[1-6]", queues: [cpu], cores: 64, memory: 256G, idle_watts: 100, peak_watts: 400}
      - {nodes: "cn[7-8]", queues: [cpu, gpu], cores: 64, memory: 256G, gpus: 16, idle_watts: 100, peak_watts: 400,
         gpu_idle_watts: 40, gpu_peak_watts: 300}
    outages: [{nodes: cn3, since: 2026-02-01, until: 2026-02-03}]
    prices: [{core_hour: 0.02, until: 2026-02-10}, {core_hour: 0.03, since: 2026-02-10}]
  west:
    node_groups: [{nodes: "cn[1-8]", queues: [cpu, gpu], cores: 64, gpus: 16}]
"""
PROJECTS = "account,department,since,until\np0,physics,,2026-02-05\np0,earth,2026-02-05,\np1,physics,,\np2,earth,,\n"
ALLOCATIONS = (
    "account,since,until,amount,unit\np0,2026-01-01,2027-01-01,90000,core_hours\np1,2026-01-01,2027-01-01,50,cost\n"
)

FILTERS = {
    "all": {},
    "week": {"since": "2026-02-01", "until": "2026-02-08"},
    "since": {"since": "2026-02-12"},
    "user": {"user": "u1"},
    "queue": {"queue": "gpu", "where": "cluster = 'east'"},
    "nodes": {"node": "cn[2-3]", "until": "2026-02-15"},
    "attribute": {"where": "department = 'earth'"},
    "aggregate": {"where": pl.col("cores") > pl.col("cores").mean()},
    "name": {"name": "md*", "event": "start"},
    "array": {"job": "1040,1007"},
}
ANALYSES = {
    "jobs": lambda trace: trace.jobs().drop("source").sort("cluster", "job_id"),
    "events": lambda trace: trace.events().drop("source").sort(pl.all()),
    "info": lambda trace: trace.info(),
    "validate": lambda trace: trace.validate(capacity=20),
    "sql": lambda trace: trace.sql("SELECT user, sum(cost) AS c, median(wait) AS w FROM jobs GROUP BY 1 ORDER BY 1"),
    "usage": lambda trace: trace.usage(),
    "usage by period": lambda trace: trace.usage("department", every="week"),
    "usage compared": lambda trace: trace.usage("queue", every="8d", compare="previous"),
    "usage by node": lambda trace: trace.usage(["cluster", "node"]),
    "utilization": lambda trace: trace.utilization(by="user"),
    "utilization summary": lambda trace: trace.utilization(summary=True),
    "utilization by period": lambda trace: trace.utilization(every="1d"),
    "utilization at an instant": lambda trace: trace.utilization(at="2026-02-07T10:00"),
    "utilization by attribute": lambda trace: trace.utilization(by=["department", "node"], every="week"),
    "utilization of GPUs": lambda trace: trace.utilization(resource="gpu", by="cluster", summary=True),
    "energy": lambda trace: trace.energy("account", every="week"),
    "budget": lambda trace: trace.budget("2026-02-20"),
    "waste": lambda trace: trace.waste(),
    "waste totals": lambda trace: trace.waste(["account", "cause"]),
    "node health": lambda trace: trace.node_health(),
    "concurrency": lambda trace: trace.concurrency(count="cores"),
}


def generate_jobs(seed, job_count=160):
    """Return jobs in the order of their submission. Some are pending, running, cancelled early, or share a node."""
    random, rows = Random(seed), []
    for index in range(job_count):
        submit_time = START + timedelta(seconds=index * 16_000 + random.randrange(9000))
        eligible_time = submit_time + timedelta(seconds=random.choice([0, 0, 900]))
        start_time = eligible_time + timedelta(seconds=int(random.lognormvariate(7, 2)))
        state = random.choice(["completed"] * 14 + ["failed"] * 3 + ["timeout", "cancelled", "pending", "running"])
        started = state not in ("pending", "cancelled")
        duration = random.choice([0, 40, 3000, 30_000, 200_000]) + random.randrange(2) * random.randrange(999)
        cores, gpus = random.choice([1, 4, 16]), random.choice([None, None, 2])
        node = random.randint(7, 8) if gpus else random.randint(1, 7)
        node_count = 2 if cores > 1 and not gpus and random.random() < 0.3 else 1
        array_id = str(1000 + index // 8 * 8) if index // 8 % 5 == 0 else None
        run = {
            "start_time": start_time,
            "duration": duration,
            "node_list": f"cn[{node}-{node + 1}]" if node_count > 1 else f"cn{node}",
            "used_cpu_time": cores * duration * random.random(),
            "max_used_memory": random.randrange(2**28, 2**33),
            "consumed_energy": random.choice([None, 300.0 * duration + 1]),
        }
        end_time = None if state in ("pending", "running") else start_time + timedelta(seconds=duration * started)
        rows.append(
            {
                "scheduler": "slurm", "cluster": "west" if index % 4 == 3 and not array_id else "east",
                "job_id": f"{array_id}_{index % 8}" if array_id else str(1000 + index), "array_id": array_id,
                "name": random.choice(["md1", "md2", "relax"]), "user": f"u{(index // 50 + random.randrange(2)) % 4}",
                "account": f"p{random.randrange(4)}", "queue": "gpu" if gpus else "cpu", "state": state,
                "started": started, "submit_time": submit_time, "eligible_time": eligible_time, "end_time": end_time,
                "cores": cores, "nodes": node_count, "gpus": gpus, "requested_walltime": 30 * 86_400,
                "requested_memory": 2**35, "memory_basis": "job", "cpu_time_complete": True,
                **(run if started else dict.fromkeys(run)),
            }
        )  # fmt: skip
    return pl.DataFrame(rows, infer_schema_length=None)


def write_site(directory):
    for name, text in {"site.yaml": SITE, "projects.csv": PROJECTS, "allocations.csv": ALLOCATIONS}.items():
        (directory / name).write_text(text)
    return directory / "site.yaml"


def run_analysis(name, source, filters, caplog, **load_options):
    """Return the result of one of ANALYSES, or its error message, and the set of its warnings and notes."""
    caplog.clear()
    with warnings.catch_warnings(record=True, action="always") as caught, caplog.at_level(logging.INFO, "corehours"):
        try:
            result = ANALYSES[name](corehours.load(source, **load_options).filter(**filters))
        except CorehoursError as error:
            result = str(error)
    notes = {record.message for record in caplog.records if record.name == "corehours"}
    return result, notes | {str(warning.message) for warning in caught}


def assert_same_outcome(actual, expected):
    (actual_result, actual_messages), (expected_result, expected_messages) = actual, expected
    if isinstance(expected_result, str) or isinstance(actual_result, str):
        pytest.fail(f"the analysis failed: {actual_result}, {expected_result}")
    assert_frame_equal(actual_result, expected_result, rel_tol=1e-9, abs_tol=1e-6)
    assert actual_messages == expected_messages
