"""`Run`, the public interface to a run directory."""

from collections.abc import Iterator
from pathlib import Path

lazy import polars as pl

from corehours.bench import frontends
from corehours.bench.runner.engine import ProgressCallback, RunEngine
from corehours.common.clock import SYSTEM_CLOCK, Clock
from corehours.journal.plan import DETAIL_COLUMNS
lazy from corehours.bench.results import case_table, replays
lazy from corehours.bench.screening import driver


class Run:
    """A benchmark run, as returned by `corehours.bench.start` and `corehours.bench.find`.

    All its state is in its `directory`, so any process can inspect, resume or cancel it at any time.
    """

    def __init__(self, directory: Path, clock: Clock = SYSTEM_CLOCK) -> None:
        self.engine = RunEngine(directory, clock)
        self.directory = self.engine.directory

    def __repr__(self) -> str:
        return f"<Run in {self.directory}>"

    def __fspath__(self) -> str:
        return str(self.directory)

    def wait(self, progress: ProgressCallback | None = None) -> pl.DataFrame:
        """Submit the remaining jobs, block until all have ended, and return the table of `results`.

        For a screening, return the table of `corehours.bench.screen` instead, and for a replay that of
        `corehours.bench.replay`. `progress` is called after each poll with a `Counter` of the cases by state.
        """
        if self.engine.state.header.screening:
            return driver.run_screening(self.engine, progress)
        self.engine.run_to_completion(progress)
        if self.engine.state.header.plan.is_replay:
            return replays.compare_with_plan(self.engine.state)
        return self.results()

    def detach(self) -> None:
        """Submit the jobs that are ready, and return without waiting.

        If more remains to be done, such as submitting the cases after a build, a background process does it and exits
        when the run has finished.
        """
        self.engine.run_in_background()

    def status(self) -> pl.DataFrame:
        """Return the current state of each case and repeat, without waiting. Each parameter has a column too.

        Result columns: `case`, `repeat`, `state`, `job_id`, `node_list`, `reason`.
        """
        return self.results().drop(*self.engine.state.header.plan.metrics, "duration", "core_hours", *DETAIL_COLUMNS)

    def results(self) -> pl.DataFrame:
        """Return one row per case and repeat, without waiting. The metrics of an unfinished case are null.

        Each parameter and each metric has a column too, and a run of several benchmarks has `benchmark`.

        Result columns: `case`, `repeat`, `state`, `job_id`, `node_list`, `duration`, `core_hours`, `reason`,
        `exit_code`, `command_time`, `submit_time`, `start_time`, `used_cpu_time`, `max_used_memory`, `host`,
        `cpu_model`, `kernel_version`, `loaded_modules`, `definition_hash`, `command_line`, `case_dir`.
        """
        self.engine.refresh()
        return case_table.build_case_table(self.engine.state, self.directory, self.engine.queued_jobs)

    def as_defined(self, table: str | None = None) -> pl.DataFrame:
        """Return a result table that a JUBE definition declares, with its columns and with all values as text.

        `table` is the name of the table; the default is the first.
        """
        self.engine.refresh()
        return frontends.build_defined_table(self.engine.state, table)

    def log(self, case: int | None = None, *, follow: bool = False) -> Iterator[str]:
        """Yield the output of the builds and cases in chunks of text, each file under a header line.

        `case` selects one case and the builds that it needs. With `follow=True`, keep yielding new output until they
        have ended.
        """
        return self.engine.iter_log(case, follow=follow)

    def cancel(self, progress: ProgressCallback | None = None) -> pl.DataFrame:
        """Cancel all unfinished cases, wait until their jobs have ended, and return the table of `status`.

        `progress` is as in `wait`.
        """
        self.engine.cancel_tasks(progress)
        return self.status()

    def resume(self, progress: ProgressCallback | None = None, *, failed: bool = False) -> pl.DataFrame:
        """Run the cases that were cancelled, interrupted or never started, and return the table of `wait`.

        With `failed=True`, also rerun the failed cases. `progress` is as in `wait`.
        """
        self.engine.reset_tasks(include_failed=failed)
        return self.wait(progress)
