"""Reports in a real, headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from support.documents import write_centre
from support.report_sources import HTML_INJECTION, JOBS, KRONOS, RESULTS, SESSION, format_job_log

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    assert executable, "chromium is not installed"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-background-networking"])


@pytest.fixture
def open_report(browser, run_cli, tmp_path):
    @contextmanager
    def open_report(*arguments, width=1200):
        """Yield the report's page. Any console message, error, dialog or further request fails the test."""
        path = tmp_path / "report.html"
        assert run_cli("report", *arguments, "-o", path).exit_status == 0
        page = browser.new_page(viewport={"width": width, "height": 800})
        events = []
        for event_name in ("console", "pageerror", "dialog", "request"):
            page.on(event_name, lambda event: events.append(getattr(event, "url", str(event))))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        yield page
        page.close()
        assert events == [path.as_uri()]

    return open_report


@pytest.mark.parametrize("width", [1200, 375])
@pytest.mark.parametrize(
    ("source", "min_chart_count"),
    [(JOBS, 7), (SESSION, 7), (KRONOS, 4), (RESULTS, 3)],
    ids=["jobs", "session", "counters", "benchmark"],
)
def test_every_chart_has_marks_and_fits_viewport(open_report, source, min_chart_count, width):
    with open_report(source, width=width) as page:
        assert_charts_fit(page, min_chart_count, width)


@pytest.mark.parametrize("width", [1200, 375])
def test_review_has_key_figures_and_fits_viewport(open_report, tmp_path, width):
    source, site = write_centre(tmp_path)
    with open_report(source, "--site", site, "--period=2026Q2", width=width) as page:
        assert page.locator(".key-figures > div").count() == 7
        assert_charts_fit(page, 10, width)


def assert_charts_fit(page, min_chart_count, width):
    mark_counts = [figure.locator(".role-mark > *").count() for figure in page.locator("figure").all()]
    assert len(mark_counts) >= min_chart_count
    assert min(mark_counts) > 0
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_chart_has_tooltip_and_zooms(open_report):
    with open_report(JOBS, "--capacity=32") as page:
        chart = page.locator(".chart").first
        chart.hover(position={"x": 400, "y": 100})
        assert "provided: 32" in page.locator("#tooltip").inner_text()
        x_labels = chart.locator(".role-axis-label").filter(has_text="140")
        expect(x_labels).to_have_count(1)
        page.keyboard.down("Control")
        page.mouse.wheel(0, -900)
        expect(x_labels).to_have_count(0)


def test_chart_is_redrawn_after_resize(open_report):
    with open_report(JOBS) as page:
        page.set_viewport_size({"width": 500, "height": 800})
        expect(page.locator(".chart svg").last).to_have_attribute("width", "460")


def test_table_sorts_filters_and_downloads_csv(open_report, run_cli, write_file):
    source = write_file(*format_job_log("ada", "grace", "=cmd|x", *(f"u{number}" for number in range(9))))
    with open_report(source) as page:
        table = page.locator(".table", has_text="Usage by user")

        def get_visible_users():
            return table.locator("tbody tr:visible td:first-child").all_text_contents()

        sort_button = table.get_by_role("button", name="Core hours").first
        sort_button.click()
        assert get_visible_users()[:2] == ["u8", "u7"]
        sort_button.click()
        assert get_visible_users()[:3] == ["ada", "grace", "=cmd|x"]
        table.locator("input").fill("GRA")
        assert get_visible_users() == ["grace"]
        with page.expect_download() as download:
            table.get_by_role("button", name="CSV").click()
        downloaded_csv = download.value.path().read_text()
        assert downloaded_csv == run_cli("usage", source, "--output=csv").stdout
        assert "\n'=cmd|x," in downloaded_csv


def test_user_name_stays_text(open_report, write_file):
    with open_report(write_file(*format_job_log(HTML_INJECTION, "b"))) as page:
        assert page.locator("td", has_text=HTML_INJECTION).count() >= 3
        figure = page.locator("figure", has_text="Core hours by user")
        figure.locator(".role-mark > *").last.hover()
        assert HTML_INJECTION in page.locator("#tooltip").inner_text()
        assert page.locator("img").count() == 0


def test_print_layout_hides_controls(open_report):
    with open_report(JOBS) as page:
        page.emulate_media(media="print")
        assert page.locator("input:visible").count() == 0
        assert page.pdf().startswith(b"%PDF")
