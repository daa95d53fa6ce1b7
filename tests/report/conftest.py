import pytest

from support.chart_specs import install_fake_vega_bundle


@pytest.fixture
def fake_vega_bundle(monkeypatch):
    yield from install_fake_vega_bundle(monkeypatch)


@pytest.fixture
def render_report(tmp_path):
    """Write the report on a trace, and return its HTML up to the scripts that end the page."""

    def render_report(trace, **options):
        trace.report(page_path := tmp_path / "report.html", **options)
        return page_path.read_text().partition("</main>")[0]

    return render_report
