"""Split the script of a work package into segments, at each point where the package must wait."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from corehours.bench.frontends.jube import operations
from corehours.bench.frontends.jube.documents import Element
from corehours.bench.frontends.jube.operations import format_line
from corehours.bench.frontends.jube.parameters import finalize_parameters, get_values
from corehours.bench.frontends.jube.sets import SetResolver
from corehours.bench.frontends.jube.work_packages import WorkPackage
from corehours.journal.plan import CompletionFiles

# A shell script or a background command: its work is finished when it and its child processes have exited.
_LOCAL_COMMAND = re.compile(r"^(?:/\S*/)?(?:ba|da|k|z)?sh\s|(?<![&>|])&(?![&>])")


@dataclass
class Segment:
    """Shell lines that run as one task. The package then waits for a done file or a shared command, or it ends."""

    lines: list[str] = field(default_factory=list)
    output_files: list[str] = field(default_factory=list)
    external_files: list[str] = field(default_factory=list)  # see `select_external_files`
    awaited_command: CompletionFiles | None = None
    shared_command: Element | None = None  # a `<do shared="true">`, which runs once for all packages of the step


def build_segments(package: WorkPackage, sets: SetResolver, run_directory: Path) -> list[Segment]:
    """Return the segments of `package`. The last one waits for nothing, and may be empty."""
    step = package.step
    used_sets = {id(element): element for element in sets.iter_used_sets(step, package.values)}
    segments = [Segment(list(operations.iter_setup_lines(package, list(used_sets.values()), run_directory)))]
    cycle_count = step.parse_count("cycles")
    commands = step.find_children("do")
    has_wait = any(command.get("done_file") or command.parse_flag("shared") for command in commands)
    if has_wait and (cycle_count > 1 or any(command.get("break_file") for command in commands)):
        raise step.build_error("cycles or a break_file in a step with a done_file or a shared <do> are not supported")
    for cycle in range(cycle_count):
        if cycle > 0:
            package = _advance_cycle(package, cycle)
        for command in commands:
            if command.parse_flag("shared"):
                if not step.get("shared") or command.get("done_file"):
                    raise command.build_error(
                        "a shared <do> requires `shared` in its step, and is not supported with a done_file"
                    )
                segments[-1].shared_command = command
                segments.append(Segment())
            elif package.is_active(command):
                _append_command(segments, command, package, run_directory)
    last_lines = segments[-1].lines
    if last_lines and not step.parse_flag("export"):
        last_lines[-1] = operations.convert_to_exec(last_lines[-1])
    return segments


def select_external_files(directory: Path, files: Iterable[Path], run_directory: Path) -> list[str]:
    """Return the `files` in `directory` if that is outside `run_directory`, where an earlier run may have left them.

    A file outside `directory`, such as /dev/null, does not belong to the work package.
    """
    directory = Path(os.path.normpath(directory))
    if directory.is_relative_to(run_directory):
        return []
    return [path for path in map(os.path.normpath, files) if directory in Path(path).parents]


def _advance_cycle(package: WorkPackage, cycle: int) -> WorkPackage:
    """Return a copy of `package` with the values for `cycle`."""
    variables = {name: value for name, value in package.values.items() if name.startswith("jube_")}
    variables["jube_wp_cycle"] = str(cycle)
    reset_parameters = {
        name: parameter.definition.create_parameter()
        for name, parameter in package.parameters.items()
        if parameter.definition.update_mode in ("cycle", "always")
    }
    parameters = finalize_parameters(package.parameters | reset_parameters, variables)
    return replace(package, values=variables | get_values(parameters))


def _append_command(segments: list[Segment], command: Element, package: WorkPackage, run_directory: Path) -> None:
    """Append `command` to the last of `segments`. If it has a done file, start a new segment after it."""
    segment = segments[-1]
    directory = operations.resolve_command_directory(command, package, package.work_directory)
    marker_names = {key: package.render_path(command.get(key)) for key in ("done_file", "error_file", "break_file")}
    marker_files = {key: directory / name for key, name in marker_names.items() if name}
    done_file, error_file, break_file = map(marker_files.get, marker_names)
    stdout, stderr = operations.resolve_output_paths(command, package, package.work_directory)

    awaited_files = filter(None, (done_file, error_file)) if done_file else ()
    segment.lines += operations.build_command_lines(
        command, package, package.work_directory, run_directory, awaited_files
    )
    segment.output_files += [str(stdout), str(stderr)]
    # An empty first <do> waits for a file that something else creates, so that file is not stale.
    only_waits = not command.text and command is package.step.find_children("do")[0]
    if (package.step.get("work_dir") or command.get("work_dir")) and not only_waits:
        segment.external_files += select_external_files(package.work_directory, (stdout, stderr), run_directory)
        segment.external_files += select_external_files(directory, marker_files.values(), run_directory)

    if done_file:
        # `stdout` may also name the jobs of earlier segments or, in a `work_dir`, of other packages. So the
        # scheduler's response is searched only in a copy of what this segment appends.
        response_file = operations.get_private_path(package, run_directory, f"reply-{len(segments)}")
        segment.lines.insert(0, format_line("_jube_save_offset", stdout))
        segment.lines.append(format_line("_jube_copy_from_offset", stdout, response_file))
        text = package.render_text(command.text)
        is_local = bool(_LOCAL_COMMAND.search(text))
        error_path = str(error_file) if error_file else None
        segment.awaited_command = CompletionFiles(str(done_file), error_path, str(response_file), text, is_local)
        segments.append(Segment())
    elif error_file:
        print_error = format_line("echo", f"the command created its error file, {marker_names['error_file']}")
        segment.lines.append(f"[ ! -e {format_line(error_file)} ] || {{ {print_error} >&2; exit 1; }}")
    if break_file:
        segment.lines.append(f"[ ! -e {format_line(break_file)} ] || exit 0")
