"""Read a run directory that UncleBench or JUBE created. It has result tables and output files, but no journal."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
lazy from xml.etree import ElementTree

lazy import polars as pl

from corehours.common import config_files
from corehours.errors import InputError, UsageError, require_known
from corehours.journal import journal_file
lazy from corehours.bench.frontends.jube import expressions, tables
lazy from corehours.bench.frontends.jube.documents import split_names
lazy from corehours.bench.frontends.jube.grammar import JOB_LOG_PARAMETERS
lazy from corehours.ingest import loader
lazy from corehours.model.selection import Selection
lazy from corehours.trace import Trace

_RESULTS_FILE = "bench_results.yaml"
_WORK_PACKAGES_FILE = "workpackages.xml"
_UBENCH_TABLE = "ubench_results"


def find_foreign_run(directory: Path) -> ForeignRun | None:
    """Return the run in `directory` if another tool created it."""
    if (directory / journal_file.JOURNAL_FILE_NAME).exists():
        return None
    is_run = any((directory / name).is_file() for name in ("ubench.log", _RESULTS_FILE, _WORK_PACKAGES_FILE))
    return ForeignRun(directory) if is_run else None


@dataclass(frozen=True)
class ForeignRun:
    directory: Path

    creator = "UncleBench or JUBE"

    @property
    def benchmark_name(self) -> str:
        return self.directory.parent.parent.name

    def read_results(self) -> pl.DataFrame:
        """Return a row for each metric of each case."""
        if not (self.directory / _RESULTS_FILE).is_file():
            raise UsageError(
                f"{self.directory} has no {_RESULTS_FILE}; run `ubench result` to write it, or try `as_defined=True`"
            )
        loaded_tables = loader.load_sources([self.directory.resolve()], format="ubench")
        return Trace(Selection(loaded_tables)).table("results").drop("source", "run")

    def read_table(self, name: str | None) -> pl.DataFrame:
        """Return the table `name` as JUBE printed it. The default is UncleBench's table, or else the first."""
        paths = [*self.directory.glob("result/*.dat"), *self.directory.glob(f"{_UBENCH_TABLE}.dat")]
        paths_by_name = {path.stem: path for path in sorted(paths)}
        if not paths_by_name:
            raise UsageError(f"{self.directory} has no result table; run `ubench result` to write it")
        if not name:
            name = _UBENCH_TABLE if _UBENCH_TABLE in paths_by_name else min(paths_by_name)
        require_known("table", [name], paths_by_name)
        return _parse_table(paths_by_name[name])

    def iter_output_files(self) -> Iterator[Path]:
        """Yield the resolved paths of each work package's output, its job's logs, and its analysed files."""
        if not (self.directory / _WORK_PACKAGES_FILE).is_file():
            raise UsageError(f"cannot locate the output in {self.directory}: it has no {_WORK_PACKAGES_FILE}")
        directory = self.directory.resolve()
        configuration_path = directory / "configuration.xml"
        benchmark = _parse_xml(configuration_path).find("benchmark")
        if benchmark is None:
            raise InputError(f"{configuration_path}: the file has no <benchmark>")
        steps = {step.get("name"): step for step in benchmark.iter("step")}
        home_directory = directory / benchmark.get("file_path_ref", ".")
        for values in _iter_package_values(directory):
            step = steps.get(values["jube_step_name"], ElementTree.Element("step"))
            if work_dir := _render_path(step.get("work_dir", ""), values):
                work_directories = [(home_directory / work_dir).resolve()]
            else:
                work_directories = list(directory.glob(f"{values['jube_wp_padid']}_*/work"))
            file_globs = [_render_path(text, values) for text in _list_output_globs(benchmark, step, values)]
            for work_directory in work_directories:
                for file_glob in file_globs:
                    names = sorted(glob.glob(file_glob, root_dir=work_directory))  # noqa: PTH207
                    yield from (work_directory / name for name in names)


def _parse_table(path: Path) -> pl.DataFrame:
    lines = {number: line for number, line in enumerate(config_files.read_text(path).splitlines(), 1) if line.strip()}
    # The style `pretty` also has a title and a ruler, which this skips.
    rows = {number: line.split("|")[1:-1] for number, line in lines.items() if line.startswith("| ")}
    if not rows:
        # The other styles do not quote, so a comma inside the brackets of a node list is not a delimiter.
        rows = {number: re.split(r",(?![0-9,-]*\])", line) for number, line in lines.items()}
    column_count = len(next(iter(rows.values()), []))
    if not column_count:
        raise InputError(f"{path}: the file is empty")
    for number, cells in rows.items():
        if len(cells) != column_count:
            raise InputError(f"{path}, line {number}: expected {column_count} cells, found {len(cells)}")
    return tables.build_frame([[cell.strip() or None for cell in cells] for cells in rows.values()])


def _iter_package_values(run_directory: Path) -> Iterator[dict[str, str]]:
    """Yield the parameters, including inherited ones, and the built-in variables of each work package."""
    values_by_id: dict[str, dict[str, str]] = {}
    for package in _parse_xml(run_directory / _WORK_PACKAGES_FILE).iter("workpackage"):
        package_id = package.get("id", "")
        values = {**values_by_id.get(parent_id, {}) for parent_id in split_names(package.findtext("parents", ""))}
        for parameter in package.iter("parameter"):
            values[parameter.get("name", "")] = parameter.findtext("selection") or parameter.findtext("value", "")
        values |= {
            "jube_wp_id": package_id,
            "jube_wp_padid": package_id.zfill(6),
            "jube_benchmark_id": run_directory.name.lstrip("0") or "0",
            "jube_benchmark_padid": run_directory.name,
            "jube_step_name": package.findtext("step", ""),
        }
        values_by_id[package_id] = values
        yield values


def _list_output_globs(benchmark: ElementTree.Element, step: ElementTree.Element, values: dict[str, str]) -> list[str]:
    file_globs = ["stdout", "stderr"]
    file_globs += (do.get(key, key) for do in step.iter("do") for key in ("stdout", "stderr"))
    file_globs += (values[name] for name in JOB_LOG_PARAMETERS if name in values)
    for analyse in benchmark.iter("analyse"):
        if analyse.get("step") == values["jube_step_name"]:
            file_globs += (*split_names(file.text or "") for file in analyse.iter("file"))
    return file_globs


def _render_path(text: str, values: dict[str, str]) -> str:
    return expressions.expand_path(expressions.render_text(text, values))


def _parse_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML: {error}") from error
