"""Generate job scripts. They require only a shell, and users' values reach them only as quoted data."""

import math
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from corehours.journal.plan import Task
from corehours.journal.records import Header
from corehours.schedulers.backend import SHELL, TASK_LIBRARY, Backend, JobRequest


def build_job_script(header: Header, backend: Backend, request: JobRequest, submission_directory: str) -> str:
    """Return the script to submit. Each job runs its task file in `submission_directory`, a relative path."""
    platform = header.platform
    directives = [*backend.build_directives(request), *platform.options] if backend.directive_prefix else []
    lines = [f"#!{SHELL}", *(f"{backend.directive_prefix} {directive}" for directive in directives), ""]
    if platform.modules:
        lines.append("command -v module >/dev/null || . /etc/profile")
        lines.append(f"module load {shlex.join(platform.modules)} || exit")
    if platform.setup:
        lines += ["set -e", platform.setup.rstrip(), "set +eu"]
    launcher = backend.launcher if platform.launcher is None else platform.launcher
    lines += [
        f"export LAUNCHER={shlex.quote(launcher)}",
        f"_run={shlex.quote(str(backend.run_directory))} _shell={SHELL} _time_command= _job_time_limit=",
        f'_submission=$_run/{submission_directory} && cd "$_run" || exit',
    ]
    if backend.directive_prefix:
        # A scheduler samples memory usage, so it misses the peak of a short job.
        lines.append("! /usr/bin/time -f %M true 2>/dev/null || _time_command=/usr/bin/time")
    if request.is_packed:
        lines.append(f"_job_start_time=$(date +%s) _job_time_limit={math.ceil(request.resources.time or 1e9)}")
    job_index = f"${backend.array_index_variable}" if request.job_count > 1 else "1"
    lines += [
        f'command -v _run_script >/dev/null || . "$_submission/{TASK_LIBRARY}"',
        f'. "$_submission/{job_index}.tasks"',
        'exit "$_job_status"',
    ]
    return "\n".join([*lines, ""])


def build_task_call(header: Header, run_directory: Path, task_id: int, task: Task, warmup_count: int) -> str:
    """Return the lines of a task file that run `task`, by calling `run_task` in task.sh."""
    resources = task.resources
    step = header.plan.steps[task.step]
    variables: dict[str, object] = {**step.variables, **task.parameters}
    variables |= {name: run_directory / directory for name, directory in task.directory_variables.items()}
    if task.case is not None:
        variables |= {
            "CASE": task.case,
            "REPEAT": task.repeat,
            "NODES": resources.nodes,
            "CORES": resources.cores,
            "RANKS": resources.ranks,
        }
    function_definition = ""
    if task.script:
        function_definition = f"_run_inline_script() {{\n{task.script}}}\n"
        script = "-"
    else:
        script = f"{task.step}-measured.sh" if step.measure else f"{task.step}.sh"
    time_limit = math.ceil((resources.time or 0) * (1 + warmup_count))
    assignments = [f"{name}={value}" for name, value in variables.items()]
    arguments = [task_id, task.directory, script, warmup_count, time_limit, *assignments]
    return f"{function_definition}run_task {shlex.join(map(str, arguments))}\n"


def build_step_scripts(header: Header) -> dict[str, str]:
    """Return the script of each step, and its `corehours measure` wrapper if it has one, by relative path."""
    scripts = {}
    measure_command = shlex.join([sys.executable, "-P", "-m", "corehours", "measure", "-o"])
    for name, step in header.plan.steps.items():
        if step.script:
            scripts[f"{name}.sh"] = f"{step.script.rstrip()}\n"
        if step.measure:
            script_path = f'"${{0%/*}}/{name.rpartition("/")[2]}.sh"'
            output_path = '"${0%/*}/measured/${PWD##*/}"'
            scripts[f"{name}-measured.sh"] = f"exec {measure_command} {output_path} {SHELL} -e {script_path}\n"
    return scripts


def build_task_library(header: Header, run_directory: Path, tasks: Iterable[Task]) -> str:
    """Return task.sh, followed by lines that source the libraries of the steps of `tasks`.

    Each submission gets a copy, so that its jobs survive an upgrade of corehours.
    """
    step_libraries = sorted({header.plan.steps[task.step].library for task in tasks} - {""})
    text = Path(__file__).with_name(TASK_LIBRARY).read_text("utf-8")
    return text + "".join(f". {shlex.quote(str(run_directory / library))}\n" for library in step_libraries)
