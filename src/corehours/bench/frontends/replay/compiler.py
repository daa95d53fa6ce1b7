"""Compile synthetic jobs to a plan: one local build of `synthetic.c`, and then one case with an offset for each job."""

import math
import os
import shlex
import shutil
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

from corehours.bench.frontends.replay.jobs import SyntheticJob
from corehours.bench.planning.compilation import CompiledBenchmark, compute_definition_hash
from corehours.common.units import format_bytes
from corehours.errors import UsageError, format_count, warn
from corehours.jobspec import Platform, Resources
from corehours.journal.plan import Arrival, Metric, Plan, Step, Task
from corehours.measurement.launch import RANK_VARIABLES

# The totals that `job.sh` prints, with their units.
_METRIC_UNITS = {
    "cpu_time": "s", "memory": "B", "flops": "flop", "kb_read": "KiB", "kb_write": "KiB", "n_mkdir": None,
    "kb_collective": "KiB", "kb_pairwise": "KiB", "io_time": "s",
}  # fmt: skip
# For each program: the variable that names its compiler, the default compiler, its options, and what needs it.
_BUILDS = {
    "synthetic": ("CC", "cc", "", "the synthetic job needs a C compiler"),
    "synthetic-mpi": ("MPICC", "mpicc", "-DUSE_MPI", "the kernel `mpi` needs an MPI compiler"),
}
_BUILD_DIRECTORY = "builds/build-1"
_MEMORY_MARGIN = 1.1
_RANK_OVERHEAD_BYTES = 64 << 20


@dataclass(frozen=True, kw_only=True)
class Target:
    """The machine that a replay is compiled for."""

    platform: Platform
    cores_per_node: int
    node_count: int | None  # None if the scheduler does not list its nodes
    node_memory: int | None  # of the largest node, in bytes
    gpus_per_node: int  # of the node with the most; 0 if the scheduler lists none
    default_time_limit: float | None


def compile_replay(path: Path, text: str, jobs: list[SyntheticJob], target: Target) -> CompiledBenchmark:
    """Return the plan for the `jobs` of the file `path`, whose content is `text`."""
    if not target.gpus_per_node and (gpu_job_count := sum(job.gpus > 0 for job in jobs)):
        warn(f"the scheduler lists no GPUs here, so {format_count(gpu_job_count, 'GPU job')} will request only cores")
    tasks = [Task("build", _BUILD_DIRECTORY)]
    tasks += (_build_task(job, case, target) for case, job in enumerate(jobs, 1))
    programs = sorted({task.step for task in tasks[1:]})
    steps = {"build": Step("\n".join(map(_format_build_command, programs)), is_local=True)}
    steps |= {program: _build_job_step(program, jobs, target.platform) for program in programs}
    plan = Plan("replay", str(path.resolve()), compute_definition_hash(text.encode()), steps)
    plan.replay_cores = target.cores_per_node
    plan.replay_memory = target.node_memory
    files = {"synthetic.c": _read_resource("synthetic.c"), f"replayed/{path.name}": text}
    for case, job in enumerate(jobs, 1):
        files[f"kernels/case-{case}"] = "".join(f"{' '.join(map(str, kernel))}\n" for kernel in job.kernels)
    return CompiledBenchmark(plan, tasks, files, [partial(_require_compilers, programs, target.platform)])


def _read_resource(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _format_build_command(program: str) -> str:
    variable, compiler, options, _ = _BUILDS[program]
    return f"${{{variable}:-{compiler}}} -std=gnu99 -O2 {options} ../../synthetic.c -o {program}"


def _require_compilers(programs: list[str], platform: Platform) -> None:
    if platform.modules or platform.setup:
        return  # These may provide the compilers, so only the build can tell.
    for variable, compiler, _, requirement in map(_BUILDS.__getitem__, programs):
        command = shlex.split(os.environ.get(variable, "").strip() or compiler)[0]
        if not shutil.which(command):
            raise UsageError(f"{requirement}, but {command} is not on the PATH; load one, or set ${variable}")


def _build_job_step(program: str, jobs: list[SyntheticJob], platform: Platform) -> Step:
    names = {"cpu_time", *(name for job in jobs for name in job.planned)}
    if not names.isdisjoint(("kb_read", "kb_write", "n_mkdir")):
        names.add("io_time")
    metrics = {name: Metric(rf"^{name} (\S+)$", unit=unit) for name, unit in _METRIC_UNITS.items() if name in names}
    rank_expression = reduce(
        lambda default, name: f"${{{name}:-{default}}}", reversed(RANK_VARIABLES), "${RANK:?the launcher set no rank}"
    )
    launcher_source = "default" if platform.launcher is None else "platform"
    variables = {"PROGRAM": program, "RANK_EXPRESSION": rank_expression, "LAUNCHER_SOURCE": launcher_source}
    return Step(_read_resource("job.sh"), metrics=metrics, variables=variables)


def _build_task(job: SyntheticJob, case: int, target: Target) -> Task:
    """Return the task of `job`. The build is task 0, so the task id of a job is its `case`."""
    parameters = {"job_name": job.name} if job.name else {}
    return Task(
        "synthetic-mpi" if job.uses_mpi else "synthetic",
        f"cases/case-{case}.1",
        parameters | {"ranks": str(job.rank_count)},
        {"BUILD_DIR": _BUILD_DIRECTORY},
        needs=[0, *(index + 1 for index in job.dependencies)],
        resources=_build_resources(job, case, target),
        case=case,
        arrival=Arrival(job.offset, job.rank_count, job.planned, job.label),
    )


def _build_resources(job: SyntheticJob, case: int, target: Target) -> Resources:
    """Spread the ranks and the GPUs of `job` evenly over as few nodes as possible."""
    node_count = math.ceil(job.rank_count / target.cores_per_node)
    if target.node_count and node_count > target.node_count:
        raise UsageError(
            f"job {case} needs {job.rank_count:,} cores, but the machine has "
            f"{target.cores_per_node * target.node_count:,}; scale a workload with `corehours workload "
            "--target-capacity`, or specify `cores_per_node=`"
        )
    gpus = job.gpus if target.gpus_per_node else 0
    if gpus:
        node_count = max(node_count, math.ceil(gpus / target.gpus_per_node))
        if target.node_count and node_count > target.node_count:
            raise UsageError(
                f"job {case} needs {gpus:,} GPUs, but the machine has at most "
                f"{target.gpus_per_node * target.node_count:,}; lower its `gpus` in the file"
            )
    cores = math.ceil(job.rank_count / node_count)
    return Resources(
        nodes=node_count,
        cores=cores,
        ranks=cores,
        time=job.time_limit or target.default_time_limit,
        memory=_compute_node_memory(job, case, cores / job.rank_count, target.node_memory),
        gpus=math.ceil(gpus / node_count),
        exclusive=False,
    )


def _compute_node_memory(job: SyntheticJob, case: int, node_share: float, limit: int | None) -> int | None:
    """Return the bytes to request on a node that has `node_share` of the ranks, and `limit` bytes."""
    used_memory = job.planned.get("memory", 0) * node_share
    if limit and used_memory > limit:
        raise UsageError(
            f"job {case} uses {format_bytes(used_memory)} of memory on a node, but the largest has "
            f"{format_bytes(limit)}; lower its `memory` in the file"
        )
    overhead = job.rank_count * node_share * _RANK_OVERHEAD_BYTES
    needed_memory = used_memory * _MEMORY_MARGIN + overhead if used_memory else 0
    return math.ceil(min(max((job.requested_memory or 0) * node_share, needed_memory), limit or math.inf)) or None
