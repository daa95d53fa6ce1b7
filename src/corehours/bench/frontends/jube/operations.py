"""Translate the operations of a work package to shell lines, which call the functions in `operations.sh`."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from corehours.bench.frontends.jube import expressions
from corehours.bench.frontends.jube.documents import Element
from corehours.bench.frontends.jube.work_packages import WorkPackage

LIBRARY_NAME = "operations.sh"

_SHELL_VARIABLE = re.compile(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})", re.ASCII)


def read_library() -> str:
    return Path(__file__).with_name(LIBRARY_NAME).read_text("utf-8")


def format_line(*arguments: object) -> str:
    return shlex.join(map(str, arguments))


def get_private_path(package: WorkPackage, run_directory: Path, name: str) -> Path:
    """Return the path of `name` beside the task directory of `package`, out of reach of its commands' globs."""
    return (run_directory / package.task_directory).with_name(name)


def get_shared_directory(package: WorkPackage, run_directory: Path) -> Path:
    return run_directory / f"{package.step.get('name')}_{package.render_text(package.step.get('shared'))}"


def build_prologue(
    package: WorkPackage, run_directory: Path, environment: Mapping[str, str], work_directory: Path, *, is_first: bool
) -> list[str]:
    """Return the lines that enter `work_directory` and set the environment, for the first script or a later one."""
    lines = [_format_export(environment)]
    if is_first:
        exporting_parents = [parent for parent in package.parents if parent.step.parse_flag("export")]
        environment_files = [get_private_path(parent, run_directory, "environment") for parent in exporting_parents]
        lines.append(format_line("_jube_start", work_directory, *environment_files))
    else:
        lines.append(format_line("_jube_resume", work_directory))
    exported_parameters = {
        name: expressions.unescape_dollars(parameter.text)
        for name, parameter in package.parameters.items()
        if parameter.definition.is_exported
    }
    if exported_parameters:
        lines.append(_format_export(exported_parameters))
    return lines


def _format_export(variables: Mapping[str, str]) -> str:
    return format_line("export", *(f"{name}={value}" for name, value in variables.items()))


def build_command_lines(
    command: Element,
    package: WorkPackage,
    work_directory: Path,
    run_directory: Path,
    awaited_files: Iterable[Path] = (),
) -> list[str]:
    """Return the lines that log and run `command`, a `<do>` or a `<prepare>`."""
    directory = resolve_command_directory(command, package, work_directory)
    text = package.render_text(command.text)
    lines = []
    if command.tag == "do" and text and (log_path := _resolve_do_log(package, run_directory)):
        lines.append(format_line("_jube_log_command", log_path, directory, text))
    stdout, stderr = resolve_output_paths(command, package, work_directory)
    lines.append(format_line("_jube_run", stdout, stderr, directory, text, *awaited_files))
    return lines


def convert_to_exec(line: str) -> str:
    """If `line` runs a command, make it replace the shell, which saves the cost of capturing its environment."""
    return f"_jube_exec {line.removeprefix('_jube_run ')}" if line.startswith("_jube_run ") else line


def resolve_command_directory(command: Element, package: WorkPackage, work_directory: Path) -> Path:
    work_dir = package.render_path(command.get("work_dir"))
    if expressions.find_references(work_dir):
        raise command.build_error(f"work_dir is {work_dir}, which references an unset variable")
    return work_directory / work_dir


def resolve_output_paths(command: Element, package: WorkPackage, work_directory: Path) -> list[Path]:
    """Return the stdout and stderr files. They are in `work_directory` even if `command` has its own `work_dir`."""
    return [work_directory / package.render_path(command.get(key, key)) for key in ("stdout", "stderr")]


def _resolve_do_log(package: WorkPackage, run_directory: Path) -> Path | None:
    """Return the step's `do_log_file`. A path is relative to the benchmark's home; a bare name is per package."""
    name = package.render_path(package.step.get("do_log_file"))
    if name.lower() in ("", "none", "false"):
        return None
    if name.endswith("/") or expressions.find_references(name):
        raise package.step.build_error(f"do_log_file is {name}, which is a directory or references an unset variable")
    if "/" in name:
        return Path(package.render_text("$jube_benchmark_home"), name)
    return get_private_path(package, run_directory, "do_log" if name.lower() == "true" else name)


def iter_setup_lines(package: WorkPackage, used_sets: list[Element], run_directory: Path) -> Iterator[str]:
    """Yield the lines that precede the first `<do>`: links to other directories, filesets, then substitutesets."""
    yield from _iter_directory_links(package, run_directory)
    for element in (*fileset.children for fileset in used_sets if fileset.tag == "fileset"):
        if not package.is_active(element):
            continue
        if element.tag == "prepare":
            yield from build_command_lines(element, package, package.work_directory, run_directory)
        else:
            yield from _iter_staging_lines(element, package)
    for used_set in used_sets:
        if used_set.tag == "substituteset":
            yield from _iter_substitution_lines(used_set, package)


def _iter_directory_links(package: WorkPackage, run_directory: Path) -> Iterator[str]:
    """Create the shared directory, and link to it and to the parents. A step's own `work_dir` gets no links."""

    def format_link(target: Path, name: str) -> str:
        return format_line("ln", "-sfn", "--", os.path.relpath(target, package.work_directory), name)

    has_links = not package.step.get("work_dir")
    if has_links:
        yield from (format_link(parent.work_directory, parent.step.name) for parent in package.parents)
    if shared_name := package.render_text(package.step.get("shared")):
        shared_directory = get_shared_directory(package, run_directory)
        yield format_line("mkdir", "-p", shared_directory)
        if has_links:
            yield format_link(shared_directory, shared_name)


def _iter_staging_lines(element: Element, package: WorkPackage) -> Iterator[str]:
    """Yield a line for each file that `element`, a `<copy>` or a `<link>`, lists."""
    separator = element.get("separator") or ","
    sources = [package.render_text(item).strip() for item in element.text.split(separator)]
    names = [package.render_text(item).strip() for item in element.get("name").split(separator)]
    if not any(names):
        names = [""] * len(sources)
    if len(names) != len(sources):
        raise element.build_error(f"<{element.tag}> has {len(sources)} files but {len(names)} names")
    is_internal = element.parse_choice("rel_path_ref", ("external", "internal")) == "internal"
    base_directory = package.work_directory if is_internal else element.directory
    source_directory = package.render_text(element.get("source_dir") or element.get("directory")).strip()
    target_directory = package.render_text(element.get("target_dir")).strip() or "."
    for source, name in zip(sources, names, strict=True):
        if source or source_directory:
            is_glob = re.search(r"[*?[]", source_directory + source)
            paths = (source_directory, source, target_directory, "" if is_glob else name)
            yield " ".join([format_line("_jube_stage_files", element.tag, base_directory), *map(_quote_path, paths)])


def _quote_path(path: str) -> str:
    """Quote `path` so that the shell expands only its variables, which an earlier command may export.

    An unset variable stays as written.
    """
    pieces = _SHELL_VARIABLE.split(os.path.expanduser(path))  # noqa: PTH111
    variable_names = [reference.strip("${}") for reference in pieces[1::2]]
    pieces[::2] = [shlex.quote(literal) if literal else "" for literal in pieces[::2]]
    pieces[1::2] = [f'"${{{name}-\\${name}}}"' for name in variable_names]
    return "".join(pieces) or "''"


def _iter_substitution_lines(substituteset: Element, package: WorkPackage) -> Iterator[str]:
    # Of several entries with the same `source` or `out`, the last applies, so that a set can override its `init_with`.
    replacements = {
        sub.require_attribute("source"): sub.get("dest", sub.text).strip() for sub in substituteset.find_children("sub")
    }
    iofiles = {iofile.require_attribute("out"): iofile for iofile in substituteset.find_children("iofile")}
    arguments = [package.render_text(text) for pair in replacements.items() for text in pair]
    for output, iofile in iofiles.items():
        input_path = package.render_path(iofile.require_attribute("in"))
        mode = iofile.parse_choice("out_mode", ("w", "a"))
        yield format_line("_jube_substitute", input_path, package.render_path(output), mode, *arguments)
