"""Choose the front end for a definition, and load the definition with it."""

from collections.abc import Iterable
from pathlib import Path

from corehours.bench.frontends import native
from corehours.bench.frontends.definition import Definition
from corehours.bench.frontends.jube import detection
from corehours.bench.planning import platforms
from corehours.bench.planning.compilation import BenchmarkEntry
from corehours.bench.planning.options import PathOrName, RunOptions, SiteOptions
from corehours.bench.planning.overrides import Overrides
from corehours.common import config_files
from corehours.errors import InputError, UsageError
from corehours.jobspec import Platform
lazy from corehours.bench.frontends.kronos import schedule
lazy from corehours.bench.frontends.replay import workload
lazy from corehours.bench.frontends.replay.jobs import SyntheticJob
lazy from corehours.bench.frontends.ubench import directories
lazy from corehours.bench.frontends.ubench.definition import UbenchDefinition
lazy from corehours.model import workload_file


def load_definition(
    source: PathOrName, options: RunOptions, overrides: Overrides | None = None, *, requires_platform: bool = True
) -> Definition:
    """Load `source`, which is a file or the name of an installed UncleBench benchmark.

    `overrides` default to those in `options`. Without `requires_platform`, an UncleBench benchmark is loaded with no
    platform, which suffices to fetch its sources.
    """
    overrides = overrides or Overrides(options)
    path = Path(source).expanduser()
    is_installed = isinstance(source, str) and "/" not in source and not path.suffix and not path.is_file()
    if is_installed:
        path = directories.find_benchmark_file(str(source))
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if detection.is_definition(path):
        # UncleBench's format is a superset of JUBE's, and its extensions are available to every JUBE file.
        return UbenchDefinition(
            path, options, overrides, is_installed=is_installed, requires_platform=requires_platform
        )
    detection.reject_options(path, options)
    return native.read_definition(path, overrides, measure=options.get("measure", False))


def load_native_definition(source: PathOrName, options: RunOptions) -> native.NativeDefinition:
    """Load `source` for a screening, which adds tasks to a run while it is in progress."""
    definition = load_definition(source, options)
    if not isinstance(definition, native.NativeDefinition):
        raise UsageError(
            "a screening requires a native definition, whose metrics declare `better`; "
            "to run a JUBE definition on all idle nodes, use `nodes=allN`"
        )
    return definition


def load_entries(sources: Iterable[PathOrName], options: RunOptions) -> list[BenchmarkEntry]:
    """Load `sources`, and return an entry for each of their benchmarks. All entries share one set of overrides."""
    overrides = Overrides(options)
    entries = []
    for source in sources:
        definition = load_definition(source, options, overrides)
        if definition.submits_own_jobs and (options.get("measure") or options.get("pack")):
            raise UsageError("a JUBE definition submits its own jobs, so `measure=True` and `pack=True` do not apply")
        entries += definition.build_entries()
    return entries


def load_synthetic_jobs(path: Path) -> tuple[str, list[SyntheticJob]]:
    """Return the text of the workload or schedule `path`, and its jobs."""
    text = config_files.read_text(path, workload_file.MAX_BYTES)
    parse_jobs = schedule.parse_jobs if schedule.is_schedule(text, path.name) else workload.parse_jobs
    return text, parse_jobs(text, str(path))


def load_platform(site: SiteOptions) -> Platform:
    """Load the platform that `site` selects: a platform file, or one of UncleBench's platforms."""
    # The lambda defers the import of `ubench`.
    return platforms.resolve_platform(site, lambda: directories.list_platforms())
