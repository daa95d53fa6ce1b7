"""Utilization of batch jobs, checked against a brute-force count and against `usage`."""

import logging
import time
from collections import Counter
from datetime import UTC, datetime
from itertools import batched

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import corehours
from corehours import CorehoursWarning, UsageError
from support.chart_specs import install_fake_vega_bundle
from support.job_records import JOB_HEADER, format_job
from support.samples import MONTH_END, format_timestamp, select_rows

# The cost of an example lies in its queries, not in its size, so these tests draw few examples of many jobs.
# user, start, duration, suspended time, cores
SUSPENDED_JOBS = st.tuples(
    st.sampled_from(["ada", "grace"]), st.integers(0, 50), st.integers(0, 30), st.integers(0, 9), st.integers(1, 8)
)
# start, duration, first node, node count
WIDE_JOBS = st.tuples(st.integers(0, 9), st.integers(1, 9), st.integers(0, 200), st.integers(1, 200))


@settings(max_examples=10)
@given(st.lists(SUSPENDED_JOBS, min_size=8, max_size=16), st.integers(0, 40), st.integers(1, 50), st.integers(1, 20))
def test_all_views_match_the_cores_held_in_each_second(load_lines, jobs, since, window_length, bin_width):
    until = since + window_length
    cores_by_user_and_second, lines = Counter(), []
    for job_id, (user, start, duration, suspended_time, cores) in enumerate(jobs):
        end = start + duration + suspended_time
        lines.append(format_job(job_id, start, end, cores=cores, elapsed=duration, user=user))
        for second in range(max(start, since), min(end, until)):
            cores_by_user_and_second[user, second] += cores * duration / (end - start)
    selected_user = jobs[0][0]
    busy_cores = [cores_by_user_and_second[selected_user, second] for second in range(since, until)]
    provided = 64 * window_length
    trace = load_lines(JOB_HEADER, *lines, since=format_timestamp(since), until=format_timestamp(until))
    trace = trace.filter(user=selected_user)

    assert trace.usage()["core_hours"].sum() * 3600 == pytest.approx(sum(busy_cores))
    assert trace.usage(every=bin_width)["core_hours"].sum() * 3600 == pytest.approx(sum(busy_cores))
    [summary] = select_rows(trace.utilization(capacity=64, summary=True), "provided busy idle")
    assert summary == pytest.approx((provided, sum(busy_cores), provided - cores_by_user_and_second.total()))
    for by in (None, "user"):
        assert trace.utilization(capacity=64, by=by)["seconds"].sum() == pytest.approx(provided)
    bin_means = [sum(cores) / len(cores) for cores in batched(busy_cores, bin_width, strict=False)]
    assert trace.utilization(capacity=64, every=bin_width)["busy"].to_list() == pytest.approx(bin_means)
    assert trace.utilization(capacity=64, at=format_timestamp(since))["busy"].item() == pytest.approx(busy_cores[0])


@pytest.mark.parametrize("selected_nodes", [range(400), range(50, 190)], ids=["all nodes", "some nodes"])
@settings(max_examples=4)
@given(jobs=st.lists(WIDE_JOBS, min_size=6, max_size=12))
def test_wide_jobs_are_divided_evenly_among_their_nodes(load_lines, jobs, selected_nodes):
    cores_by_node_and_second, lines = Counter(), []
    for job_id, (start, duration, first_node, node_count) in enumerate(jobs):
        node_list = f"n[{first_node}-{first_node + node_count - 1}]"
        lines.append(format_job(job_id, start, start + duration, cores=2 * node_count, nodes=node_list))
        nodes = [f"n{node}" for node in range(first_node, first_node + node_count) if node in selected_nodes]
        cores_by_node_and_second.update({(node, start + offset): 2 for node in nodes for offset in range(duration)})
    assume(cores_by_node_and_second)
    origin = min(start for start, *_ in jobs)
    trace = load_lines(JOB_HEADER, *lines).filter(node=f"n[{selected_nodes[0]}-{selected_nodes[-1]}]")

    busy_rows = select_rows(trace.utilization(by="node", every=1).filter(activity="busy"), "node time amount")
    assert {(node, origin + time): round(cores, 6) for node, time, cores in busy_rows} == cores_by_node_and_second
    seconds_by_node = Counter()
    for (node, _), cores in cores_by_node_and_second.items():
        seconds_by_node[node] += cores
    total_rows = select_rows(trace.utilization(by="node").drop_nulls("node"), "node seconds")
    assert {node: round(seconds, 6) for node, seconds in total_rows} == seconds_by_node
    changes = trace.concurrency(count="nodes").rows()
    for second, node_count in Counter(second for _, second in cores_by_node_and_second).items():
        assert [count for time, count in changes if origin + time <= second][-1] == node_count


def test_running_job_counts_up_to_the_time_of_its_record(load_lines):
    trace = load_lines(JOB_HEADER, format_job(1, 0, None, cores=2, elapsed=100, state="RUNNING"))
    assert select_rows(trace.utilization(capacity=4, summary=True), "provided busy") == [(400, 200)]


def test_unknown_work_is_null_with_a_warning(load_lines):
    job_without_cores = load_lines("JobID|User|Elapsed", "1|ada|01:00:00")
    with pytest.warns(CorehoursWarning, match="exclude 1 job"):
        assert job_without_cores.utilization(summary=True)["busy"].item() is None
    job_without_gpus = load_lines(JOB_HEADER, format_job(1, 0, 9))
    with pytest.warns(CorehoursWarning, match="no job has a GPU count"):
        assert job_without_gpus.utilization(resource="gpu", capacity=2, summary=True)["idle"].item() is None


def test_source_without_timestamps_has_totals_but_no_window(load_lines):
    trace = load_lines("JobID|State|Elapsed|NCPUS", "1|FAILED|00:01:00|2")
    assert select_rows(trace.utilization(), "activity seconds") == [("failed", 120), ("idle", None)]
    with pytest.raises(UsageError, match="Start and End"):
        trace.utilization(capacity=4)


def test_queue_and_node_filters_limit_the_capacity(load_lines):
    trace = load_lines(
        JOB_HEADER,
        format_job(1, 0, 100, cores=8, nodes="n[1-4]"),
        format_job(2, 0, 50, cores=2, queue="gpu", nodes="g1"),
    )
    gpu_queue = trace.filter(queue="gpu").utilization(capacity=2)
    assert select_rows(gpu_queue, "activity seconds") == [("completed", 100), ("idle", 100)]
    one_node = trace.filter(node="n[4-9]")
    assert one_node.utilization(summary=True)["busy"].item() == 200
    assert one_node.usage()["core_hours"].item() * 3600 == pytest.approx(200)


def test_jobs_of_another_cluster_occupy_no_capacity(load_lines):
    trace = load_lines(
        "JobID|Cluster|State|NCPUS|Start|End",
        "1|a|COMPLETED|4|2024-01-01T00:00:00|2024-01-01T01:00:00",
        "1|b|COMPLETED|9|2024-01-01T00:30:00|2024-01-01T05:00:00",
    )
    summary = trace.filter(where="cluster = 'a'").utilization(capacity=8, summary=True)
    assert select_rows(summary, "utilization other") == [(0.5, 0)]


def test_time_series_has_a_row_for_each_group_and_for_idle(load_lines):
    trace = load_lines(JOB_HEADER, format_job(1, 0, 20, cores=2), format_job(2, 10, 20, user="grace"))
    assert select_rows(trace.utilization(capacity=4, by="user", every=10), "time user activity amount") == [
        (0, "ada", "busy", 2),
        (0, None, "idle", 2),
        (10, "ada", "busy", 2),
        (10, "grace", "busy", 1),
        (10, None, "idle", 1),
    ]


def test_exceeded_capacity_warns_and_idle_is_not_negative(load_lines):
    trace = load_lines(JOB_HEADER, format_job(1, 0, 10, cores=8))
    with pytest.warns(CorehoursWarning, match="more was held than was provided"):
        assert trace.utilization(capacity=4, summary=True)["idle"].item() == 0


def test_values_outside_the_recorded_window_are_null():
    with pytest.warns(CorehoursWarning, match="outside the recorded window"):
        result = corehours.load(MONTH_END).utilization(capacity=16, at="2030-01-01")
    assert select_rows(result, "busy idle") == [(None, None)]


def test_summary_by_node_requires_a_capacity_for_each_node(load_lines):
    with pytest.raises(UsageError, match="requires a capacity for each node"):
        load_lines(JOB_HEADER, format_job(1, 0, 20)).utilization(capacity=4, by="node", summary=True)


@pytest.mark.parametrize(
    ("options", "expected_notes"),
    [
        ({}, ["the capacity is unknown"]),
        ({"capacity": 4}, []),
        ({"resource": "gpu"}, ["the number of GPUs is unknown"]),
    ],
)
def test_note_names_the_capacity_that_is_missing(load_lines, caplog, options, expected_notes):
    trace = load_lines(f"{JOB_HEADER}|AllocTRES", f"{format_job(1, 0, 20)}|gres/gpu=1")
    with caplog.at_level(logging.INFO, "corehours"):
        trace.utilization(**options)
    notes = [message.partition("unknown")[0] + "unknown" for message in caplog.messages if "unknown" in message]
    assert notes == expected_notes


@pytest.fixture
def fake_vega_bundle(monkeypatch):
    yield from install_fake_vega_bundle(monkeypatch)


@pytest.mark.usefixtures("fake_vega_bundle")
def test_report_does_not_request_the_capacity_that_was_passed(write_file, tmp_path, run_cli):
    accounting = write_file(f"{JOB_HEADER}|AllocTRES", f"{format_job(1, 0, 20)}|gres/gpu=1")
    stderr = run_cli("report", accounting, "--capacity", "4", "-o", tmp_path / "report.html").stderr
    assert "the number of GPUs is unknown" in stderr
    assert "the capacity is unknown" not in stderr


def test_duration_in_at_counts_back_from_now(load_lines):
    now = int(time.time())
    trace = load_lines(
        "JobID|State|Start|End|NCPUS",
        f"1|COMPLETED|{now - 18_000}|{now - 9000}|2",
        f"2|COMPLETED|{now - 9000}|{now}|8",
    )
    assert [trace.utilization(at=at)["busy"].item() for at in ("1h", "3600")] == [8, 2]


def test_instant_has_no_timestamp_if_the_source_has_no_date(load_lines):
    with pytest.warns(corehours.CorehoursWarning, match="no jobs or events"):
        trace = load_lines("JobID|State|Start|End|NCPUS")
    assert trace.utilization(at=60).select("time", "timestamp").rows() == [(60, None)]
    assert trace.utilization(at="2024-01-01")["timestamp"].item() == datetime(2024, 1, 1, tzinfo=UTC)
    with pytest.raises(corehours.UsageError, match=r"`since=` \(60 s\) must be before `until=` \(30 s\)"):
        trace.filter(since=60, until=30)


def test_calendar_periods_have_names():
    trace = corehours.load(MONTH_END, timezone="UTC")
    assert trace.utilization(capacity=16, every="month")["period_name"].to_list() == ["2024-01", "2024-02"]
