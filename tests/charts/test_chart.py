"""Rendering charts, and the properties that all charts share."""

import polars as pl
import pytest
import vl_convert

import corehours
from corehours.charts import rendering
from support.chart_specs import extract_page_layers, get_colors, get_layers, get_points, integrate_steps, render_svg
from support.report_sources import HTML_INJECTION, THREE_JOBS, format_job_log, write_kronos_run
from support.samples import format_timestamp


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options", "expected_texts", "expected_mark_count"),
    [
        # Two areas, a line, and a tooltip rectangle for each of four bins.
        ("utilization", {"capacity": 10, "every": "1h"}, {"Busy and idle cores", "provided"}, 2 + 1 + 4),
        ("shares", {"capacity": 10}, {"core hours", "completed", "failed", "idle"}, 3),
        ("map", {}, {"nodes", "completed"}, 3),
        ("usage", {}, {"ada", "grace"}, 2),
        ("usage", {"by": "account", "every": "2h"}, {"climate", "2024-01-01 02:00:00"}, 4),
        ("waste", {}, {"failed", "idle_cores"}, 2),
        ("efficiency", {}, {"CPU efficiency", "100%"}, 3),
        # Three histogram bins, and a whisker, a box and a median for each of two queues.
        ("waits", {}, {"Count 3, median 10m 00s", "10m", "short"}, 3 + 2 * 3),
        # Two segments and a final dot for each job.
        ("states", {}, {"pending", "running", "failed"}, 3 * 3),
        ("concurrency", {"count": "cores"}, {"cores"}, 1 + 4),
    ],
)
def test_vega_renders_every_mark(load_lines, method, options, expected_texts, expected_mark_count):
    texts, mark_count = render_svg(getattr(load_lines(*THREE_JOBS).plot, method)(**options))
    assert expected_texts <= set(texts)
    assert mark_count == expected_mark_count


def test_vega_renders_counter_charts(tmp_path):
    plots = corehours.load(write_kronos_run(tmp_path / "a"), write_kronos_run(tmp_path / "b", speedup=2)).plot
    texts, _ = render_svg(plots.series("flops", nbins=3) + plots.classes())
    assert {"flop per second", "solver", "Running jobs", "100% is a", "200%"} <= set(texts)


def test_extension_selects_file_format(load_lines, tmp_path):
    chart = load_lines(*THREE_JOBS).plot.usage()
    for extension, signature in {"png": b"\x89PNG", "PDF": b"%PDF", "svg": b"<svg", "html": b"<!doctype"}.items():
        chart.save(path := tmp_path / f"chart.{extension}")
        assert path.read_bytes().startswith(signature)


def test_unknown_extension_is_rejected(run_cli, three_jobs, tmp_path):
    result = run_cli("usage", three_jobs, "--plot", tmp_path / "chart.gif")
    assert result.exit_status == 2
    assert ".png, .svg, .pdf, .html" in result.stderr
    assert not (tmp_path / "chart.gif").exists()


def test_vega_bundle_is_cached_on_disk_and_cannot_close_its_script_element(load_lines, tmp_path, monkeypatch):
    chart = load_lines(*THREE_JOBS).plot.usage()
    chart.save(tmp_path / "first.html")
    rendering.load_vega_bundle.cache_clear()
    monkeypatch.delattr(vl_convert, "javascript_bundle")
    chart.save(page_path := tmp_path / "second.html")
    assert r'<script>const endTag = "<\/script>";</script>' in page_path.read_text()


def test_only_panels_with_continuous_axes_are_zoomable(plot_command, three_jobs):
    def get_zoom_axes(command):
        [[first_layer, *_]] = plot_command(command, three_jobs)
        return [parameter["select"]["encodings"] for parameter in first_layer.get("params", [])]

    assert get_zoom_axes("concurrency") == [["x"]]
    assert get_zoom_axes("jobs") == [["x", "y"]]
    assert get_zoom_axes("usage") == []


def test_user_names_stay_text_in_svg(load_lines):
    plots = load_lines(*format_job_log(HTML_INJECTION, "a\"b'c\\", "datum.x", "\x1b[31m")).plot
    texts, _ = render_svg(plots.usage(every="day"))
    assert {HTML_INJECTION, "a\"b'c\\", "datum.x", "\\x1b[31m"} <= set(texts)
    texts, _ = render_svg(plots.waste())
    assert HTML_INJECTION[:20] in " ".join(texts)


def test_user_text_stays_text_in_html_title_and_data(load_lines, tmp_path):
    plots = load_lines(*format_job_log(HTML_INJECTION)).plot
    (plots.rate({HTML_INJECTION: "start"}, "1d") + plots.usage()).save(page_path := tmp_path / "chart.html")
    page = page_path.read_text()
    assert "<img src=x" not in page
    assert "<title>Rate of &lt;/script&gt;&lt;img src=x" in page
    _, [bars] = extract_page_layers(page_path)
    assert get_points(bars, "y") == [(HTML_INJECTION,)]


def test_chart_size_is_bounded_and_downsampling_preserves_totals(load_lines):
    job_count = 6000
    job_lines = (
        f"{index}|u{index % 500}|COMPLETED|{index % 2 + 1}|cn{index % 300}|{format_timestamp(index)}|"
        f"{format_timestamp(index * 9)}|{format_timestamp(index * 9 + 900)}"
        for index in range(job_count)
    )
    plots = load_lines("JobID|User|State|NCPUS|NodeList|Submit|Start|End", *job_lines).plot
    utilization = plots.utilization(every="10s")
    for chart in (utilization, plots.map(), plots.states(), plots.concurrency(), plots.usage(every="1m")):
        assert sum(len(layer["data"]["values"]) for layer in get_layers(chart)) < 5000
    core_seconds = integrate_steps(get_layers(utilization)[0])["busy"] / 1000  # A date axis is in milliseconds.
    assert core_seconds == pytest.approx(job_count * 1.5 * 900, rel=1e-4)


def test_name_has_same_color_in_every_chart(load_lines):
    plots = load_lines(*format_job_log("ada", "grace", "alan")).plot
    colors = get_colors(get_layers(plots.usage(every="day"))[0])
    assert colors == get_colors(get_layers(plots.utilization(by="user"))[0])
    assert len(set(colors.values())) == 3


def test_empty_selection_has_nothing_to_plot(load_lines):
    with pytest.raises(corehours.UsageError, match="nothing to plot"):
        load_lines(*THREE_JOBS).filter(where=pl.col("cores") > 8).plot.usage()
