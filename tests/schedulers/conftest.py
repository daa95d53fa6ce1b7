import pytest

from support.fake_scheduler import write_script


@pytest.fixture
def install_command(tmp_path, monkeypatch):
    """Empty the PATH, and return a function that puts a shell script on it."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", str(directory))
    return lambda name, body="": write_script(directory / name, body)
