"""Utilization of pilots: on their own, inside their batch jobs, and loaded from a store."""

from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corehours import CorehoursWarning, UsageError, import_into, load
from support.samples import select_rows
from support.sessions import SCRIPT_EVENTS, T0, TASK_EVENTS, SessionBuilder, build_two_task_session, format_event

TASK_OVERHEADS = ("exec_queue", "exec_prep", "exec_rp", "exec_sh", "term_sh", "term_rp", "unschedule")
# The core-seconds by activity of the fixture `session`.
EXPECTED_SECONDS = {"exec_cmd": 50, "boot": 20, "setup_1": 20, "term": 40, "idle": 249} | dict.fromkeys(
    TASK_OVERHEADS, 3
)


@pytest.fixture
def session(tmp_path):
    return build_two_task_session(tmp_path / "run")


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return load(build_two_task_session(tmp_path_factory.mktemp("run")).write_files())


@pytest.fixture
def write_accounting(write_file):
    """Write sacct output with a four-core job on each node, which starts before the pilot and ends after it."""

    def write_accounting(nodes_by_job_id):
        start, end = (f"{datetime.fromtimestamp(T0 + offset, UTC):%Y-%m-%dT%H:%M:%S}" for offset in (-10, 110))
        lines = (f"{job_id}|ada|COMPLETED|{start}|{end}|4|{node}" for job_id, node in nodes_by_job_id.items())
        return write_file("JobID|User|State|Start|End|AllocCPUS|NodeList", *lines)

    return write_accounting


def get_seconds_by_activity(trace, **options):
    return dict(select_rows(trace.utilization(**options), "activity seconds"))


def test_capacity_is_divided_among_activities(trace):
    assert get_seconds_by_activity(trace) == EXPECTED_SECONDS
    assert select_rows(trace.utilization(summary=True), "provided consumed busy idle") == [(400, 151, 50, 249)]
    assert select_rows(trace.utilization(summary=True, resource="gpu"), "provided busy") == [(100, 10)]


@pytest.mark.parametrize(("time", "expected"), [(2, (0, 4, 0)), (17, (0, 2, 2)), (30, (2, 0, 2)), (50, (0, 0, 4))])
def test_cores_at_an_instant(trace, time, expected):
    assert select_rows(trace.utilization(at=time), "busy overhead idle") == [expected]


def test_bins_hold_mean_cores(trace):
    assert trace.utilization(every="50s")["busy"].to_list() == pytest.approx([0.8, 0.2])


def test_idle_splits_into_warm_gaps_drain_and_never_used(trace):
    seconds = get_seconds_by_activity(trace, split_idle=True)
    assert [seconds[activity] for activity in ("warm", "gaps", "drain", "idle")] == [2 * 6, 13, 17 + 47, 2 * 80]


def test_busy_time_by_task_group(trace):
    busy_rows = trace.utilization(by="group").filter(activity="busy")
    assert select_rows(busy_rows, "group seconds") == [("sim", 40), ("plot", 10)]


def test_unselected_work_counts_as_other(trace):
    assert select_rows(trace.filter(name="plot.1").utilization(summary=True), "busy other idle") == [(10, 134, 249)]


def test_custom_activities_replace_the_built_in_ones(trace, write_file):
    activities = write_file(
        "activities:", "  wait: schedule_ok", "  work: launch_start", "  released: launch_stop", "busy: work"
    )
    seconds = get_seconds_by_activity(trace, activities=activities)
    assert (seconds["wait"], seconds["work"], sum(seconds.values())) == (9, 56, 400)


def test_each_pilot_and_each_node_has_a_capacity(session):
    session.add_pilot("pilot.0001", ("localhost", "localhost"), reserved_nodes=["a"])
    session.add_task("task.2", 20, 50, node=1, pilot="pilot.0001")
    trace = load(session.write_files())
    assert select_rows(trace.utilization(summary=True, by="pilot"), "provided busy") == [(400, 50), (1200, 30)]
    busy_by_node = dict(select_rows(trace.utilization(summary=True, by="node"), "node busy"))
    assert busy_by_node == {"cn1": 50, "a": 0, "localhost-0": 0, "localhost-1": 30}
    assert get_seconds_by_activity(trace.filter(pilot="pilot.0001"))["agent"] == 400


def test_killed_pilot_and_its_tasks_last_until_its_last_event(tmp_path):
    session = (
        SessionBuilder(tmp_path)
        .add_pilot(times=(0, 5, 10, None, None))
        .add_task("task.0", 20, 99, missing_events=TASK_EVENTS[5:])
    )
    session.add_events("pilot.0000/agent_0.prof", format_event(60, "heartbeat", "pilot.0000"))
    assert select_rows(load(session.write_files()).utilization(summary=True), "provided busy") == [(240, 40)]


def test_busy_time_falls_back_to_executor_events_without_script_events(tmp_path):
    trace = load(
        SessionBuilder(tmp_path).add_pilot().add_task("task.0", 20, 40, missing_events=SCRIPT_EVENTS).write_files()
    )
    with pytest.warns(CorehoursWarning, match="script of 1 task"):
        assert get_seconds_by_activity(trace)["exec_cmd"] == 24


# start, duration, missing events
TASKS = st.tuples(st.integers(0, 110), st.integers(0, 40), st.sets(st.sampled_from(TASK_EVENTS), max_size=4))
PILOT_TIMES = st.tuples(st.just(0), *(st.sampled_from([None, time]) for time in (5, 10, 90, 100)))


@pytest.mark.filterwarnings("ignore:.*script of")
@settings(max_examples=6)
@given(st.lists(st.tuples(PILOT_TIMES, st.lists(TASKS, max_size=4)), min_size=6, max_size=6))
def test_activities_sum_to_the_capacity_of_each_pilot(tmp_path_factory, pilots):
    session = SessionBuilder(tmp_path_factory.mktemp("run"))
    for index, (times, tasks) in enumerate(pilots):
        uid = f"pilot.{index:04}"
        session.add_pilot(uid, times=times).add_events(f"{uid}/a.prof", format_event(50, "heartbeat", uid))
        for core, (start, duration, missing_events) in enumerate(tasks):
            session.add_task(
                f"task.{index}{core}", start, start + duration, (core,), pilot=uid, missing_events=missing_events
            )
    trace = load(session.write_files())
    provided = dict(select_rows(trace.utilization(summary=True, by="pilot"), "pilot provided"))
    assert len(provided) == len(pilots)

    for split_idle in (False, True):
        activities = trace.utilization(by="pilot,activity", split_idle=split_idle)
        assert dict(activities.group_by("pilot").agg(pl.sum("seconds")).rows()) == pytest.approx(provided)
        assert activities["seconds"].min() >= 0
    bins = trace.utilization(every=7)
    # All pilots start with the first bin and have four cores, so each one's capacity tells when it ends.
    expected_cores = [
        sum(min(max(seconds - 4 * start, 0), 4 * (end - start)) for seconds in provided.values()) / (end - start)
        for start, end in bins.select(pl.col("start", "end") - pl.first("start")).rows()
    ]
    assert (bins["busy"] + bins["overhead"] + bins["idle"]).to_list() == pytest.approx(expected_cores)


def test_cores_of_a_pilot_in_a_batch_job_count_once(session, write_accounting):
    trace = load(session.write_files(), write_accounting({7: "cn1", 8: "cn2"}), timezone="UTC")
    assert set(trace.filter(pilot="pilot.0000").entities()["job_id"]) == {"7"}
    cluster_seconds = {"batch_job": 80, "completed": 480, "idle": 249 + 480}
    assert get_seconds_by_activity(trace, capacity=12) == EXPECTED_SECONDS | cluster_seconds
    assert get_seconds_by_activity(trace.filter(job=7)) == EXPECTED_SECONDS | {"batch_job": 80}
    assert trace.usage()["core_hours"].item() * 3600 == pytest.approx(960)


def test_pilot_without_a_matching_job_warns(session, write_accounting):
    trace = load(session.write_files(), write_accounting({8: "cn2"}), timezone="UTC")
    with pytest.warns(CorehoursWarning, match="matches none of the jobs"):
        assert get_seconds_by_activity(trace, capacity=8)["completed"] == 480


def test_store_keeps_the_most_complete_copy_of_a_session(session, tmp_path):
    store = tmp_path / "store"
    partial_copy = build_two_task_session(tmp_path / "partial" / "run").write_files(records=False)
    complete_copy = session.write_files()
    assert import_into(store, partial_copy).rows() == [("sessions", 1, 0, 0)]
    assert import_into(store, complete_copy).rows() == [("sessions", 0, 1, 0)]
    assert import_into(store, partial_copy).rows() == [("sessions", 0, 0, 1)]
    assert import_into(store, complete_copy).rows() == [("sessions", 0, 0, 1)]
    stored_trace = load(store)
    assert get_seconds_by_activity(stored_trace) == EXPECTED_SECONDS
    assert get_seconds_by_activity(load(store, complete_copy)) == EXPECTED_SECONDS
    assert stored_trace.events().drop("source").equals(load(complete_copy).events().drop("source"))


def test_session_in_a_store_is_linked_to_its_job(session, tmp_path, write_accounting):
    other_session = SessionBuilder(tmp_path / "other").add_pilot(nodes=["x"], times=(1, 5, 10, 90, 51)).write_files()
    import_into(tmp_path / "store", session.write_files(), other_session, write_accounting({7: "cn1"}), timezone="UTC")
    trace = load(tmp_path / "store", session="run")
    assert get_seconds_by_activity(trace)["exec_cmd"] == 50
    assert trace.filter(type="task").entities()["job_id"].to_list() == ["7", "7"]


def test_set_without_activities_is_rejected(trace):
    with pytest.raises(UsageError, match="requires a set with the section `activities`"):
        trace.utilization(activities={"run": ["exec_start", "exec_stop"]})
