"""The calls of a radical.analytics notebook, with only its imports changed."""

import re

import pytest

import corehours.radical as ra
from corehours.radical import EVENT, MSG, PMGR_ACTIVE, STATE
from support.sessions import build_two_task_session, write_legacy_session

ru = rp = ra
EXECUTION = [{ru.EVENT: "exec_start"}, {ru.EVENT: "exec_stop"}]


@pytest.fixture
def session(tmp_path):
    return ra.Session(
        build_two_task_session(tmp_path / "run").add_task("task.2", 30, 45, (2, 3)).write_files(), "radical.pilot"
    )


def test_pilot_durations_of_a_legacy_session(tmp_path):
    def build_condition(name):
        return {STATE: None, EVENT: name}

    active = {STATE: PMGR_ACTIVE, EVENT: "state"}
    durations = {
        "p_total": [build_condition("bootstrap_1_start"), build_condition("bootstrap_1_stop")],
        "p_boot": [build_condition("bootstrap_1_start"), build_condition("sync_rel")],
        "p_setup_1": [build_condition("sync_rel"), build_condition("orte_dvm_start")],
        "p_orte": [build_condition("orte_dvm_start"), build_condition("orte_dvm_ok")],
        "p_setup_2": [build_condition("orte_dvm_ok"), active],
        "p_uexec": [active, build_condition("cmd")],
        "p_term": [build_condition("cmd"), build_condition("bootstrap_1_stop")],
    }
    [pilot] = ra.Session(write_legacy_session(tmp_path), "radical.pilot").filter(etype="pilot", inplace=False).get()
    assert [pilot.duration(event=points) for points in durations.values()] == [100, 7, 2, 3, 4, 79, 5]
    assert pilot.events[0] == [
        0,
        "bootstrap_1_start",
        "bootstrap_1",
        "",
        "pilot.0000",
        "PMGR_ACTIVE_PENDING",
        "",
        "pilot",
    ]
    assert pilot.timestamps(event={EVENT: "cmd", MSG: "cancel_pilot"}) == [95]


def test_filter_modifies_the_session_only_if_inplace(session):
    def get_uids(**filters):
        return [entity.uid for entity in session.get(**filters)]

    assert session.filter(etype="task", inplace=False).list("etype") == ["task"]
    assert sorted(session.list("etype")) == ["pilot", "session", "task"]
    assert get_uids(name=re.compile("sim")) == get_uids(uid="task.0") == ["task.0"]
    assert get_uids(state=rp.DONE, time=[0, 50]) == ["task.0", "task.2"]
    session.filter(event="cmd")
    assert get_uids() == ["pilot.0000"]


def test_session_times_count_from_tzero(session):
    assert session.t_range == [0, 100]
    assert session.timestamps(event=EXECUTION[0]) == [20, 30, 60]
    assert session.ranges(event=EXECUTION) == [[20, 45], [60, 70]]
    assert session.duration(event=EXECUTION) == 35
    assert session.duration(event=EXECUTION, time=[25, 65]) == 25
    assert session.duration(state=[rp.AGENT_EXECUTING, rp.FINAL]) == 32 + 17
    assert session.concurrency(event=EXECUTION) == [[20, 0], [20, 1], [30, 2], [40, 1], [45, 0], [60, 1], [70, 0]]
    assert session.rate(event=EXECUTION[0], sampling=30) == [[50, 2 / 30], [60, 1 / 10]]
    session.tzero(20)
    assert session.timestamps(event=EXECUTION[0]) == [0, 10, 40]


def test_entity_has_attributes_states_and_durations(session):
    [task] = session.get(uid="task.0")
    assert (task.name, task.etype, task.ttc, task.description) == ("sim.1", "task", 28, {"name": "sim.1"})
    assert task.states[rp.DONE][ru.TIME] == 44
    assert task.duration(event=rp.utils.TASK_DURATIONS_DEBUG["t_agent_lm_execute"]) == 20
    with pytest.raises(ValueError, match="no duration"):
        session.get(etype="pilot")[0].duration(event=EXECUTION)
    assert session.describe("relations", ["pilot", "task"]) == {"pilot.0000": ["task.0", "task.1", "task.2"]}
    assert session.consistency() == []


def test_utilization_returns_boxes_totals_and_a_report(session):
    metrics = [["Bootstrap", ["boot", "setup_1"], "#c6dbef"], ["Exec Cmd", ["exec_cmd"], "#e31a1c"]]
    provided, consumed, absolute, relative, report = session.utilization(metrics)
    assert provided == {"total": {"pilot.0000": [[0, 100, 0, 3]]}}
    assert consumed["exec_cmd"]["task.2"] == [[30, 45, 2, 3]]
    assert absolute == {"total": 400, "Bootstrap": 40, "Exec Cmd": 80, "Other": 280}
    assert relative["Exec Cmd"] == 20
    assert re.search(r"work\s*:\s*80\.000", report)
    assert ra.Experiment([session]).utilization(metrics)[2] == {"run": absolute}
