"""Build the steps and tasks of a plan from the work packages of a benchmark.

Each segment of a work package is a task, and so is each wait for a done file. A package that is analysed, or else one
without children, is a case: one more task then reads its files.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from pathlib import Path

from corehours.bench.frontends.jube import analysis, cases, operations, previews
from corehours.bench.frontends.jube.documents import Element
from corehours.bench.frontends.jube.grammar import JOB_LOG_PARAMETERS
from corehours.bench.frontends.jube.segments import Segment, build_segments, select_external_files
from corehours.bench.frontends.jube.sets import SetResolver
from corehours.bench.frontends.jube.step_reports import StepReport
from corehours.bench.frontends.jube.work_packages import WorkPackage, sort_steps
from corehours.common import config_files
from corehours.errors import format_unknown_name
from corehours.jobspec import Resources
from corehours.journal.plan import Step, Task


class TaskGraphBuilder:
    """Builds the graph of one benchmark. Every script exports `environment`."""

    def __init__(self, sets: SetResolver, run_directory: Path, environment: Mapping[str, str]) -> None:
        self._sets = sets
        self._run_directory = run_directory
        self._environment = environment
        self._tasks: list[Task] = []
        # Indices into `_tasks`: each package's first task, its latest task, and its latest wait for a done file.
        self._first_task: dict[WorkPackage, int] = {}
        self._last_task: dict[WorkPackage, int] = {}
        self._job_task: dict[WorkPackage, int] = {}

    def build_graph(self, benchmark: Element, packages: list[WorkPackage]) -> tuple[dict[str, Step], list[Task]]:
        step_elements = sort_steps(benchmark)
        for element in benchmark.iter_subtree():
            if element.tag == "analyse" and element.require_attribute("step") not in step_elements:
                raise element.build_error(
                    f"<analyse> has {format_unknown_name('step', element.get('step'), step_elements)}"
                )
        packages_by_step = defaultdict(list)
        for package in packages:
            packages_by_step[package.step.name].append(package)
        reports = {
            name: StepReport(benchmark, self._sets, packages_by_step[name][0])
            for name in step_elements
            if name in packages_by_step
        }
        steps = {}
        for name, step_report in reports.items():
            element = step_elements[name]
            steps[name] = Step(
                "",
                is_local=True,
                metrics=step_report.metrics,
                report=step_report.report,
                concurrency_limit=element.parse_count("procs") if "procs" in element.attributes else None,
                library=operations.LIBRARY_NAME,
            )
            self._add_step_tasks(packages_by_step[name])
        self._add_case_tasks(packages, reports)
        return steps, self._tasks

    def _add_task(self, task: Task) -> int:
        self._tasks.append(task)
        return len(self._tasks) - 1

    def _add_step_tasks(self, packages: list[WorkPackage]) -> None:
        """Add the tasks of one step's `packages`. A shared command is a barrier: it runs once, when all reach it."""
        first_package = packages[0]
        step = first_package.step
        pending = {package: deque(build_segments(package, self._sets, self._run_directory)) for package in packages}
        dependencies = {package: [self._last_task[parent] for parent in package.parents] for package in packages}
        max_async_text = config_files.attach_location(
            first_package.render_text(step.get("max_async", "0")), step.location
        )
        is_unevaluated = previews.has_placeholder(max_async_text)
        max_async = 0 if is_unevaluated else config_files.parse_integer(max_async_text, "max_async", 0)
        while pending[first_package]:
            # All packages of a step have the same shared commands, so each iteration stops at the same one.
            shared_command = None
            for index, package in enumerate(packages):
                predecessors = [self._last_task[packages[index - max_async]]] if 0 < max_async <= index else []
                while pending[package]:
                    segment = pending[package].popleft()
                    if segment.lines or package not in self._last_task:
                        self._add_segment_tasks(package, segment, dependencies[package], predecessors)
                        dependencies[package] = [self._last_task[package]]
                    if shared_command := segment.shared_command:
                        break
            if shared_command and first_package.is_active(shared_command):
                barrier_tasks = [*indices for indices in dependencies.values()]
                shared_task = self._add_shared_task(shared_command, first_package, barrier_tasks)
                for package in packages:
                    dependencies[package] = [self._last_task[package], shared_task]
                    # The no-op makes an empty segment a task too, so that the package ends after the shared command.
                    pending[package][0].lines.insert(0, ":")

    def _build_script(self, package: WorkPackage, directory: Path, lines: list[str], *, is_first: bool) -> str:
        prologue = operations.build_prologue(
            package, self._run_directory, self._environment, directory, is_first=is_first
        )
        return "\n".join([*prologue, *lines, ""])

    def _add_shared_task(self, command: Element, package: WorkPackage, dependencies: list[int]) -> int:
        directory = operations.get_shared_directory(package, self._run_directory)
        lines = operations.build_command_lines(command, package, directory, self._run_directory)
        task = Task(
            package.step.name,
            f"{directory.name}.{len(self._tasks)}/work",
            needs=dependencies,
            script=self._build_script(package, directory, lines, is_first=True),
            log_files=[f"{directory}/stdout", f"{directory}/stderr"],
        )
        return self._add_task(task)

    def _add_segment_tasks(
        self, package: WorkPackage, segment: Segment, dependencies: list[int], predecessors: list[int]
    ) -> None:
        """Add the task that runs `segment` and, if it has a done file, the task that waits for it."""
        is_first = package not in self._last_task
        # The log shows a task's default stdout and stderr without their being listed.
        default_output_prefix = f"{self._run_directory}/{package.task_directory}/std"
        script_task = Task(
            package.step.name,
            package.task_directory,
            needs=dependencies,
            after=predecessors,
            script=self._build_script(package, package.work_directory, segment.lines, is_first=is_first),
            log_files=[
                path for path in dict.fromkeys(segment.output_files) if not path.startswith(default_output_prefix)
            ],
        )
        script_index = self._last_task[package] = self._add_task(script_task)
        first_task = self._tasks[self._first_task.setdefault(package, script_index)]
        first_task.external_files += segment.external_files
        if not segment.awaited_command:
            return
        job_logs = [
            package.work_directory / package.render_text(f"${name}")
            for name in JOB_LOG_PARAMETERS
            if name in package.values
        ]
        first_task.external_files += select_external_files(package.work_directory, job_logs, self._run_directory)
        wait_task = Task(
            package.step.name,
            package.task_directory,
            needs=[script_index],
            resources=Resources(node_list=cases.get_requested_nodes(package)),
            completion_files=segment.awaited_command,
            log_files=list(map(str, job_logs)),
        )
        self._last_task[package] = self._job_task[package] = self._add_task(wait_task)

    def _add_case_tasks(self, packages: list[WorkPackage], reports: Mapping[str, StepReport]) -> None:
        """Add an analysis task for each of `packages` that is a case. Those with equal parameters are repeats."""
        merged_analysers = _find_merged_analysers(packages, reports)
        case_packages = [
            package
            for package in packages
            if reports[package.step.name].report.scans.keys() - merged_analysers[package]
        ]
        if not case_packages:
            parents = {*package.parents for package in packages}
            case_packages = [package for package in packages if package not in parents]
        case_numbers: dict[object, int] = {}
        repeat_counts = Counter[int]()
        for package, parameters in zip(
            case_packages, cases.select_case_parameters(case_packages, reports), strict=True
        ):
            step_report = reports[package.step.name]
            case = case_numbers.setdefault((package.step.name, *parameters.items()), len(case_numbers) + 1)
            repeat_counts[case] += 1
            scans = (*analyser_scans for analyser_scans in step_report.report.scans.values())
            file_globs = {analysis.render_glob(scan, package.values) for scan in scans} - {"", "stdout"}
            task = Task(
                package.step.name,
                package.task_directory,
                parameters,
                case=case,
                repeat=repeat_counts[case],
                after=self._list_analysed_tasks(package, step_report),
                work_task_id=self._find_job_task(package),
                analysis=step_report.build_analysis(package, merged_analysers[package]),
                log_files=[str(package.work_directory / file_glob) for file_glob in sorted(file_globs)],
            )
            self._add_task(task)

    def _list_analysed_tasks(self, package: WorkPackage, step_report: StepReport) -> list[int]:
        """Return the tasks that must end before `package` is analysed. A first iteration also reads all the others."""
        analysed_packages = [package]
        if package.is_first_iteration:
            chain = [package, *(package.lineage[name] for name in step_report.earlier_step_names)]
            analysed_packages += (*member.siblings for member in chain)
        return list(dict.fromkeys(self._last_task[member] for member in analysed_packages))

    def _find_job_task(self, package: WorkPackage) -> int:
        """Return the task that does the work of a case: the latest job in its lineage, or else its last task."""
        for member in reversed(package.lineage.values()):
            if member in self._job_task:
                return self._job_task[member]
        return self._last_task[package]


def _find_merged_analysers(
    packages: list[WorkPackage], reports: Mapping[str, StepReport]
) -> defaultdict[WorkPackage, set[str]]:
    """Return, for each package, the analysers that also read a descendant, and so merge into the descendant's row."""
    merged_analysers: defaultdict[WorkPackage, set[str]] = defaultdict(set)
    for package in packages:
        for analyser, scans_by_step in reports[package.step.name].report.upstream_scans.items():
            for ancestor in (*package.lineage[name].siblings for name in scans_by_step):
                merged_analysers[ancestor].add(analyser)
    return merged_analysers
