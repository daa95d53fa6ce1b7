"""Wrap the JUBE compiler with UncleBench's extensions: platforms, `<multisource>`, node specs and `execute_only`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from corehours.bench.frontends.definition import ParameterRow
from corehours.bench.frontends.jube import expressions
from corehours.bench.frontends.jube.compiler import JubeCompiler, choose_run_directory
from corehours.bench.frontends.jube.documents import Element
from corehours.bench.frontends.ubench import directories, multisource, transforms
from corehours.bench.frontends.ubench.settings import read_settings
from corehours.bench.planning.compilation import BenchmarkEntry, CompiledBenchmark
from corehours.bench.planning.node_specs import Placement
from corehours.bench.planning.options import RunOptions
from corehours.bench.planning.overrides import Overrides, log_override
from corehours.bench.planning.sources import FetchResult, fetch_sources, require_fetched

# UncleBench generates this file to put a platform on the search path. corehours sets the search path itself.
_PLATFORMS_FILE = "platforms.xml"


class UbenchDefinition:
    """A JUBE file, or a benchmark that `is_installed` in UncleBench's benchmark directory.

    It uses an UncleBench platform if it is installed, if `options` select one, or if it includes `platforms.xml`.
    Otherwise it has JUBE's defaults.
    """

    submits_own_jobs = True

    def __init__(
        self, path: Path, options: RunOptions, overrides: Overrides, *, is_installed: bool, requires_platform: bool
    ) -> None:
        self._overrides = overrides
        self._is_installed = is_installed
        self._execute_only = options.get("execute_only", False)
        self._resource_directory = directories.get_resource_directory(path.stem)

        platforms = directories.list_platforms()
        requested_platform = str(options.get("platform") or "")
        tags = list(options.get("tags", ()))
        search_path = [Path(directory).absolute() for directory in options.get("include_path", ())]
        self._platform = ""
        if is_installed or requested_platform.lower() in platforms or _PLATFORMS_FILE.encode() in path.read_bytes():
            if requires_platform:
                self._platform = directories.resolve_platform_name(requested_platform or None)
                tags.append(self._platform)
                search_path += platforms[self._platform]
            environment = {name: value for name, value in read_settings().items() if "_DIR" in name}
            environment["JUBE_EXEC_SHELL"] = expressions.get_shell("/bin/bash")
            virtual_files = {_PLATFORMS_FILE: Element("jube")}
        else:
            environment = {"JUBE_EXEC_SHELL": expressions.get_shell()}
            virtual_files = {}
        self._compiler = JubeCompiler(
            path.resolve(), tags=tags, search_path=search_path, environment=environment, virtual_files=virtual_files
        )
        with self._compiler.apply_environment():
            self._sources = multisource.parse_sources(self._compiler.root)

    def build_entries(self) -> list[BenchmarkEntry]:
        path = self._compiler.path
        benchmarks = self._compiler.select_benchmarks()
        entries = []
        for benchmark in benchmarks:
            name = path.stem.lower() if self._is_installed and len(benchmarks) == 1 else benchmark.name
            home_directory = directories.get_home_directory(self._platform, name) if self._is_installed else path.parent
            entry = BenchmarkEntry(
                name,
                partial(self._compile_benchmark, benchmark, name, home_directory),
                self._overrides,
                choose_run_directory(benchmark, home_directory),
                self._platform or None,
                submits_own_jobs=self.submits_own_jobs,
            )
            entries.append(entry)
        return entries

    def fetch_sources(self) -> list[FetchResult]:
        with self._compiler.apply_environment():
            return fetch_sources(self._sources, self._resource_directory)

    def list_parameters(self) -> list[ParameterRow]:
        rows = [ParameterRow(name, text, "parameter") for name, text in self._compiler.list_parameters()]
        return rows + [ParameterRow(name, value, "setting") for name, value in self._compiler.environment.items()]

    def _compile_benchmark(
        self, benchmark: Element, name: str, home_directory: Path, run_directory: Path, placements: Sequence[Placement]
    ) -> CompiledBenchmark:
        compiler = self._compiler
        fetch_arguments = f"-b {name}" if self._is_installed else str(compiler.path)
        require_fetched(self._sources, self._resource_directory, fetch_arguments)
        placement_overrides = transforms.PLACEMENT_OVERRIDES if placements else {}
        sets = compiler.create_set_resolver(benchmark, self._overrides.values | placement_overrides)
        with compiler.apply_environment():
            if self._execute_only:
                transforms.drop_build_steps(benchmark, sets)
            if placements:
                transforms.add_placements(benchmark, sets, placements)
            multisource.attach_sources(compiler.root, benchmark, self._resource_directory)
        compiled, packages = compiler.compile_benchmark(benchmark, sets, home_directory, run_directory)
        compiled.plan.name = name

        for key, override in self._overrides.select_applicable(name, sets.original_texts).items():
            log_override(key, [sets.original_texts[key]], [override] if isinstance(override, str) else override)
        if any(placement.node_list for placement in placements):
            transforms.require_node_list_support(packages)
        if placements:
            log_override("nodes", [sets.original_texts["nodes"]], placements)
        if self._is_installed:
            compiled.setup_actions.append(partial(directories.copy_benchmark, compiler.path.parent, home_directory))
        return compiled
