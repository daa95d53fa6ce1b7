"""The charts of states, concurrency and rates. The expected values follow from THREE_JOBS."""

import pytest

from support.chart_specs import get_axis_titles, get_layers, get_mark_type, get_points, get_steps
from support.report_sources import THREE_JOBS
from support.samples import format_timestamp


def test_each_job_has_segment_per_state_and_final_dot(plot_command, three_jobs):
    [[segments, dots]] = plot_command("entities", three_jobs)
    assert [get_mark_type(layer) for layer in (segments, dots)] == ["rule", "circle"]
    assert get_axis_titles(segments) == ("hours from the start", "entities, by last transition")
    assert sorted(get_points(segments, "y", "color", "x", "x2")) == [
        (1, "pending", pytest.approx(-1 / 60), 0),
        (1, "running", 0, 2),
        (2, "pending", 0, 1),
        (2, "running", 1, 3),
        (3, "pending", pytest.approx(2 - 1 / 6), 2),
        (3, "running", 2, 4),
    ]
    assert get_points(dots, "y", "color", "x") == [(1, "completed", 2), (2, "failed", 3), (3, "completed", 4)]


def test_sampling_keeps_entity_with_rare_state(load_lines):
    job_lines = (
        f"{number}|{'FAILED' if number == 2 else 'COMPLETED'}|{format_timestamp(0)}|{format_timestamp(number)}"
        for number in range(1, 451)
    )
    _, dots = get_layers(load_lines("JobID|State|Start|End", *job_lines).plot.states())
    expected_dots = [(2, "failed"), *((number, "completed") for number in range(1, 451, 3))]
    assert sorted(get_points(dots, "y", "color")) == sorted(expected_dots)


def test_concurrency_is_step_line(plot_command, three_jobs):
    [[line, _]] = plot_command("concurrency --count cores", three_jobs)
    assert (get_mark_type(line), get_axis_titles(line)) == ("line", ("minutes from the start", "cores"))
    assert get_steps(line) == {"cores": [(0, 4), (60, 6), (120, 10), (180, 8), (240, 8)]}


def test_downsampled_concurrency_keeps_brief_peak(load_lines):
    # A job of 9 s every 10 s, which makes more steps than bins, and one of 1 s that overlaps the first.
    intervals = [(1, 2), *((start, start + 9) for start in range(0, 4000, 10))]
    job_lines = (
        f"{number}|COMPLETED|{format_timestamp(start)}|{format_timestamp(end)}"
        for number, (start, end) in enumerate(intervals, 1)
    )
    line, _ = get_layers(load_lines("JobID|State|Start|End", *job_lines).plot.concurrency())
    assert [count for _, count in get_steps(line)["entities"]] == [2] + [1] * 360


def test_named_event_pairs_have_line_each(load_lines):
    event_pairs = {"queued": ("submit", "start"), "running": ("start", "end")}
    line, _ = get_layers(load_lines(*THREE_JOBS).plot.concurrency(named=event_pairs))
    peaks = {label: max(count for _, count in points) for label, points in get_steps(line).items()}
    assert peaks == {"queued": 1, "running": 2}


def test_rate_is_events_per_second(plot_command, write_file):
    job_lines = (
        f"{number}|COMPLETED|{format_timestamp(start)}|{format_timestamp(30)}"
        for number, start in enumerate([0, 1, 2, 15], 1)
    )
    [[line, _]] = plot_command("rate --name start --every 10s", write_file("JobID|State|Start|End", *job_lines))
    assert (get_mark_type(line), get_axis_titles(line)) == ("line", ("seconds from the start", "per second"))
    assert get_steps(line) == {"start": [(0, 0.3), (10, 0.1), (20, 0.1)]}
