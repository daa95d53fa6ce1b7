"""Histograms and box plots of durations."""

from support import sessions
from support.chart_specs import get_axis_titles, get_mark_type, get_points


def assert_histogram_counts(histogram, expected_counts):
    """Assert that each bin is narrow, and contains one of the durations in `expected_counts` with its count."""
    bins = get_points(histogram, "x", "x2", "y")
    for (start, end, count), (duration, expected_count) in zip(bins, expected_counts.items(), strict=True):
        assert duration / 1.25 < start <= duration < end < duration * 1.25
        assert count == expected_count


def test_waits_have_histogram_and_box_per_queue(plot_command, three_jobs):
    [histogram], [whiskers, boxes, medians] = plot_command("jobs --chart waits", three_jobs)
    assert (get_mark_type(histogram), get_axis_titles(histogram)) == ("rect", ("wait time", "count"))
    assert histogram["encoding"]["x"]["scale"]["type"] == "symlog"
    assert_histogram_counts(histogram, {60: 1, 600: 1, 3600: 1})
    assert [get_mark_type(layer) for layer in (whiskers, boxes, medians)] == ["rule", "bar", "tick"]
    assert get_points(whiskers, "y", "x", "x2") == [("short", 60, 600), ("long", 3600, 3600)]
    assert get_points(boxes, "y", "x", "x2") == [("short", 195, 465), ("long", 3600, 3600)]
    assert get_points(medians, "y", "x") == [("short", 330), ("long", 3600)]


def test_equal_durations_share_histogram_bin(plot_command, three_jobs):
    [[histogram]] = plot_command("durations --from start --to end", three_jobs)
    assert get_axis_titles(histogram) == ("duration", "count")
    assert_histogram_counts(histogram, {7200: 3})


def test_duration_set_has_box_per_name(plot_command, tmp_path):
    session = sessions.build_two_task_session(
        tmp_path / "session"
    ).write_files()  # Its two tasks execute for 20 s and 10 s.
    [[whiskers, boxes, medians]] = plot_command("durations --set task", session)
    assert ("t_agent_lm_execute", 10, 20) in get_points(whiskers, "y", "x", "x2")
    assert ("t_agent_lm_execute", 12.5, 17.5) in get_points(boxes, "y", "x", "x2")
    assert ("t_agent_lm_execute", 15) in get_points(medians, "y", "x")
