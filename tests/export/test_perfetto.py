import json
from collections import defaultdict
from itertools import pairwise

import pytest

import corehours
from support.report_sources import JOBS, KRONOS, SESSION


@pytest.fixture
def export_events(run_cli):
    return lambda source: run_cli("export", source, "--to=perfetto").rows["traceEvents"]


@pytest.mark.parametrize(
    ("source", "counter_name"),
    [(JOBS, "busy cores"), (SESSION, "busy cores"), (KRONOS, "flops per second")],
    ids=["jobs", "session", "counters"],
)
def test_slices_in_lane_do_not_overlap_and_counters_preserve_totals(export_events, source, counter_name):
    events = export_events(source)
    slices_by_lane = defaultdict(list)
    samples_by_process = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            slices_by_lane[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
        elif event["name"] == counter_name:
            samples_by_process[event["pid"]].append((event["ts"], event["args"]["value"]))
    assert slices_by_lane
    for slices in slices_by_lane.values():
        assert all(end <= next_start for (_, end), (next_start, _) in pairwise(sorted(slices)))
    assert {pid for pid, _ in slices_by_lane} <= {event["pid"] for event in events if event["name"] == "process_name"}

    integral = sum(
        (next_time - time) / 1e6 * value
        for samples in samples_by_process.values()
        for (time, value), (next_time, _) in pairwise(samples)
    )
    trace = corehours.load(source)
    expected = trace.series("flops")["value"].sum() if source == KRONOS else trace.utilization(summary=True)["busy"][0]
    assert integral == pytest.approx(expected, rel=1e-3)


def test_job_takes_lowest_free_lane_on_each_node(load_lines, tmp_path):
    load_lines(
        "JobID|JobName|State|NCPUS|NodeList|Start|End",
        "1|first|COMPLETED|4|cn[1-2]|2024-01-01T00:00:00|2024-01-01T00:00:02",
        "2|overlapping|COMPLETED|1|cn1|2024-01-01T00:00:01|2024-01-01T00:00:04",
        "3|later|COMPLETED|1|cn1|2024-01-01T00:00:02|2024-01-01T00:00:03",
    ).export(path := tmp_path / "trace.json", to="perfetto")
    events = json.loads(path.read_text())["traceEvents"]
    names = {event.get("tid", event["pid"]): event["args"]["name"] for event in events if event["ph"] == "M"}
    slices = {
        (event["name"], names[event["pid"]], names[event["tid"]], event["ts"], event["dur"], event["args"]["amount"])
        for event in events
        if event["ph"] == "X"
    }
    assert slices == {
        ("first", "cn1", "cpu lane 1", 0, 2e6, 2),
        ("first", "cn2", "cpu lane 1", 0, 2e6, 2),
        ("overlapping", "cn1", "cpu lane 2", 1e6, 3e6, 1),
        ("later", "cn1", "cpu lane 1", 2e6, 1e6, 1),
    }
