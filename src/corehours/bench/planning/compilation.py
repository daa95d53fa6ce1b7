"""A benchmark before and after compilation, and the merge of several benchmarks into one run."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from corehours.bench.planning.node_specs import Placement
from corehours.bench.planning.overrides import Overrides
from corehours.journal.plan import Plan, Task


class CompiledBenchmark(NamedTuple):
    """A compiled benchmark, or the merge of several. Nothing is on disk yet."""

    plan: Plan
    tasks: list[Task]
    files: dict[str, str]  # the content of each file to write, by path relative to the benchmark's directory
    setup_actions: list[Callable[[], None]]  # to call before the run directory is created, but not in a dry run


class BenchmarkEntry(NamedTuple):
    """A benchmark that is loaded but not yet compiled."""

    name: str
    compile_benchmark: Callable[
        [Path, Sequence[Placement]], CompiledBenchmark
    ]  # takes the directory in which the benchmark will run
    overrides: Overrides
    default_run_directory: Path | None = (
        None  # the run directory that the definition specifies, if it is the run's only benchmark
    )
    platform: str | None = None  # the platform that the front end selected
    submits_own_jobs: bool = False


def compute_definition_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def format_subdirectory_name(number: int, name: str) -> str:
    """Return the name of the subdirectory for benchmark `number` in a run of several benchmarks."""
    return f"benchmark-{number}.{re.sub(r'[^\w.-]', '-', name)[:60]}"


def merge_benchmarks(name: str, definition_path: str, benchmarks: dict[str, CompiledBenchmark]) -> CompiledBenchmark:
    """Merge `benchmarks`, which are keyed by subdirectory, into one plan. Tasks and cases are renumbered."""
    hashes = " ".join(benchmark.plan.definition_hash for benchmark in benchmarks.values())
    plan = Plan(name, definition_path, compute_definition_hash(hashes.encode()), {})
    merged = CompiledBenchmark(plan, tasks=[], files={}, setup_actions=[])
    for subdirectory, benchmark in benchmarks.items():
        for step_name, step in benchmark.plan.steps.items():
            plan.steps[f"{subdirectory}/{step_name}"] = replace(
                step,
                library=f"{subdirectory}/{step.library}" if step.library else "",
                benchmark=benchmark.plan.name,
                definition_hash=benchmark.plan.definition_hash,
            )
        task_offset = len(merged.tasks)
        case_offset = max((task.case or 0 for task in merged.tasks), default=0)
        merged.tasks.extend(_shift_task(task, subdirectory, task_offset, case_offset) for task in benchmark.tasks)
        merged.files.update({f"{subdirectory}/{path}": content for path, content in benchmark.files.items()})
        merged.setup_actions.extend(benchmark.setup_actions)
    return merged


def _shift_task(task: Task, subdirectory: str, task_offset: int, case_offset: int) -> Task:
    """Return `task` with its paths moved into `subdirectory` and the offsets added to its task and case numbers."""
    return replace(
        task,
        step=f"{subdirectory}/{task.step}",
        directory=f"{subdirectory}/{task.directory}",
        directory_variables={variable: f"{subdirectory}/{path}" for variable, path in task.directory_variables.items()},
        needs=[task_offset + index for index in task.needs],
        after=[task_offset + index for index in task.after],
        work_task_id=None if task.work_task_id is None else task_offset + task.work_task_id,
        case=None if task.case is None else case_offset + task.case,
    )
