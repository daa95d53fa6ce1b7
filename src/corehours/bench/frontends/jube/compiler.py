"""Compile the benchmarks of a JUBE definition to plans. This is the entry point of the `jube` package."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path

from corehours.bench.frontends.jube import expressions, operations
from corehours.bench.frontends.jube.documents import Element, index_by_name, split_names
from corehours.bench.frontends.jube.grammar import ID_GLOB
from corehours.bench.frontends.jube.includes import IncludeResolver
from corehours.bench.frontends.jube.sets import SetResolver
from corehours.bench.frontends.jube.task_graph import TaskGraphBuilder
from corehours.bench.frontends.jube.work_packages import WorkPackage, WorkPackageBuilder
from corehours.bench.planning.compilation import CompiledBenchmark, compute_definition_hash
from corehours.bench.planning.overrides import Override
from corehours.journal.plan import Plan


class JubeCompiler:
    """The definition in the absolute `path`. A caller may edit a benchmark's elements before it is compiled.

    `environment` holds the additional variables that the definition's paths, scripts and commands see.
    """

    def __init__(
        self,
        path: Path,
        *,
        tags: Iterable[str],
        search_path: Iterable[Path],
        environment: Mapping[str, str],
        virtual_files: Mapping[str, Element],
    ) -> None:
        self.path = path
        self.environment = environment
        with self.apply_environment():
            self._includes = IncludeResolver(path, tags, search_path, virtual_files)
        self.root = self._includes.root

    @contextmanager
    def apply_environment(self) -> Iterator[None]:
        """Set `environment` and change to the definition's directory, and restore both after the block.

        This must change the process state: parameters of the mode `python` run in this process, and may read
        `os.environ` or open relative paths.
        """
        original_environment = dict(os.environ)
        os.environ.update(self.environment)
        try:
            with chdir(self.path.parent):
                yield
        finally:
            os.environ.clear()
            os.environ.update(original_environment)

    def select_benchmarks(self) -> list[Element]:
        """Return the benchmarks that `<selection>` leaves."""
        benchmarks = index_by_name(self.root.find_children("benchmark"))
        included = {*split_names(element.text) for element in self.root.find_grandchildren("selection", "only")}
        excluded = {*split_names(element.text) for element in self.root.find_grandchildren("selection", "not")}
        selected_names = (included or benchmarks.keys()) - excluded
        selected = [benchmark for name, benchmark in benchmarks.items() if name in selected_names]
        if not selected:
            raise self.root.build_error("there is no <benchmark> to run")
        return selected

    def create_set_resolver(self, benchmark: Element, overrides: Mapping[str, Override]) -> SetResolver:
        return SetResolver(self._includes, benchmark, overrides)

    def list_parameters(self) -> list[tuple[str, str]]:
        """Return the name and the text of each parameter that a step uses. No script is run; each is marked so."""
        parameters: list[tuple[str, str]] = []
        with self.apply_environment():
            for benchmark in self.select_benchmarks():
                sets = self.create_set_resolver(benchmark, {})
                for step in benchmark.find_children("step"):
                    for used_set in sets.iter_used_sets(step, skip_unresolved=True):
                        for name, parameter in sets.get_parameters(used_set).items():
                            prefix = "" if parameter.mode == "text" else f"unevaluated {parameter.mode}: "
                            parameters.append((name, prefix + parameter.text))
        return list(dict.fromkeys(parameters))

    def compile_benchmark(
        self, benchmark: Element, sets: SetResolver, home_directory: Path, run_directory: Path
    ) -> tuple[CompiledBenchmark, list[WorkPackage]]:
        """Return the compiled `benchmark` and its work packages. `home_directory` becomes `$jube_benchmark_home`."""
        self._includes.require_tags()
        variables = _build_benchmark_variables(benchmark, home_directory, run_directory)
        with self.apply_environment():
            packages = WorkPackageBuilder(sets, variables, run_directory).build_packages(benchmark)
            try:
                steps, tasks = TaskGraphBuilder(sets, run_directory, self.environment).build_graph(benchmark, packages)
            except ValueError as error:
                raise benchmark.build_error(f"cannot substitute the parameters in a command: {error}") from error
        if not packages:
            raise benchmark.build_error(f"the benchmark {benchmark.name} has no active step")
        definition_hash = compute_definition_hash(b"".join(path.read_bytes() for path in self._includes.paths))
        plan = Plan(benchmark.name, str(self.path), definition_hash, steps)
        files = {operations.LIBRARY_NAME: operations.read_library()}
        return CompiledBenchmark(plan, tasks, files=files, setup_actions=[]), packages


def choose_run_directory(benchmark: Element, home_directory: Path) -> Path:
    """Return the directory for the next run of `benchmark`: the next free ID in its `outpath`."""
    outpath = home_directory / expressions.expand_path(benchmark.get("outpath") or "runs")
    run_id = max((int(path.name) for path in outpath.glob(ID_GLOB)), default=-1) + 1
    return outpath / f"{run_id:06d}"


def _build_benchmark_variables(benchmark: Element, home_directory: Path, run_directory: Path) -> dict[str, str]:
    run_id = int(run_directory.name) if run_directory.name.isdecimal() else 0
    variables = {
        "jube_benchmark_name": benchmark.name,
        "jube_benchmark_id": str(run_id),
        "jube_benchmark_padid": f"{run_id:06d}",
        "jube_benchmark_home": str(home_directory),
        "jube_benchmark_rundir": str(run_directory),
        "jube_benchmark_start": time.strftime("%Y-%m-%dT%H:%M:%S"),
    }
    return {name: expressions.escape_dollars(value) for name, value in variables.items()}
