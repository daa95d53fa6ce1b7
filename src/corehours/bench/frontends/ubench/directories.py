"""The directories in which UncleBench stores platforms, benchmarks, resources and runs. Names are case-insensitive."""

import os
import shutil
from pathlib import Path

from corehours.bench.frontends.ubench.settings import read_settings
from corehours.errors import InputError, UsageError, format_unknown_name
lazy from corehours.bench.frontends.jube.grammar import ID_GLOB


def list_platforms() -> dict[str, list[Path]]:
    """Return the include search path of each platform, by lowercase name.

    A directory whose subdirectories contain XML files is a family of platforms, which share the directory's files.
    """
    root = Path(read_settings()["UBENCH_PLATFORM_DIR"])
    search_paths = {}
    for directory in _list_subdirectories(root):
        members = [member for member in _list_subdirectories(directory) if any(member.glob("*.xml"))]
        for member in members:
            search_paths[member.name.lower()] = [member, directory, root]
        if not members:
            search_paths[directory.name.lower()] = [directory, root]
    return search_paths


def resolve_platform_name(name: str | None) -> str:
    """Validate `name` and return it in lowercase. The default is the longest platform name in the host name."""
    platforms = list_platforms()
    root = read_settings()["UBENCH_PLATFORM_DIR"]
    if name is None:
        host_name = os.uname().nodename.lower()
        if matches := [platform for platform in platforms if platform in host_name]:
            return max(matches, key=len)
        raise UsageError(f"select a platform with `platform=`; {root} has {', '.join(platforms) or 'none'}")
    if name.lower() not in platforms:
        raise UsageError(f"{root} has {format_unknown_name('platform', name, platforms)}")
    return name.lower()


def find_benchmark_file(name: str) -> Path:
    """Return the definition of the installed benchmark `name`."""
    root = Path(read_settings()["UBENCH_BENCHMARK_DIR"])
    candidates = (directory / f"{directory.name}.xml" for directory in _list_subdirectories(root))
    files = {path.stem.lower(): path for path in candidates if path.is_file()}
    if name.lower() not in files:
        raise UsageError(f"{root} has {format_unknown_name('benchmark', name, files)}")
    return files[name.lower()]


def get_resource_directory(benchmark: str) -> Path:
    return Path(read_settings()["UBENCH_RESOURCE_DIR"], benchmark.lower())


def get_home_directory(platform: str, benchmark: str) -> Path:
    """Return the directory that holds a copy of the installed `benchmark`, and its runs on `platform`."""
    return Path(read_settings()["UBENCH_RUN_DIR_BENCH"], platform.lower(), benchmark.lower())


def copy_benchmark(source_directory: Path, home_directory: Path) -> None:
    """Copy an installed benchmark without its runs. The new directories are writable even if the source is not."""
    try:
        _copy_directory(source_directory, home_directory)
    except OSError as error:
        raise InputError(f"cannot copy {source_directory} to {home_directory}: {error}") from error


def list_named_runs(platform: str | None, benchmark: str) -> dict[int, Path]:
    """Return the run directories of the installed `benchmark` on `platform`, ordered by ID."""
    home_directory = get_home_directory(resolve_platform_name(platform), benchmark)
    return dict(sorted((int(path.name), path) for path in home_directory.glob(f"*/{ID_GLOB}")))


def find_named_run(platform: str | None, benchmark: str, run_id: int | None) -> Path:
    """Return the directory of one of `list_named_runs`, by default the latest."""
    runs = list_named_runs(platform, benchmark)
    home_directory = get_home_directory(resolve_platform_name(platform), benchmark)
    if not runs:
        raise UsageError(f"{home_directory} has no runs")
    if run_id is None:
        return runs[max(runs)]
    if run_id not in runs:
        raise UsageError(f"{home_directory} has {format_unknown_name('run', str(run_id), map(str, runs))}")
    return runs[run_id]


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("[!.]*") if path.is_dir())


def _copy_directory(source_directory: Path, target_directory: Path) -> None:
    if target_directory.resolve() == source_directory.resolve():
        return
    target_directory.mkdir(parents=True, exist_ok=True)
    for source in source_directory.iterdir():
        target = target_directory / source.name
        if source.is_dir() and not source.is_symlink():
            contains_runs = any(source.glob(f"{ID_GLOB}/{ID_GLOB}_*"))
            if not contains_runs:
                _copy_directory(source, target)
            continue
        # Create a new inode, because a job of an earlier run may still be reading the old file.
        target.unlink(missing_ok=True)
        if source.is_symlink():
            target.symlink_to(source.resolve())
        else:
            shutil.copy(source, target)
