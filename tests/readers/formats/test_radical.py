"""Reading a pilot session: its files, clocks, events and records."""

import json
import shutil
import subprocess
import sys

import polars as pl
import pytest

from corehours import CorehoursWarning, load
from corehours.readers import Format
from corehours.readers.formats import radical
from support.samples import ROOT, select_rows
from support.sessions import (
    T0,
    SessionBuilder,
    build_two_task_session,
    format_event,
    format_sync_event,
    write_legacy_session,
)


@pytest.fixture
def session(tmp_path) -> SessionBuilder:
    return build_two_task_session(tmp_path / "run")


def load_totals(source):
    return select_rows(load(source).utilization(summary=True), "provided busy")


def test_relative_profile_is_aligned_with_the_corrected_agent_clock(tmp_path, run_cli):
    expected = {"p_total": 100, "p_boot": 7, "p_setup_1": 2, "p_orte": 3, "p_setup_2": 4, "p_uexec": 79, "p_term": 5}
    rows = run_cli("durations", write_legacy_session(tmp_path), "--type=pilot", "--set=pilot", "--output=json").rows
    assert {row["name"]: row["duration"] for row in rows if row["name"] in expected} == expected
    assert load(tmp_path).events("sync_rel")["time"].to_list() == [7, 7]


def test_unit_is_a_task_with_old_event_names(tmp_path):
    trace = load(write_legacy_session(tmp_path))
    assert trace.filter(type="task").entities()["uid"].to_list() == ["unit.000000"]
    assert load_totals(tmp_path) == [(800, 60)]


def test_relative_profile_without_sync_event_has_events_with_null_times(session: SessionBuilder):
    session.add_events("pilot.0000/unsynced.prof", "0.5000,tunnel_start,boot,MainThread,pilot.0000,,")
    with pytest.warns(CorehoursWarning, match="unsynced.prof: its times are relative"):
        assert select_rows(load(session.write_files()).events("tunnel_start"), "time uid") == [(None, "pilot.0000")]


def test_host_has_its_median_ntp_offset_and_task_profiles_inherit_the_agent_offset(tmp_path):
    session = SessionBuilder(tmp_path).add_pilot().add_task("task.0", 20, 40, clock_offset=-65)
    unanswered_sync = format_sync_event("cn1", 0, mode="1700000000.0")
    session.profiles["pilot.0000/bootstrap_0.prof"] = [unanswered_sync, format_event(-65, "hello", "pilot.0000")]
    session.add_events("pilot.0000/agent_0.prof", format_sync_event("cn1", -65))
    session.add_events("pilot.0000/a.prof", format_sync_event("cn1", -64))
    session.add_events("pilot.0000/b.prof", format_sync_event("cn1", -70), format_sync_event("cn1", 9, mode="sys"))
    trace = load(session.write_files())
    assert trace.events("hello")["timestamp"].item().timestamp() == T0
    assert trace.events("exec_start")["timestamp"].item().timestamp() == T0 + 20


def test_time_of_exactly_one_is_replaced_by_the_previous_time(session: SessionBuilder):
    session.add_events(
        "bogus.prof", format_event(3, "first", "pilot.0000"), "1.0000,second,agent,MainThread,pilot.0000,,"
    )
    assert load(session.write_files()).events("first,second")["time"].to_list() == [3, 3]


def test_each_profile_line_is_exactly_one_event(session: SessionBuilder):
    session.add_events(
        "x.prof",
        format_event(1, "stop", "task.0", 'a, "b",c'),
        "",
        format_event(2, "publish", "task.0"),
        format_event(2, "dv"),
    )
    trace = load(session.write_files())
    assert trace.events().height == len([text for lines in session.profiles.values() for text in lines if text])
    assert select_rows(trace.events("stop,dv"), "type message") == [("task", 'a, "b",c'), ("session", None)]


def test_copied_events_are_dropped_and_events_of_ranks_are_kept(session: SessionBuilder):
    event = format_event(20, "exec_start", "task.0", component="")
    session.add_events("pilot.0000/task.0/task.0.prof", event)
    session.add_events("pilot.0000/agent_staging_output.0000.prof", event.replace(".0000000", ".0000001"), event)
    assert load(session.write_files()).filter(uid="task.0").events("exec_start").height == 2


def test_earliest_advance_is_the_transition_and_done_takes_precedence_over_canceled(session: SessionBuilder):
    session.add_events(
        "tmgr.0000.prof", format_event(50, "AGENT_EXECUTING", "task.0"), format_event(80, "CANCELED", "task.0")
    )
    task = load(session.write_files()).filter(uid="task.0")
    assert task.events("state:AGENT_EXECUTING")["time"].to_list() == [17]
    assert task.entities()["state"].item() == "DONE"


def test_truncated_last_line_is_reported_with_its_location(session: SessionBuilder):
    directory = session.write_files()
    with (directory / "pmgr.0000.prof").open("a") as profile:
        profile.write("1700000050.12,adva")
    with pytest.warns(CorehoursWarning) as warnings:
        assert load_totals(directory) == [(400, 50)]
    assert "pmgr.0000.prof, line 3: truncated" in str(warnings[0].message)


def test_session_without_records_has_events_and_null_sizes(tmp_path):
    directory = SessionBuilder(tmp_path).add_pilot().add_task("p1.2.000001", 20, 40).write_files(records=False)
    durations = load(directory).filter(type="task").durations("exec_start", "exec_stop")
    assert select_rows(durations, "uid duration") == [("p1.2.000001", 20)]
    with pytest.warns(CorehoursWarning, match=r"\b1 task\b"):
        assert load_totals(directory) == [(None, None)]


def test_invalid_json_file_is_reported_and_events_are_still_read(session: SessionBuilder):
    directory = session.write_files()
    (directory / "tmgr.0000.json").write_text('{"tasks": {"task.0": {"uid"')
    with pytest.warns(CorehoursWarning, match=r"tmgr.0000.json: truncated.* JSON"):
        assert load(directory).durations("exec_start", "exec_stop")["duration"].to_list() == [20, 10]


def test_record_with_nan_is_read_completely(session: SessionBuilder):
    session.task_records["task.0"] |= {"return_value": [float("nan"), float("-inf")], "description": {"name": '"NaN'}}
    directory = session.write_files()
    assert load_totals(directory) == [(400, 50)]
    assert load(directory).filter(uid="task.0").entities()["name"].item() == '"NaN'


def test_single_profile_is_a_source(session: SessionBuilder):
    profile = session.write_files() / "pilot.0000" / "task.0" / "task.0.prof"
    assert load(profile).durations("exec_start", "exec_stop")["duration"].to_list() == [20]


def test_single_relative_profile_has_offsets_but_no_timestamps(write_file):
    profile = write_file("0.5,a,boot,MainThread,pilot.0000,,", "2.0,b,boot,MainThread,pilot.0000,,")
    assert select_rows(load(profile).events(), "time timestamp") == [(0, None), (1.5, None)]


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_archive_with_any_name_is_read_without_extraction(session: SessionBuilder, tmp_path, archive_format):
    archive = shutil.make_archive(tmp_path / "out" / "other", archive_format, tmp_path, session.write_files().name)
    assert load_totals(archive) == [(400, 50)]
    assert len(list((tmp_path / "out").iterdir())) == 1


def test_nested_sandbox_is_part_of_the_session_and_its_other_files_are_skipped(session: SessionBuilder):
    directory = session.write_files()
    (directory / "pilot.0000" / "task.0" / "out.txt").write_text("JobID|State\n1|FAILED\n")
    (directory / "client.log").write_text("hello")
    shutil.make_archive(directory / "pilot.0000.prof", "gztar", directory, "pilot.0000")
    (directory / "pilot.0000.prof.tar.gz").rename(directory / "pilot.0000.prof.tgz")
    (directory / "rp.session.0").mkdir()
    (directory / "pilot.0000").rename(directory / "rp.session.0" / "pilot.0000")
    assert select_rows(load(directory).info(), "format jobs events") == [("radical", 0, 26)]


def test_sessions_in_one_directory_stay_separate_and_copies_are_deduplicated(tmp_path):
    first_directory = build_two_task_session(tmp_path / "a").write_files()
    SessionBuilder(tmp_path / "b").add_pilot(nodes=("x", "y"), times=(1, 5, 10, 90, 101)).add_task(
        "task.0", 20, 50
    ).write_files()
    shutil.make_archive(tmp_path / "copy", "gztar", first_directory)
    totals = load(tmp_path).utilization(summary=True, by="session")
    assert select_rows(totals, "session provided busy") == [("a", 400, 50), ("b", 800, 30)]
    assert select_rows(load(tmp_path, session="b").utilization(summary=True), "provided busy") == [(800, 30)]


def test_generated_session_has_the_totals_of_its_generator(tmp_path):
    command = [sys.executable, ROOT / "benchmarks" / "radical_session.py", "--tasks=400", "--out", tmp_path]
    generated = json.loads(subprocess.check_output(command))
    trace = load(tmp_path)
    for resource in ("cpu", "gpu"):
        expected = (generated["provided"][resource], generated["busy"][resource])
        totals = trace.utilization(summary=True, resource=resource)
        assert select_rows(totals, "provided busy") == [pytest.approx(expected, rel=1e-5)]


@pytest.mark.parametrize("is_agent_service", [False, True])
def test_service_holds_the_cores_and_gpus_of_its_record(is_agent_service, tmp_path):
    description = {"services": [{"cores_per_rank": 2, "gpus_per_rank": 1}] if is_agent_service else []}
    session = (
        SessionBuilder(tmp_path).add_pilot(description=description).add_task("service.0000", 20, 50, (0, 1), gpu=1)
    )
    session.task_records["service.0000"]["description"]["mode"] = "task.service"
    if is_agent_service:
        session.task_records.clear()
    trace = load(session.write_files())
    assert select_rows(trace.filter(uid="service.0000").entities(), "type cores gpus") == [("service", 2, 1)]
    assert [trace.utilization(summary=True, resource=name)["busy"].item() for name in ("cpu", "gpu")] == [60, 30]


def test_task_of_unknown_size_has_null_cores_and_leaves_gpu_totals_known(tmp_path):
    session = SessionBuilder(tmp_path).add_pilot().add_task("task.0", 20, 40).add_task("task.1", 50, 60)
    del session.task_records["task.1"]
    trace = load(session.write_files())
    assert select_rows(trace.filter(type="task").entities(), "cores gpus") == [(1, 0), (None, None)]
    with pytest.warns(CorehoursWarning, match="exclude 1 task"):
        assert trace.utilization(summary=True, resource="gpu")["busy"].item() == 0


def test_entities_of_another_reader_are_kept_beside_a_session(session: SessionBuilder, write_file, monkeypatch):
    def read_entities(files, context):
        for file in files:
            context.source_map.add_file(file.name)
            yield "entities", pl.DataFrame({"position": context.source_map.position, "entity": 0, "uid": "vm0"})
            context.source_map.position += 1

    monkeypatch.setattr(radical, "FORMATS", [*radical.FORMATS, Format("vm", "vm", "VM\n".__eq__, read_entities)])
    directory = session.write_files()
    entities = load(write_file("VM"), directory).entities()
    assert sorted(entities["uid"]) == sorted(["vm0", *load(directory).entities()["uid"]])
