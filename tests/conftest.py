import json
import os
import shutil
from itertools import count
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import corehours
from corehours.cli.main import run as run_program
from support.samples import CORPUS

settings.register_profile(
    "quick", max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# Set on import, so that the user's or the system's site file reaches no fixture of any scope and no subprocess.
os.environ["COREHOURS_SITE"] = "none"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Isolate the run index, the cache and the platform files from those of the user."""
    home = tmp_path_factory.mktemp("home")
    for kind in ("STATE", "CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(home / kind.lower()))
    monkeypatch.setenv("COREHOURS_RUNS", str(home / "runs"))
    monkeypatch.delenv("COREHOURS_PLATFORM", raising=False)
    return home


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        """The JSON output of a command, which must have succeeded."""
        assert self.exit_status == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture
def run_cli(capfdbinary):
    """Run the `corehours` command in this process."""

    def run_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run_program([str(argument) for argument in arguments])
        stdout, stderr = capfdbinary.readouterr()
        return CommandResult(exit_info.value.code, stdout.decode(errors="replace"), stderr.decode())

    return run_cli


@pytest.fixture
def write_file(tmp_path):
    """Write bytes, or lines of text, to a new file and return its path."""
    file_numbers = count(1)

    def write_file(*content, name=None):
        path = tmp_path / (name or f"log{next(file_numbers)}.txt")
        data = content[0] if isinstance(content[0], bytes) else "".join(f"{line}\n" for line in content).encode()
        path.write_bytes(data)
        return path

    return write_file


@pytest.fixture
def load_lines(write_file):
    """Load lines of text as a Trace. The default time zone is UTC."""
    return lambda *lines, **options: corehours.load(write_file(*lines), **{"timezone": "UTC", **options})


@pytest.fixture
def unclebench(tmp_path, monkeypatch):
    """Copy the UncleBench corpus, point UncleBench's environment variables at the copy, and return its path."""
    corpus = shutil.copytree(CORPUS / "unclebench", tmp_path / "unclebench")
    for variable, directory in {
        "UBENCH_PLATFORM_DIR": "platform",
        "UBENCH_BENCHMARK_DIR": "benchmarks",
        "UBENCH_RUN_DIR_BENCH": "runs",
        "UBENCH_RESOURCE_DIR": "resources",
    }.items():
        monkeypatch.setenv(variable, str(corpus / directory))
    return corpus


@pytest.fixture
def compiler():
    """Skip the test without a C compiler: `make test` requires only Python and make."""
    if not (shutil.which("cc") and shutil.which("gcc")):
        pytest.skip("there is no C compiler")
