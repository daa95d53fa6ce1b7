"""Load runs from sources, ids or revisions of the results repository, and compare them."""

import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from corehours.analysis.benchmarks.comparison import ComparisonOptions, compare_results, conform_results
from corehours.bench import run_index
from corehours.bench.results.git_repository import ResultsRepository
from corehours.bench.runner.engine import poll_runs
from corehours.errors import UsageError
from corehours.export import junit as junit_xml
from corehours.ingest import loader
from corehours.model import time_axis
from corehours.model.names import Names
from corehours.model.selection import Selection
from corehours.output.target import OutputTarget
from corehours.readers.context import ReadOptions
from corehours.trace import Trace

type RunSource = str | int | os.PathLike[str] | Trace  # a Run is path-like


def compare(
    before: RunSource | pl.DataFrame | Sequence[RunSource | pl.DataFrame],
    *after: RunSource | pl.DataFrame,
    threshold: float = 0.02,
    confidence: float = 0.95,
    noise: float | None = None,
    context: Names = (),
    higher: Names = (),
    lower: Names = (),
    benchmark: Names = (),
    repository: str | os.PathLike[str] | None = None,
    junit: str | os.PathLike[str] | None = None,
) -> pl.DataFrame:
    """Compare each run in `after` with the reference `before`, and return one row per case and metric.

    A run is a `Run`, a `Trace`, a path that `corehours.load` reads, an id from `runs`, a revision of the git repository
    `repository` (see `publish`), or a `results` table. `before` may be a list: several reference runs show how much the
    machine drifts between runs. The `verdict` is better, worse, same, unclear or missing; worse and missing are
    regressions.

    `threshold` is the smallest relative change that matters. `confidence` is the level at which the intervals from
    `low` to `high` hold for all rows together. `noise` is the relative standard deviation between runs that is assumed
    if each side has one run; the default is 0.01. `context` names the only parameters by which cases are matched.
    `higher` and `lower` name the metrics for which that direction is better; `*` is a wildcard. `benchmark` selects
    benchmarks by name. `junit` is the path of a JUnit XML report to write.

    Each parameter has a column too. With several runs on a side, `history` lists the mean of each run, and `later`
    names the run in `after`.

    Result columns: `benchmark`, `metric`, `before`, `after`, `change`, `low`, `high`, `verdict`, `unit`, `better`,
    `repeats_needed`, `runs_needed`, `reason`, `differences`.
    """
    if not after:
        raise UsageError("a comparison requires a reference run and at least one later run")
    options = ComparisonOptions(
        threshold=threshold,
        confidence=confidence,
        noise=noise,
        context=context,
        higher=higher,
        lower=lower,
        benchmark=benchmark,
    )
    references = list(before) if isinstance(before, Sequence) and not isinstance(before, str) else [before]
    if not references:
        raise UsageError("a comparison requires at least one reference run")
    input_paths = [os.fspath(run) for run in (*references, *after) if isinstance(run, str | os.PathLike)]
    junit_target = OutputTarget.from_options("junit", os.fspath(junit), input_paths) if junit else None
    reference_results = [_load_results(run, "the reference", repository) for run in references]
    later_runs = {_get_label(run, number): run for number, run in enumerate(after, 1)}
    later_results = {label: _load_results(run, label, repository) for label, run in later_runs.items()}
    comparison = compare_results(reference_results, later_results, options)
    if junit_target:
        with junit_target.open_stream() as stream:
            junit_xml.write_junit(comparison, stream)
    return comparison


def load_run(run: RunSource | None) -> Trace:
    """Load a source, the run with an id, or the latest run if `run` is None."""
    if isinstance(run, Trace):
        return run
    if isinstance(run, str | os.PathLike) and _is_source(run):
        source = os.fspath(run)
    else:
        source = str(run_index.find_run_directory(run))
    options = ReadOptions(timezone=time_axis.resolve_timezone(None), run_states=poll_runs([Path(source).expanduser()]))
    return Trace(Selection(loader.load_sources([source], options)))


def _get_label(run: RunSource | pl.DataFrame, number: int) -> str:
    if isinstance(run, Trace | pl.DataFrame):
        return f"run {number}"
    return str(run) if isinstance(run, int) else os.fspath(run)


def _is_source(name: str | os.PathLike[str]) -> bool:
    return name == "-" or (name != "" and Path(name).expanduser().exists())


def _load_results(run: RunSource | pl.DataFrame, label: str, repository: str | os.PathLike[str] | None) -> pl.DataFrame:
    if isinstance(run, pl.DataFrame):
        results = conform_results(run)
    elif isinstance(run, str | os.PathLike) and not _is_source(run) and str(run) not in map(str, run_index.list_runs()):
        results = _load_published_results(os.fspath(run), ResultsRepository(repository))
    else:
        results = load_run(run).table("results")
    if not results["case"].count():
        name = os.fspath(run) if isinstance(run, str | os.PathLike) else label
        raise UsageError(f"{name} contains no benchmark results")
    return results


def _load_published_results(name: str, repository: ResultsRepository) -> pl.DataFrame:
    """Load the results that `name`, of the form REVISION or REVISION:SUBDIRECTORY, refers to."""
    revision, _, subdirectory = name.partition(":")
    if not (commits := repository.list_commits(revision)):
        raise UsageError(
            f"{name} is not a file, a directory, an id from `corehours bench list`, "
            f"or a revision of {repository.directory}"
        )
    return loader.load_files(repository.iter_result_files(commits, subdirectory)).results.collect()
