"""Node health on small logs. Unless a test says otherwise, the jobs take turns on the nodes."""

import math
import runpy
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import corehours
from corehours.analysis.health.scan import compute_binomial_tail
from corehours.analysis.health.suspects import add_suspect_node, find_suspect_nodes
from corehours.errors import MissingDataError, UsageError
from support.samples import ROOT, select_rows

ORIGIN = datetime(2026, 3, 1, tzinfo=UTC)


def build_jobs(job_count, node_count=4, **columns):
    """Return a job for each minute. The value of a column is a constant, or a function of the row so far."""
    rows = []
    for index in range(job_count):
        row = {"index": index, "number": index % node_count, "node_list": f"cn{index % node_count}", "minute": index}
        row |= {"user": "ada", "name": "relax", "state": "completed", "duration": 600, "cores": 4}
        for name, value in columns.items():
            row[name] = value(row) if callable(value) else value
        rows.append(row)
    return rows


def load_jobs(rows, **options):
    start = ORIGIN + pl.duration(minutes="minute")
    table = pl.DataFrame(rows, infer_schema_length=None).with_columns(
        job_id=pl.row_index().cast(pl.String), start_time=start, end_time=start + pl.duration(seconds="duration")
    )
    return corehours.load(table.drop("index", "number", "minute"), timezone="UTC", **options)


def list_suspects(rows, **options):
    return load_jobs(rows, **options).node_health().filter(verdict="suspect")["node"].to_list()


def build_state_rule(condition, state="failed"):
    return lambda job: state if condition(job) else "completed"


FAIL_ON_CN2 = build_state_rule(lambda job: job["number"] == 2)


def test_thirteen_failures_on_one_node_are_suspect():
    result = load_jobs(build_jobs(52, state=FAIL_ON_CN2)).node_health()
    assert select_rows(result.head(2), "node jobs failed expected_failed verdict reason") == [
        ("cn2", 13, 13, 0, "suspect", "13 of 13 jobs failed, against 0.0 expected"),
        ("cn0", 13, 0, pytest.approx(13 * 13 / 39), "ok", None),
    ]
    assert result["p_value"].to_list() == pytest.approx([4 * 0.25**13, 1, 1, 1], rel=1e-5)


def test_burst_of_resubmissions_counts_once():
    burst = build_jobs(13, node_list="cn2", state="failed", minute=lambda job: 100 + job["index"])
    [node] = load_jobs(build_jobs(52) + burst).filter(node="cn2").node_health().rows(named=True)
    assert (node["failed"], node["verdict"]) == (13, "ok")
    assert "consecutive jobs of one user" in node["reason"]


@pytest.mark.parametrize("difference", [{"user": "grace"}, {"name": "backup"}, {"queue": "debug"}])
def test_jobs_that_only_ever_fail_are_no_evidence(difference):
    broken = build_jobs(13, node_list="cn2", state="failed", minute=lambda job: 4 * job["index"], **difference)
    assert list_suspects(build_jobs(52) + broken) == []


@pytest.mark.parametrize("state", ["cancelled", "timeout", "out_of_memory", "preempted"])
def test_other_states_are_not_failures(state):
    result = load_jobs(build_jobs(52, state=build_state_rule(lambda job: job["number"] == 2, state))).node_health()
    assert set(select_rows(result, "jobs failed verdict")) == {(13, 0, "ok")}


@pytest.mark.slow
def test_neighbours_of_a_faulty_node_are_not_suspect():
    def get_first_node(job):
        return job["index"] * 7 % 20

    jobs = build_jobs(
        600,
        node_list=lambda job: f"cn[{get_first_node(job)}-{get_first_node(job) + 2}]",
        state=build_state_rule(lambda job: 8 <= get_first_node(job) <= 10),
    )
    result = load_jobs(jobs).node_health()
    assert result.filter(verdict="suspect")["node"].to_list() == ["cn10"]
    assert "shared jobs" in result.filter(node="cn9")["reason"].item()


def test_clusters_with_equal_node_names_are_separate():
    trace = load_jobs(build_jobs(52, cluster="a") + build_jobs(52, cluster="b", state=FAIL_ON_CN2))
    assert select_rows(trace.node_health().filter(node="cn2"), "cluster failed verdict") == [
        ("b", 13, "suspect"),
        ("a", 0, "ok"),
    ]
    jobs = add_suspect_node(trace._selection.jobs.collect(), find_suspect_nodes(trace._selection))
    assert set(select_rows(jobs.drop_nulls("suspect_node"), "cluster node_list suspect_node")) == {("b", "cn2", "cn2")}


@pytest.mark.slow
def test_temporary_fault_is_found_and_dated():
    # Every 13th job fails throughout 100 days, which hides the 15 failures of days 40 to 42 in the total.
    def is_failed(job):
        return job["index"] % 13 == 0 or (job["number"] == 2 and 1920 <= job["index"] < 2040)

    trace = load_jobs(build_jobs(4800, 8, minute=lambda job: 30 * job["index"], state=build_state_rule(is_failed)))
    [suspect] = find_suspect_nodes(trace._selection).rows(named=True)
    assert suspect["node"] == "cn2"
    assert 35 < suspect["start"] / 86400 <= 40
    assert 42.5 <= suspect["end"] / 86400 < 48
    assert f"failed from {ORIGIN + timedelta(seconds=suspect['start']):%F} through" in suspect["reason"]
    assert set(trace.filter(since="2026-05-01").node_health()["verdict"]) == {"ok"}


def test_slow_node_is_compared_within_job_groups():
    long_jobs = build_jobs(40, name="long", node_list="cn0", duration=9000)
    result = load_jobs(
        build_jobs(52, duration=lambda job: 800 if job["number"] == 2 else 600) + long_jobs
    ).node_health()
    assert select_rows(result.filter(verdict="suspect"), "node failed slow expected_slow") == [("cn2", 0, 13, 0)]


@pytest.mark.slow
def test_slower_node_type_is_not_suspect():
    def get_number(job):
        return job["index"] * 11 % 40

    def build_log(slow_numbers):
        return build_jobs(
            1000,
            node_list=lambda job: f"cn{get_number(job)}",
            duration=lambda job: 800 if get_number(job) in slow_numbers else 600,
        )

    assert list_suspects(build_log(range(10, 18))) == []
    assert sorted(list_suspects(build_log(range(10, 13)))) == ["cn10", "cn11", "cn12"]


@pytest.mark.slow
def test_node_with_other_hardware_is_compared_with_its_type(write_file):
    jobs = build_jobs(52, cluster="orion", duration=lambda job: 800 if job["number"] == 3 else 600)
    groups = "[{nodes: 'cn[0-2]', cores: 64}, {nodes: cn3, cores: 16}]"
    site = write_file(f"clusters: {{orion: {{node_groups: {groups}}}}}", name="site.yaml")
    assert list_suspects(jobs) == ["cn3"]
    assert list_suspects(jobs, site=site) == []


@pytest.mark.parametrize("selection", [{"node": "cn2"}, {"user": "grace"}, {"state": "failed"}])
def test_selection_chooses_rows_but_not_the_baseline(selection):
    trace = load_jobs(build_jobs(52, state=FAIL_ON_CN2) + build_jobs(1, user="grace", node_list="cn2"))
    assert trace.filter(**selection).node_health().rows() == trace.node_health().head(1).rows()


def test_node_without_comparison_has_null_figures():
    result = load_jobs(build_jobs(5, 1, state="failed")).node_health()
    assert select_rows(result, "failed expected_failed p_value slow verdict") == [(5, None, None, None, "ok")]


def test_empty_selection_and_source_without_nodes():
    trace = load_jobs(build_jobs(8))
    assert trace.filter(since="2030-01-01").node_health().schema == trace.node_health().schema
    with pytest.raises(MissingDataError, match="does not record the nodes"):
        load_jobs(build_jobs(8, node_list=None)).node_health()


@pytest.mark.slow
def test_screening_list_has_references_on_one_cluster():
    jobs = build_jobs(160, 8, cluster="a", state=FAIL_ON_CN2)
    assert load_jobs(jobs).list_nodes_to_screen() == "cn[1-3]"
    trace = load_jobs(jobs + [job | {"cluster": "b"} for job in jobs])
    with pytest.raises(UsageError, match=r"several clusters \(a, b\)"):
        trace.list_nodes_to_screen()
    assert trace.filter(where="cluster = 'b'").list_nodes_to_screen() == "cn[1-3]"


@pytest.mark.parametrize(("trials", "events", "rate"), [(10, 10, 0.5), (100, 15, 0.04), (500, 260, 0.45)])
def test_binomial_tail(trials, events, rate):
    terms = (math.comb(trials, k) * rate**k * (1 - rate) ** (trials - k) for k in range(events, trials + 1))
    assert compute_binomial_tail(trials, events, trials * rate) == pytest.approx(sum(terms))


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["healthy", "favoured", "confounded", "faulty"])
@pytest.mark.parametrize("seed", [1, 2])
def test_simulation_of_1000_nodes_names_exactly_the_faulty_ones(scenario, seed):
    simulate_log = runpy.run_path(ROOT / "benchmarks" / "node_simulation.py")["simulate_log"]
    jobs, faults = simulate_log(scenario, 100_000, seed)
    assert set(corehours.load(jobs).node_health().filter(verdict="suspect")["node"]) == set(faults.values())
