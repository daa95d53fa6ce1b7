import pytest

from support.clocks import install_fake_clock


@pytest.fixture
def run_bench(run_cli, unclebench, compiler):
    """Fetch the sources of the UncleBench corpus, and return a function that runs `corehours bench COMMAND_LINE`."""
    assert len(run_cli("bench", "fetch", "-b", "sumsq", "nodescan", "--output=json").rows) == 3
    return lambda command_line: run_cli("bench", *command_line.split())


@pytest.fixture
def fake_clock(monkeypatch):
    return install_fake_clock(monkeypatch)
