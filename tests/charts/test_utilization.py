"""The utilization charts and the allocation map. The expected values follow from the table beside THREE_JOBS."""

from collections import Counter

import pytest

from support import sessions
from support.chart_specs import get_axis_titles, get_mark_type, get_points, get_steps, integrate_steps
from support.report_sources import format_job_log


def test_busy_and_idle_cores_stack_up_to_capacity_line(plot_command, three_jobs):
    [[areas, capacity_line, tooltips]] = plot_command("utilization --capacity 10", three_jobs)
    assert (get_mark_type(areas), areas["encoding"]["y"]["stack"]) == ("area", "zero")
    assert get_axis_titles(areas) == ("minutes from the start", "cores")
    assert set(get_points(areas, "color", "order")) == {("busy", 0), ("idle", 1)}
    # The default bin is one minute.
    assert [cores for _, cores in get_steps(areas)["busy"]] == [4] * 60 + [6] * 60 + [10] * 60 + [8] * 61
    assert integrate_steps(areas) == pytest.approx({"busy": 28 * 60, "idle": 12 * 60})
    assert get_mark_type(capacity_line) == "line"
    assert set(get_points(capacity_line, "color", "y")) == {("provided", 10)}
    assert get_points(tooltips, "x", "x2", "tooltip")[0] == (0, 1, "0s to 1m 00s\nbusy: 4\nidle: 6\nprovided: 10")


def test_utilization_by_user_has_area_per_user(plot_command, three_jobs):
    [[areas, _]] = plot_command("utilization --by user --every 1h", three_jobs)
    assert get_steps(areas) == {
        "ada": [(0, 4), (60, 4), (120, 8), (180, 8), (240, 8)],
        "grace": [(0, 0), (60, 2), (120, 2), (180, 0), (240, 0)],
    }


def test_long_time_axis_shows_local_dates(load_lines):
    chart = load_lines(*format_job_log("ada"), timezone="Asia/Tokyo").plot.utilization()
    x = chart.spec["vconcat"][0]["layer"][0]["encoding"]["x"]
    assert (x["type"], x["scale"]["type"]) == ("temporal", "utc")
    assert x["axis"]["title"] == "time (Asia/Tokyo), from 2024-01-01"
    # The local times 2024-01-01 00:01 and 2024-01-06 00:01, as if they were UTC.
    assert x["scale"]["domain"] == [1_704_067_260_000, 1_704_499_260_000]


@pytest.mark.parametrize(
    ("options", "expected_unit", "expected_bars"),
    [
        ("--chart shares", "core hours", [("completed", "completed", 24), ("failed", "failed", 4)]),
        ("--summary --capacity 10", "core hours", [("busy", "busy", 28), ("idle", "idle", 12)]),
        ("--at 4000 --capacity 10", "cores", [("busy", "busy", 6), ("idle", "idle", 4)]),
        (
            "--chart shares --by user --capacity 10",
            "core hours",
            [("ada", "busy", 24), ("idle", "idle", 12), ("grace", "busy", 4)],
        ),
    ],
)
def test_shares_are_bars_in_descending_order(plot_command, three_jobs, options, expected_unit, expected_bars):
    [[bars]] = plot_command(f"utilization {options}", three_jobs)
    assert (get_mark_type(bars), get_axis_titles(bars)) == ("bar", (expected_unit, None))
    assert get_points(bars, "y", "color", "x") == expected_bars


def test_split_idle_areas_equal_core_seconds_of_each_activity(plot_command, tmp_path):
    session = sessions.build_two_task_session(tmp_path / "session").write_files()
    [[areas, _]] = plot_command("utilization --split-idle --every 1s", session)
    assert get_axis_titles(areas) == ("seconds from the start", "cores")
    core_seconds = integrate_steps(areas)
    # The pilot has four cores from 0 s to 100 s, and accepts tasks from 10 s to 90 s. The tasks hold cores 0 and 1
    # from 16 s to 43 s, and core 0 from 56 s to 73 s. The other two cores stay idle.
    expected = {"exec_cmd": 50, "warm": 2 * 6, "gaps": 13, "drain": 17 + 47, "idle": 2 * 80}
    assert {activity: core_seconds[activity] for activity in expected} == pytest.approx(expected)
    assert sum(core_seconds.values()) == pytest.approx(400)


def test_node_map_has_rectangle_per_job(plot_command, three_jobs):
    [[cells]] = plot_command("utilization --chart map", three_jobs)
    assert (get_mark_type(cells), get_axis_titles(cells)) == ("rect", ("minutes from the start", "nodes"))
    assert get_points(cells, "x", "x2", "y", "y2", "color", "opacity", "tooltip") == [
        (0, 120, 0, 1, "completed", 1, "completed\ncn1"),
        (60, 180, 1, 2, "failed", 1, "failed\ncn2"),
        (120, 240, 2, 3, "completed", 1, "completed\ncn3"),
    ]


def test_core_map_shows_tasks_on_their_cores(plot_command, tmp_path):
    session = sessions.build_two_task_session(tmp_path / "session").write_files()
    [[cells]] = plot_command("utilization --chart map", session)
    assert get_axis_titles(cells) == ("seconds from the start", "cores")
    assert cells["encoding"]["y"]["scale"]["domain"] == [0, 4]
    rectangles = get_points(cells, "color", "y", "x", "x2")
    assert [bounds for activity, *bounds in rectangles if activity == "exec_cmd"] == [
        [0, 20, 40],
        [0, 60, 70],
        [1, 20, 40],
    ]
    assert Counter(activity for activity, *_ in rectangles)["boot"] == 4


def test_map_merges_nodes_into_bands_and_fades_partly_idle_ones(plot_command, write_file):
    times = "2024-01-01T00:00:00|2024-01-01T00:01:00"
    later_times = "2024-01-01T00:01:00|2024-01-01T00:02:00"
    source = write_file(
        "JobID|State|NCPUS|NodeList|Start|End",
        f"1|COMPLETED|192|cn[001-192]|{times}",
        f"2|COMPLETED|1|cn001|{later_times}",
    )
    [[cells]] = plot_command("utilization --chart map", source)
    rectangles = get_points(cells, "y", "y2", "x", "x2", "opacity", "tooltip")
    assert len(rectangles) == 64 + 1
    tooltip = "completed\ncn001 to cn003"
    assert rectangles[:2] == [(0, 3, 0, 60, 1, tooltip), (0, 3, 60, 120, 0.5, tooltip)]
