"""The charts of benchmark results, comparisons and screenings."""

import json

import polars as pl
import pytest

import corehours
from corehours import charts
from support.chart_specs import extract_page_layers, get_axis_titles, get_layers, get_mark_type, get_points, render_svg
from support.definitions import write_definition


def build_results(cases, better="higher", run="first"):
    """Return a `results` table of one metric. Each of `cases` is its parameters and the values of its repeats."""
    shared_columns = {"run": run, "name": "stream", "metric": "rate", "unit": "MB/s", "better": better}
    return pl.DataFrame(
        {**shared_columns, "case": case, "repeat": repeat, "parameters": json.dumps(parameters), "value": float(value)}
        for case, (parameters, values) in enumerate(cases, 1)
        for repeat, value in enumerate(values, 1)
    )


def test_bench_commands_plot_their_results(run_cli, tmp_path):
    metrics = {"rate": {"pattern": "rate=(.*)", "better": "higher", "unit": "MB/s"}}
    script = "echo rate=$((90 * threads + REPEAT))"
    definition = write_definition(tmp_path, script, parameters={"threads": [1, 4]}, repeat=3, metrics=metrics)
    run_directory, page_path = tmp_path / "run", tmp_path / "chart.html"
    result = run_cli("bench", "run", definition, "--scheduler=local", "--run-dir", run_directory, "--plot", page_path)
    assert result.exit_status == 0, result.stderr
    [[means, _, error_bars, _]] = extract_page_layers(page_path)
    assert get_points(means, "x", "y") == [(1, 92), (4, 362)]
    assert get_points(error_bars, "y", "y2") == [(91, 93), (361, 363)]

    trace = corehours.load(run_directory)
    assert {"ideal", "threads", "rate (MB/s)"} <= set(render_svg(trace.plot.scaling())[0])
    trace.export(exported_directory := tmp_path / "exported", to="ubench")
    run_cli("bench", "compare", run_directory, exported_directory, "--plot", page_path)
    [[changes, _, _]] = extract_page_layers(page_path)
    assert get_points(changes, "y", "x") == [("threads=1 · rate", 0), ("threads=4 · rate", 0)]


@pytest.mark.parametrize(("better", "expected_ideal"), [("higher", 400), ("lower", 25)])
def test_ideal_line_scales_first_point_in_better_direction(better, expected_ideal):
    results = build_results([({"nodes": "1"}, [90, 110]), ({"nodes": "4"}, [300])], better)
    means, line, error_bars, ideal_line = get_layers(charts.scaling(results))
    assert [get_mark_type(layer) for layer in (means, line, error_bars, ideal_line)] == [
        "circle",
        "line",
        "rule",
        "line",
    ]
    assert get_axis_titles(means) == ("nodes", "rate (MB/s)")
    assert get_points(line, "x", "y") == [(1, 100), (4, 300)]
    first_point, *_, last_point = get_points(ideal_line, "color", "x", "y")
    assert (first_point, last_point) == (("ideal", 1, 100), ("ideal", 4, expected_ideal))


def test_resource_count_is_preferred_x_axis_and_wide_range_is_logarithmic():
    cases = [({"size": str(size), "cores": str(cores)}, [size * cores]) for size in (1, 2, 3) for cores in (1, 64)]
    means, *_ = get_layers(charts.scaling(build_results(cases)))
    assert [means["encoding"][channel]["scale"]["type"] for channel in "xy"] == ["log", "log"]
    assert get_points(means, "color", "x", "y")[-2:] == [("size=3", 1, 3), ("size=3", 64, 192)]


def test_cases_without_numeric_parameter_are_bars():
    chart = charts.scaling(build_results([({"compiler": "gcc"}, [8, 12]), ({"compiler": "icx"}, [15])]))
    bars, error_bars = get_layers(chart)
    assert get_points(bars, "y", "x") == [("compiler=gcc", 10), ("compiler=icx", 15)]
    assert get_points(error_bars, "x", "x2") == [(8, 12), (15, 15)]


@pytest.mark.parametrize(("are_runs_named", "expected_labels"), [(False, ["run 1", "run 2"]), (True, ["old", "new"])])
def test_runs_are_numbered_unless_named(are_runs_named, expected_labels):
    results = pl.concat(build_results([({}, [1])], run=run) for run in ("old", "new"))
    bars, _ = get_layers(charts.scaling(results, are_runs_named=are_runs_named))
    assert bars["encoding"]["y"]["scale"]["domain"] == expected_labels


def test_comparison_shows_change_interval_and_verdict():
    comparison = pl.DataFrame(
        [
            ("stream", 1, "rate", 100.0, 80.0, -0.2, -0.25, -0.15, "worse"),
            ("stream", 4, "rate", 400.0, 404.0, 0.01, 0.0, 0.02, "same"),
            ("stream", 8, "rate", 800.0, None, None, None, None, "missing"),
        ],
        ["benchmark", "threads", "metric", "before", "after", "change", "low", "high", "verdict"],
        orient="row",
    )
    chart = charts.comparison(comparison)
    changes, intervals, reference_line = get_layers(chart)
    assert get_points(changes, "y", "x", "color") == [
        ("threads=1 · rate", -0.2, "worse"),
        ("threads=4 · rate", 0.01, "same"),
    ]
    assert get_points(intervals, "x", "x2") == [(-0.25, -0.15), (0, 0.02)]
    assert get_points(reference_line, "x") == [(0,)]
    assert "threads=4 · rate" in render_svg(chart)[0]


def test_screening_labels_only_faulty_nodes():
    nodes = pl.DataFrame(
        {"node": ["n1", "n2", "n3"], "verdict": ["ok", "slow", "untested"], "change": [0.01, -0.3, None]}
    )
    chart = charts.screening(nodes)
    points, faulty_points, labels = get_layers(chart)
    assert sorted(get_points(points, "x", "y", "color", "shape")) == [
        (1, 0.01, "ok", "ok"),
        (2, -0.3, "slow", "slow"),
        (3, 0, "untested", "untested"),
    ]
    assert get_points(faulty_points, "x") == [(2,)]
    assert get_points(labels, "x", "y", "text") == [(2, -0.3, "n2")]
    assert {"n1", "n2", "n3"} & set(render_svg(chart)[0]) == {"n2"}
