"""The causes and totals of `waste` that need the nodes' hardware, prices, or many jobs."""

import json
import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import corehours
from corehours.model.anonymization import anonymize_selection
from support.backtest import run_backtest
from support.samples import GIB, select_rows
from support.site_files import write_site

pytestmark = pytest.mark.slow

SITE = """
    timezone: UTC
    attributes: [projects.csv]
    clusters:
      orion:
        node_groups:
          - {nodes: "cn[01-40]", cores: 32, threads_per_core: 1, memory: 128G, idle_watts: 160, peak_watts: 480}
          - {nodes: gpu01, cores: 32, threads_per_core: 1, memory: 256G, idle_watts: 320, peak_watts: 640,
             gpus: 4, gpu_idle_watts: 50, gpu_peak_watts: 400}
        prices:
          - {core_hour: 0.1, gpu_hour: 2}
"""
PROJECTS = "account,department,since,until\nclimate,Earth,,2026-03-01T05:00\nclimate,Physics,2026-03-01T05:00,\n"
START_TIME = datetime(2026, 3, 1, tzinfo=UTC)
GPU_JOB = {"node_list": "gpu01", "gpus": 1, "gpu_efficiency": 0.9, "unused_gpus": 0}


def build_job(*, hours=10, busy_cores=None, memory=32, peak=24, start_time=START_TIME, **columns):
    """Return a job that is efficient by default. `memory` and `peak` are in GiB."""
    job = {"user": "ada", "account": "climate", "cluster": "orion", "name": "md", "state": "completed", "cores": 8}
    job |= {"nodes": 1, "node_list": "cn01", "requested_walltime": 12 * 3600, **columns}
    return job | {
        "start_time": start_time,
        "end_time": start_time + timedelta(hours=hours),
        "used_cpu_time": (busy_cores or job["cores"]) * hours * 3600.0,
        "cpu_time_complete": True,
        "requested_memory": memory * GIB,
        "max_used_memory": peak * GIB,
        "memory_basis": "job",
    }


@pytest.fixture
def load_jobs(tmp_path):
    def load(*jobs, site=SITE):
        frame = pl.DataFrame(jobs, infer_schema_length=None).with_columns(job_id=pl.int_range(1, pl.len() + 1))
        return corehours.load(frame, site=site and write_site(tmp_path, site, projects=PROJECTS), timezone="UTC")

    return load


def test_five_stage_workflow_has_five_groups_also_when_anonymized(load_jobs):
    names = ["nf-ALIGN_(s{})", "nf-SORT_(s{})", "stage1_{}", "stage2_{}", "plot{}"]
    jobs = [build_job(name=name.format(index), busy_cores=1) for name in names for index in range(20)]
    trace = load_jobs(*jobs, site=None)
    assert select_rows(trace.waste(), "name jobs") == [
        (name, 20) for name in ("ALIGN", "SORT", "plot*", "stage1*", "stage2*")
    ]
    anonymized = corehours.Trace(anonymize_selection(trace._selection)).waste()
    assert anonymized["jobs"].to_list() == [20] * 5
    assert anonymized["name"].str.contains("^job[0-9]+$").all()


def test_no_text_suggests_more_cores_than_were_requested(load_jobs):
    exclusive_job = {"cores": 128, "requested_cores": 32}
    jobs = [build_job(**exclusive_job, busy_cores=30), build_job(**exclusive_job, busy_cores=106)]
    assert select_rows(load_jobs(*jobs, site=None).waste(), "suggested_cores suggestion") == [
        (None, "128 cores allocated for a request of 32, and 30.0 busy; use all of them, or request shared nodes")
    ]


def test_job_without_a_duration_is_no_evidence(load_jobs):
    trace = load_jobs(build_job(busy_cores=1), build_job(hours=0) | {"used_cpu_time": 0.5}, site=None)
    assert trace.waste()["suggested_cores"].to_list() == [1]


@pytest.mark.parametrize(("busy_cores", "expected_cores"), [(28, 28), (29, None)])
def test_suggestion_differs_from_the_request_by_a_tenth(load_jobs, busy_cores, expected_cores):
    trace = load_jobs(build_job(cores=32, busy_cores=1), build_job(cores=32, busy_cores=busy_cores), site=None)
    assert trace.waste()["suggested_cores"].to_list() == [expected_cores]


@pytest.mark.parametrize(
    ("durations", "other_jobs", "expected_minutes"),
    [
        ([1] * 4, [], None),
        ([1] * 5, [], 540),  # 75% of 12 h
        ([1] * 9, [], 540),
        ([1] * 10, [], 80),  # 60 min x (1.2 + 1/10) is 78 min.
        ([0.7, 1.1] * 5, [], 120),  # The variation is 0.23; 66 min x 1.3 + 2 x 12.6 min is 111 min.
        ([0.6, 1.1] * 5, [], 540),  # The variation is 0.31.
        ([0.01] * 10, [], 540),
        ([1.3] * 149, [], None),
        ([2.5] * 150, [], 190),  # 150 min x (1.2 + 1/150) is 181 min.
        ([3.1] * 150, [], None),
        ([1] * 10, [build_job(state="cancelled")], None),
        ([1] * 10, [build_job(hours=1, requested_walltime=2 * 3600)], None),
    ],
)
def test_shorter_time_limit_needs_evidence_and_loses_no_hours(load_jobs, durations, other_jobs, expected_minutes):
    waste = load_jobs(*(build_job(hours=hours) for hours in durations), *other_jobs, site=None).waste()
    rows = select_rows(waste, "jobs lost_core_hours suggested_walltime excess_requested_core_hours")
    if expected_minutes is None:
        assert rows == []
    else:
        excess_core_hours = len(durations) * 8 * (12 - expected_minutes / 60)
        assert rows == [pytest.approx((len(durations), 0, expected_minutes * 60, excess_core_hours))]


@pytest.mark.parametrize(
    ("job_count", "submit_interval_minutes", "expected_limits"), [(150, 10, [9 * 3600]), (149, 10, []), (150, 9, [])]
)
def test_unnamed_jobs_need_a_day_of_evidence(load_jobs, job_count, submit_interval_minutes, expected_limits):
    times = (START_TIME + timedelta(minutes=index * submit_interval_minutes) for index in range(job_count))
    jobs = (build_job(name=None, hours=1, submit_time=time, start_time=time) for time in times)
    assert load_jobs(*jobs, site=None).waste()["suggested_walltime"].to_list() == expected_limits


@pytest.mark.parametrize(
    ("job_count", "expected_limit", "expected_reason"),
    [(5, "9:00:00", ", but they are too few, too short or too different for a safe lower limit"), (10, "1:20:00", "")],
)
def test_explain_and_waste_suggest_the_same_time_limit(load_jobs, job_count, expected_limit, expected_reason):
    trace = load_jobs(*[build_job(hours=1)] * job_count, site=None)
    expected_text = (
        f"request a time limit of {expected_limit} instead of 12:00:00 for the same work; "
        f"the longest of {job_count} jobs took 1:00:00{expected_reason}"
    )
    assert trace.waste()["suggestion"].to_list() == [expected_text]
    assert trace.explain("1").filter(finding="oversized_time_limit")["message"].to_list() == [expected_text]


def test_backtest_counts_jobs_with_a_larger_request_separately(load_jobs):
    later_time = START_TIME + timedelta(days=1)
    later_job = {"submit_time": later_time, "start_time": later_time}
    trace = load_jobs(
        *[build_job(hours=1, submit_time=START_TIME)] * 10,
        *[build_job(hours=1, **later_job)] * 6,
        build_job(hours=2, **later_job),
        *[build_job(hours=20, requested_walltime=24 * 3600, **later_job)] * 3,
        site=None,
    )
    results = run_backtest(trace, part_count=2)
    assert [(result.advised_jobs, result.killed_jobs) for result in results] == [(7, 1), (10, 4)]


@pytest.mark.parametrize(
    ("peaks", "other_jobs", "expected_memory"),
    [
        ([10] * 4, [], 15 * GIB),  # 10 x (1.2 + 1/4)
        ([2, 6, 10], [], 24 * GIB),  # 10 x (1.2 + 1/3) + 2 x 4
        ([10] * 4, [build_job(state="out_of_memory", memory=100)], None),
    ],
)
def test_memory_headroom_follows_the_evidence(load_jobs, peaks, other_jobs, expected_memory):
    waste = load_jobs(*(build_job(memory=100, peak=peak) for peak in peaks), *other_jobs, site=None).waste()
    assert waste.filter(cause="oversized_memory")["suggested_memory"].to_list() == [expected_memory]


def test_memory_advice_fits_the_fullest_node(load_jobs):
    nodes = json.dumps([{"node": "cn01", "max_used_memory": 9 * GIB}, {"node": "cn02", "max_used_memory": GIB}])
    trace = load_jobs(build_job(nodes=2, node_list="cn[01-02]", memory=100, peak=10, node_usage=nodes), site=None)
    assert trace.waste()["suggested_memory"].to_list() == [40 * GIB]  # 2 x 9 x 2.2


@pytest.mark.parametrize(("memory", "expected_memory"), [(100, 128 * GIB), (120, None)])
def test_larger_memory_request_fits_the_nodes(load_jobs, memory, expected_memory):
    trace = load_jobs(build_job(state="out_of_memory", memory=memory), build_job(memory=128, peak=120))
    assert trace.waste()["suggested_memory"].to_list() == [expected_memory]


def test_unused_nodes_are_not_counted_again_as_idle_cores(load_jobs):
    job = build_job(cores=128, nodes=4, node_list="cn[01-04]", unused_nodes=3, busy_cores=8)
    assert select_rows(load_jobs(job).waste(), "cause lost_core_hours suggested_nodes suggested_cores") == [
        ("unused_nodes", 960, 1, 32),
        ("idle_cores", 240, None, 8),
    ]


@pytest.mark.parametrize(
    ("memory", "site", "expected_rows"),
    [(32, SITE, [("too_many_nodes", 0, 1)]), (300, SITE, [("too_many_nodes", 0, 3)]), (400, SITE, []), (32, None, [])],
)
def test_too_many_nodes_follows_from_the_size_of_the_nodes(load_jobs, memory, site, expected_rows):
    trace = load_jobs(build_job(cores=32, nodes=4, node_list="cn[01-04]", memory=memory, peak=memory), site=site)
    assert select_rows(trace.waste(), "cause lost_core_hours suggested_nodes") == expected_rows


@pytest.mark.parametrize(
    ("columns", "site", "expected_rows"),
    [
        # The 16 cores beyond its GPU's share belong to two other GPUs.
        ({"cores": 24, "busy_cores": 6}, SITE, [("too_many_cores_per_gpu", 180, 20, 18)]),
        ({"cores": 24, "busy_cores": 6}, None, [("idle_cores", 180, 0, None)]),
        ({"cores": 24}, SITE, []),
        ({"memory": 256}, SITE, [("too_much_memory_per_gpu", 60, 30, 6)]),
        # The cores already block two of the three GPUs that the memory blocks.
        (
            {"cores": 24, "busy_cores": 6, "memory": 256},
            SITE,
            [("too_many_cores_per_gpu", 180, 20, 18), ("too_much_memory_per_gpu", 15, 10, 1.5)],
        ),
    ],
)
def test_oversized_request_of_a_gpu_job_blocks_other_gpus(load_jobs, columns, site, expected_rows):
    waste = load_jobs(build_job(**GPU_JOB, **columns), site=site).waste()
    assert select_rows(waste, "cause lost_core_hours lost_gpu_hours lost_cost") == expected_rows


@pytest.mark.parametrize(
    ("load", "unused_gpus", "expected_rows"), [(0.2, 3, [(32, 1)]), (0.2, 0, [(32, None)]), (0.7, 1, [(10, 3)])]
)
def test_mean_gpu_load_takes_precedence_over_the_peak(load_jobs, load, unused_gpus, expected_rows):
    job = build_job(**GPU_JOB | {"gpus": 4, "gpu_efficiency": load, "unused_gpus": unused_gpus, "peak_gpus": 4.0})
    assert select_rows(load_jobs(job, site=None).waste(), "lost_gpu_hours suggested_gpus") == expected_rows


def test_totals_split_cost_and_energy_at_a_change_of_department(load_jobs):
    trace = load_jobs(build_job(state="failed"), build_job(node_list="cn02", busy_cores=2, memory=64, peak=10))
    # The failed job drew 120 W. The other loses 60 and 10 core hours, at an idle power of 5 W per core.
    assert select_rows(trace.waste("cause"), "cause lost_core_hours lost_cost lost_energy_kwh") == [
        ("failed", 80, 8, 1.2),
        ("idle_cores", 60, 6, 0.3),
        ("oversized_memory", 10, 1, 0.05),
    ]
    assert select_rows(trace.waste("department"), "department jobs lost_core_hours lost_cost") == [
        ("Earth", 2, 75, 7.5),
        ("Physics", 2, 75, 7.5),
    ]
    assert trace.filter(where="department = 'Physics'").waste()["lost_core_hours"].to_list() == [40, 30, 5]


def test_totals_count_the_jobs_with_an_unknown_loss(load_jobs):
    totals = load_jobs(build_job(state="failed"), build_job(peak=1), site=None).waste("user")
    assert select_rows(totals, "jobs lost_core_hours unassessed_jobs lost_cost lost_energy_kwh") == [
        (2, 80, 1, None, None)
    ]


def test_failures_on_a_suspect_node_are_not_blamed_on_the_user(load_jobs):
    nodes = random.Random(1).choices(range(1, 41), k=600)
    jobs = [
        build_job(
            node_list=f"cn{node:02d}",
            state="failed" if node == 7 or index == 0 else "completed",
            start_time=START_TIME + timedelta(hours=10 * index),
        )
        for index, node in enumerate(nodes)
    ]
    waste = load_jobs(*jobs, site=None).waste()
    assert select_rows(waste, "cause jobs") == [("suspect_node", nodes.count(7)), ("failed", 1)]
    assert "on cn07;" in waste["suggestion"][0]
