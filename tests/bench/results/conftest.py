import pytest

from corehours import bench
from support.definitions import write_definition


@pytest.fixture
def run_benchmark(tmp_path):
    """Run three local repeats whose metric `n` is about `value`, followed by `script`. Return the run directory."""

    def run_benchmark(value, script="", run_dir=None, **keys):
        metrics = {"n": {"pattern": r"n=(\S+)", "better": "higher"}}
        definition = write_definition(tmp_path, f"echo n={value}.$REPEAT; {script}", repeat=3, metrics=metrics, **keys)
        run = bench.start(definition, scheduler="local", run_dir=run_dir)
        run.engine.run_to_completion()
        return run.directory

    return run_benchmark
