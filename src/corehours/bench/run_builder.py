"""Compile definitions and the user's options to a run specification, and create its run directory."""

import os
import pwd
import re
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from corehours.bench import frontends, run_index
from corehours.bench.planning import compilation, node_specs
from corehours.bench.planning.compilation import BenchmarkEntry, CompiledBenchmark
from corehours.bench.planning.options import NodeSpec, PathOrName, RunOptions, SiteOptions
from corehours.bench.runner import job_scripts
from corehours.common.units import parse_positive_duration
from corehours.errors import SchedulerError, UsageError, log_note
from corehours.journal import journal_file, records
from corehours.journal.records import Header
from corehours.schedulers import registry
from corehours.schedulers.backend import Backend
lazy from corehours import nodes


class Campaign(NamedTuple):
    """The identity of a run of several benchmarks. `path` is empty if no campaign file lists them."""

    name: str
    path: str


class RunSpec(NamedTuple):
    """A run that is not yet on disk. Its directory is `backend.run_directory`."""

    header: Header
    part: CompiledBenchmark
    backend: Backend


def create_site_backend(site: SiteOptions, run_directory: Path = Path()) -> Backend:
    platform = frontends.load_platform(site)
    scheduler = site.get("scheduler") or platform.scheduler or registry.detect_scheduler()
    return registry.create_backend(scheduler, platform, run_directory, _get_user_name())


def list_idle_nodes(site: SiteOptions) -> list[str]:
    return nodes.expand(",".join(node.name for node in create_site_backend(site).list_nodes() if node.state == "idle"))


def build_run_spec(
    entries: Sequence[tuple[BenchmarkEntry, NodeSpec]], choices: RunOptions, campaign: Campaign | None = None
) -> RunSpec:
    """Compile `entries`, each paired with its node specification, to one run."""
    concurrency_limit = choices.get("jobs")
    if concurrency_limit is not None and concurrency_limit < 1:
        raise UsageError(f"`jobs=` must be 1 or more, not {concurrency_limit}")
    if campaign is None and len(entries) > 1:
        campaign = Campaign("+".join(entry.name for entry, _ in entries), path="")
    first_entry, _ = entries[0]
    if campaign:
        directory = _choose_directory(choices.get("run_dir") or None, campaign.name)
    else:
        directory = _choose_directory(choices.get("run_dir") or first_entry.default_run_directory, first_entry.name)
    site = SiteOptions(
        scheduler=choices.get("scheduler") or None,
        platform=choices.get("platform") or first_entry.platform or None,
        partition=choices.get("partition") or None,
        account=choices.get("account") or None,
    )
    # If the definitions submit their own jobs, the site's scheduler is needed only to list idle nodes.
    is_driven_locally = all(entry.submits_own_jobs for entry, _ in entries)
    backend = create_site_backend(site | {"scheduler": records.LOCAL} if is_driven_locally else site, directory)
    part = _compile_entries(entries, directory, site, campaign)
    max_wait = choices.get("max_wait")
    header = Header(
        format=records.FORMAT_NAME,
        version=records.REPLAY_FORMAT_VERSION if part.plan.is_replay else records.FORMAT_VERSION,
        id=os.urandom(4).hex(),
        creation_time=time.time(),
        user=backend.user,
        command_line=_format_command_line(),
        scheduler=backend.name,
        platform=backend.platform,
        plan=part.plan,
        concurrency_limit=concurrency_limit,
        pack=choices.get("pack", False),
        max_wait=None if max_wait is None else parse_positive_duration(max_wait),
    )
    if backend.is_local:
        _require_single_node(part, backend)
    return RunSpec(header, part, backend)


def create_run(spec: RunSpec) -> Path:
    """Create the run directory of `spec`, add it to the run index, and return it."""
    header, part, backend = spec
    directory = backend.run_directory
    if not shutil.which(command := registry.get_backend_spec(backend.name).command):
        raise SchedulerError(f"{command} is not on the PATH; run this on the cluster, or pass `scheduler='local'`")
    if backend.directive_prefix and re.search(r"[\\\n]", str(directory)):
        raise UsageError(f"{directory}: a scheduler cannot write to a path that contains a backslash or a line break")
    for action in part.setup_actions:
        action()
    journal_file.create_journal(directory, header, part.tasks, part.files | job_scripts.build_step_scripts(header))
    run_index.add_run(directory)
    if all(step.is_local for step in header.plan.steps.values()):
        log_note(f"the run is in {directory}")
    else:
        log_note(f"the run is in {directory}, with the scheduler {backend.name}")
    log_note(f"follow it with: corehours bench status|wait|log {shlex.quote(str(directory))}")
    return directory


def _compile_entries(
    entries: Sequence[tuple[BenchmarkEntry, NodeSpec]],
    run_directory: Path,
    site: SiteOptions,
    campaign: Campaign | None,
) -> CompiledBenchmark:
    parts = {}
    for number, (entry, node_spec) in enumerate(entries, 1):
        subdirectory = compilation.format_subdirectory_name(number, entry.name) if campaign else ""
        placements = node_specs.parse_node_spec(node_spec, lambda: list_idle_nodes(site))
        parts[subdirectory] = entry.compile_benchmark(run_directory / subdirectory, placements)
        parts[subdirectory].plan.name = entry.name
    for overrides in dict.fromkeys(entry.overrides for entry, _ in entries):
        overrides.require_all_applied()
    return compilation.merge_benchmarks(campaign.name, campaign.path, parts) if campaign else parts[""]


def _require_single_node(part: CompiledBenchmark, backend: Backend) -> None:
    [local_node] = backend.list_nodes()
    for resources in {task.resources for task in part.tasks if task.has_script}:
        if resources.nodes > 1 or resources.node_list not in (None, local_node.name, "localhost"):
            requested_nodes = resources.node_list or f"{resources.nodes} nodes"
            raise UsageError(
                f"a case asks for {requested_nodes}, but the local scheduler has only {local_node.name}; "
                "request a single node"
            )


def _get_user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _format_command_line() -> str:
    program, *arguments = sys.argv or [""]
    if program.endswith(("/corehours", "/corehours/__main__.py")):
        program = "corehours"
    return os.fsencode(shlex.join([program, *arguments])).decode(errors="replace")


def _choose_directory(requested_directory: PathOrName | None, run_name: str) -> Path:
    """Return `requested_directory`, or else an unused path named after the run and the current time."""
    if requested_directory is not None:
        return Path(requested_directory).expanduser().resolve()
    parent = Path(os.environ.get("COREHOURS_RUNS") or "runs").expanduser().resolve()
    safe_name = "".join(character if character.isalnum() else "-" for character in run_name[:60])
    stem = f"{safe_name}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(parent / name for name in names if not (parent / name).exists())
