"""The charts of counters. The expected values follow from the docstring of `write_kronos_run`."""

import pytest

from support.chart_specs import get_axis_titles, get_mark_type, get_points, get_steps, integrate_steps
from support.report_sources import write_kronos_run


@pytest.fixture
def kronos_run(tmp_path):
    return write_kronos_run(tmp_path / "baseline")


def test_series_stacks_rates_by_label_above_running_jobs(plot_command, kronos_run):
    [areas, _], [running_jobs, _] = plot_command("series --metric flops --every 2s", kronos_run)
    assert (get_mark_type(areas), get_axis_titles(areas)) == ("area", ("seconds from the start", "flop per second"))
    assert get_steps(areas) == {
        "solver": [(0, 4.5e9), (2, 1.5e9), (4, 0), (6, 0)],
        "post": [(0, 0), (2, 1e9), (4, 1e9), (6, 1e9)],
    }
    assert get_steps(running_jobs) == {"jobs": [(0, 1), (2, 2), (4, 1), (6, 1)]}
    assert running_jobs["encoding"]["x"] == areas["encoding"]["x"]


def test_default_bins_preserve_totals(plot_command, kronos_run):
    [areas, tooltips], _ = plot_command("series --metric flops", kronos_run)
    assert len(get_points(tooltips, "x")) == 200
    assert integrate_steps(areas) == pytest.approx({"solver": 12e9, "post": 4e9})


def test_totals_by_rank_are_bars(plot_command, kronos_run):
    [[bars]] = plot_command("series --metric flops --by rank", kronos_run)
    assert (get_mark_type(bars), get_axis_titles(bars)) == ("bar", ("flop", None))
    assert get_points(bars, "y", "x") == [("job-0 · 0", 4e9), ("job-0 · 1", 8e9), ("job-1 · 0", 4e9)]


def test_kibibytes_are_converted_to_largest_fitting_unit(plot_command, write_file):
    source = write_file(
        '{"tag": "KRONOS-KRESULTS-MAGIC", "version": 1, "created": "2024-01-01T00:00:00Z",'
        ' "ranks": [{"time_series": {"durations": [1], "kb_read": [3072]}}]}',
        name="job.kresults",
    )
    [[bars]] = plot_command("series --metric kb_read --by job", source)
    assert (get_axis_titles(bars)[0], get_points(bars, "x")) == ("MiB", [(3,)])


def test_single_run_has_rate_per_class(plot_command, kronos_run):
    [[bars]] = plot_command("classes", kronos_run)
    assert (get_mark_type(bars), get_axis_titles(bars)) == ("bar", ("Gflop/s", None))
    assert dict(get_points(bars, "y", "x")) == pytest.approx({"solver": 12 / 8, "post": 4 / 4, "all_classes": 16 / 12})


def test_later_run_is_relative_to_first(plot_command, kronos_run, tmp_path):
    [[points, reference_line]] = plot_command("classes", kronos_run, write_kronos_run(tmp_path / "faster", speedup=2))
    assert set(get_points(points, "y", "color", "x")) == {
        (f"cpu · {label}", "faster", 2) for label in ("solver", "post", "all_classes")
    }
    assert get_points(reference_line, "x") == [(1,)]
    assert points["params"][0]["select"]["encodings"] == ["x"]
