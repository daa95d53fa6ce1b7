"""Utilization against the nodes of a site file, checked against a count for each second."""

import json
from collections import Counter
from itertools import batched
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corehours
from corehours import CorehoursWarning
from support.samples import ROOT, format_timestamp, select_rows

HEADER = "JobID|Cluster|Partition|State|Submit|Eligible|Start|End|NCPUS|NodeList|ReqTRES|AllocTRES"
PARTS = "provided busy other down idle idle_while_waiting"
END = 60
NODES = [(cluster, node) for cluster in "ab" for node in ("n1", "n2")]
TIMES = st.integers(0, END)
INTERVALS = st.tuples(TIMES, st.integers(1, 25)).map(lambda pair: (pair[0], pair[0] + pair[1]))


class Job(NamedTuple):
    cluster: str
    node: str
    queue: str
    start: int
    end: int
    eligible: int
    gpus: int = 0


def format_job(job_id, job):
    times = (format_timestamp(time) for time in (job.eligible - 5, job.eligible, job.start, job.end))
    tres = f"cpu=1,gres/gpu={job.gpus}"
    return "|".join([str(job_id), job.cluster, job.queue, "COMPLETED", *times, "1", job.node, tres, tres])


def format_dates(since, until):
    return {name: format_timestamp(time) for name, time in (("since", since), ("until", until)) if time is not None}


@pytest.fixture
def load_site(tmp_path, write_file):
    def load_site(clusters, jobs, header=HEADER, **options):
        site = tmp_path / "site.yaml"
        site.write_text(json.dumps({"timezone": "UTC", "clusters": clusters}))
        lines = (job if isinstance(job, str) else format_job(job_id, job) for job_id, job in enumerate(jobs, 1))
        return corehours.load(write_file(header, *lines), site=site, **options)

    return load_site


@st.composite
def draw_machine(draw):
    """Draw the times at which each node changes its queue and size, its outages, and jobs that avoid the outages."""
    changes = {node: draw(st.integers(1, END - 1)) for node in NODES}
    outages = draw(st.lists(st.tuples(st.sampled_from(NODES), INTERVALS), min_size=3, max_size=6))
    jobs = [Job(*node, queue, -9, -8, -9) for node, queue in zip(NODES, "pqpq", strict=True)]
    for node, (start, end) in draw(st.lists(st.tuples(st.sampled_from(NODES), INTERVALS), min_size=6, max_size=10)):
        if not any(down == node and since < end and start < until for down, (since, until) in outages):
            wait, queue, gpus = draw(st.tuples(st.integers(0, 12), st.sampled_from("pq"), st.integers(0, 1)))
            jobs.append(Job(*node, queue, start, end, start - wait, gpus))
    return changes, outages, jobs


def count_second(machine, second, resource, queue, nodes):
    """Return the PARTS of `nodes` in one second."""
    changes, outages, jobs = machine
    jobs = [job for job in jobs if resource == "cpu" or job.gpus]
    parts = Counter()
    for node in nodes:
        size, node_queues = (10, "p") if second < changes[node] else (16, "q" if node[1] == "n1" else "pq")
        if queue and queue not in node_queues:
            continue
        running = [job for job in jobs if job[:2] == node and job.start <= second < job.end]
        down = size * any(name == node and since <= second < until for name, (since, until) in outages)
        busy = sum(queue in (None, job.queue) for job in running)
        idle = size - down - len(running)
        waiting = [job for job in jobs if job.cluster == node[0] and job.eligible <= second < job.start]
        parts.update(provided=size, busy=busy, other=len(running) - busy, down=down, idle=idle)
        parts.update(idle_while_waiting=idle * any(queue in (None, job.queue) for job in waiting))
    return [parts[name] for name in PARTS.split()]


def describe_cluster(machine, cluster):
    changes, outages, _ = machine
    groups = []
    for name in ("n1", "n2"):
        change, later_queues = changes[cluster, name], ["q"] if name == "n1" else ["p", "q"]
        groups.append({"nodes": name, "queues": ["p"], "cores": 10, "gpus": 10, **format_dates(None, change)})
        groups.append({"nodes": name, "queues": later_queues, "cores": 16, "gpus": 16, **format_dates(change, None)})
    cluster_outages = [{"nodes": node[1], **format_dates(*dates)} for node, dates in outages if node[0] == cluster]
    return {"node_groups": groups, "outages": [*cluster_outages, {"nodes": "n1", **format_dates(-30, -20)}]}


@pytest.mark.slow
@pytest.mark.parametrize(("resource", "queue"), [("cpu", None), ("cpu", "p"), ("gpu", "q")])
@settings(max_examples=3)
@given(machine=draw_machine(), bin_width=st.integers(1, 20), instant=st.integers(0, END - 1))
def test_all_views_match_a_count_for_each_second(load_site, resource, queue, machine, bin_width, instant):
    clusters = {cluster: describe_cluster(machine, cluster) for cluster in "ab"}
    unfiltered_trace = load_site(clusters, machine[2], **format_dates(0, END))
    trace = unfiltered_trace.filter(queue=queue)

    def sum_seconds(seconds, nodes=NODES, divisor=1):
        counts = [count_second(machine, second, resource, queue, nodes) for second in seconds]
        return pytest.approx(tuple(sum(column) / divisor for column in zip(*counts, strict=True)), abs=1e-5)

    def query_parts(**options):
        return select_rows(trace.utilization(resource=resource, **options), PARTS)

    assert query_parts(summary=True) == [sum_seconds(range(END))]
    assert query_parts(at=format_timestamp(instant)) == [sum_seconds([instant])]
    bins = batched(range(END), bin_width, strict=False)
    assert query_parts(every=bin_width) == [sum_seconds(seconds, divisor=len(seconds)) for seconds in bins]
    by_node = trace.utilization(resource=resource, summary=True, by="cluster,node").sort("cluster", "node")
    assert select_rows(by_node, PARTS) == [sum_seconds(range(END), [node]) for node in NODES]
    one_cluster = trace.filter(where="cluster = 'b'").utilization(resource=resource, summary=True)
    assert select_rows(one_cluster, PARTS) == [sum_seconds(range(END), NODES[2:])]
    if queue:
        by_queue = unfiltered_trace.utilization(resource=resource, summary=True, by="queue").filter(queue=queue)
        assert select_rows(by_queue, PARTS) == [sum_seconds(range(END))]


FOUR_CORES = {"node_groups": [{"nodes": "n1", "cores": 4}]}
JOB_ON_A = Job("a", "n1", "p", 10, 20, 0)


def test_cluster_without_capacity_is_not_measured_against_another(load_site):
    trace = load_site({"a": FOUR_CORES}, [JOB_ON_A, JOB_ON_A._replace(cluster="b")])
    assert select_rows(trace.utilization(summary=True), "provided busy idle") == [(None, 20, None)]
    by_cluster = trace.utilization(summary=True, by="cluster")
    assert select_rows(by_cluster, "cluster provided idle") == [("a", 40, 30), ("b", None, None)]
    assert select_rows(trace.utilization(summary=True, capacity=5), "provided idle") == [(50, 30)]


def test_cluster_without_records_adds_no_capacity(load_site):
    summary = load_site({"a": FOUR_CORES, "b": FOUR_CORES}, [JOB_ON_A]).utilization(summary=True)
    assert select_rows(summary, "provided down idle") == [(40, None, 30)]


def test_time_before_the_first_node_is_unknown_only_if_jobs_ran(load_site):
    clusters = {"a": {"node_groups": [{"nodes": "n1", "cores": 4, **format_dates(15, None)}]}}
    trace = load_site(clusters, [JOB_ON_A], **format_dates(10, 20))
    assert select_rows(trace.utilization(every=5), "provided busy") == [(None, 1), (4, 1)]
    trace = load_site(clusters, [JOB_ON_A._replace(start=15)], **format_dates(10, 20))
    assert select_rows(trace.utilization(every=5), "provided busy") == [(0, 0), (4, 1)]


def test_jobs_on_unlisted_nodes_are_reported(load_site):
    foreign_job = JOB_ON_A._replace(cluster="", node="x1")
    assert load_site({"a": FOUR_CORES}, [foreign_job]).utilization(summary=True)["provided"].item() is None
    with pytest.warns(CorehoursWarning, match="1 node that the site file's capacity lacks, such as 'x1'"):
        load_site({"a": FOUR_CORES}, [JOB_ON_A, foreign_job]).utilization(summary=True)


def test_pending_job_waits_and_held_job_does_not(load_site):
    def query_waiting(eligible_time):
        job = f"9|a|p|PENDING|{format_timestamp(0)}|{eligible_time}|Unknown|Unknown|1|None assigned|cpu=1|"
        trace = load_site({"a": FOUR_CORES}, [JOB_ON_A, job])
        return trace.utilization(summary=True)["idle_while_waiting"].item()

    assert [query_waiting(format_timestamp(16)), query_waiting("Unknown")] == [4 * 3, 0]


def test_job_waits_only_for_the_nodes_that_are_connected_to_its_queue(load_site):
    queues = {"n1": ["p"], "n2": ["p", "q"], "n3": ["q"], "n4": ["r"], "n5": None}
    groups = [{"nodes": node, "cores": 4} | ({"queues": names} if names else {}) for node, names in queues.items()]
    jobs = [JOB_ON_A, Job("a", "n4", "r", 0, 20, 0), Job("a", "n4", "r", 17, 20, 15)]
    trace = load_site({"a": {"node_groups": groups}}, jobs, **format_dates(0, 20))
    by_node = trace.utilization(summary=True, by="node")["idle_while_waiting"].to_list()
    assert by_node == [4 * 10, 4 * 10, 4 * 10, 3 * 2, 4 * 12]
    assert trace.utilization(every=10)["idle_while_waiting"].to_list() == pytest.approx([16, (6 + 8) / 10])


def test_gpus_are_not_idle_if_the_log_has_no_gpu_counts(load_site):
    job = "|".join(["1", *map(format_timestamp, (10, 20)), "1", "n1"])
    clusters = {"a": {"node_groups": [{"nodes": "n1", "cores": 4, "gpus": 2}]}}
    trace = load_site(clusters, [job], header="JobID|Start|End|NCPUS|NodeList")
    with pytest.warns(CorehoursWarning, match="no job has a GPU count"):
        assert select_rows(trace.utilization(summary=True, resource="gpu"), "provided idle") == [(20, None)]


def test_idle_while_waiting_is_null_without_eligible_times(load_site):
    job = "|".join(["1", *map(format_timestamp, (0, 10, 20)), "1", "n1"])
    trace = load_site({"a": FOUR_CORES}, [job], header="JobID|Submit|Start|End|NCPUS|NodeList")
    assert select_rows(trace.utilization(summary=True), "idle idle_while_waiting") == [(30, None)]


def test_waste_uses_the_threads_of_the_node_at_the_time(load_site):
    groups = [
        {"nodes": "n1", "cores": 8, "threads_per_core": 1, **format_dates(None, 3600)},
        {"nodes": "n1", "cores": 8, "threads_per_core": 2, **format_dates(3600, None)},
    ]
    jobs = [
        f"{start + 1}|{name}|COMPLETED|{format_timestamp(start)}|{format_timestamp(start + 3600)}|8|n1|01:00:00"
        for name, start in (("before", 0), ("after", 3600))
    ]
    trace = load_site({"a": {"node_groups": groups}}, jobs, "JobID|JobName|State|Start|End|NCPUS|NodeList|TotalCPU")
    assert select_rows(trace.waste(), "name lost_core_hours") == [("before", 7), ("after", 6)]


def test_pending_job_waits_for_the_gpus_that_it_requests(load_site):
    times = f"{format_timestamp(0)}|{format_timestamp(16)}|Unknown|Unknown"
    jobs = [JOB_ON_A._replace(gpus=1), f"9|a|p|PENDING|{times}|1|None assigned|cpu=1,gres/gpu=4|"]
    trace = load_site({"a": {"node_groups": [{"nodes": "n1", "cores": 4, "gpus": 4}]}}, jobs)
    assert trace.utilization(summary=True, resource="gpu")["idle_while_waiting"].item() == 4 * 3


def test_jobs_of_another_scheduler_do_not_belong_to_the_only_cluster(write_file, tmp_path):
    site = tmp_path / "site.yaml"
    site.write_text(json.dumps({"clusters": {"a": FOUR_CORES}}))
    logs = write_file(HEADER, format_job(1, JOB_ON_A)), ROOT / "examples/gridengine-accounting"
    summary = corehours.load(*logs, site=site).utilization(summary=True, by="cluster")
    assert {cluster: provided is None for cluster, provided in select_rows(summary, "cluster provided")} == {
        "a": False,
        None: True,
    }


@pytest.mark.parametrize(
    ("requested_memory", "expected"),
    [
        ("8G", "request more than 8G of memory"),
        ("16G", "request more nodes, or nodes with more memory; these had 16G in total"),
    ],
)
def test_memory_suggestion_fits_the_nodes(load_site, requested_memory, expected):
    clusters = {"a": {"node_groups": [{"nodes": "n[1-2]", "cores": 4, "memory": "8G"}]}}
    job = f"1|solver|OUT_OF_MEMORY|01:00:00|8|2|n[1-2]|mem={requested_memory}"
    trace = load_site(clusters, [job], "JobID|JobName|State|Elapsed|NCPUS|NNodes|NodeList|ReqTRES")
    assert trace.waste()["suggestion"].to_list() == [expected]
