import pytest

from support.chart_specs import extract_page_layers, install_fake_vega_bundle
from support.report_sources import THREE_JOBS


@pytest.fixture(autouse=True)
def fake_vega_bundle(monkeypatch):
    yield from install_fake_vega_bundle(monkeypatch)


@pytest.fixture
def three_jobs(write_file):
    return write_file(*THREE_JOBS)


@pytest.fixture
def plot_command(run_cli, tmp_path):
    """Run a command with `--plot`, and return the layers of each panel of its chart."""

    def plot_command(command, *sources):
        page_path = tmp_path / "chart.html"
        result = run_cli(*command.split(), *sources, "--timezone=UTC", "--plot", page_path)
        assert result.exit_status == 0, result.stderr
        return extract_page_layers(page_path)

    return plot_command
