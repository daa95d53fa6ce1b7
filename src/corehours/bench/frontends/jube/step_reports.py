"""Compile a benchmark's analysers and result tables to the `Report` of a step and the `Analysis` of a work package."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress

from corehours.bench.frontends.jube import analysis, expressions
from corehours.bench.frontends.jube.documents import Element, index_by_name, split_names
from corehours.bench.frontends.jube.grammar import ANALYSER_SET_TAGS, ANALYSER_TAGS
from corehours.bench.frontends.jube.parameters import ParameterDefinition, parse_value_type
from corehours.bench.frontends.jube.sets import SetResolver
from corehours.bench.frontends.jube.work_packages import WorkPackage
from corehours.errors import format_unknown_name
from corehours.journal.plan import RESERVED_COLUMNS, Metric
from corehours.journal.result_tables import STATISTICS, Analysis, Column, Pattern, Report, Scan, Table


def get_column_name(name: str) -> str:
    """Return the results column for `name`. A reserved name gets a prefix, so that the definition runs unchanged."""
    return f"jube_{name}" if name in RESERVED_COLUMNS else name


class StepReport:
    """The patterns and tables that apply to one step, resolved with the values of its `first_package`."""

    def __init__(self, benchmark: Element, sets: SetResolver, first_package: WorkPackage) -> None:
        self._sets = sets
        self._first_package = first_package
        # Patterns that reference parameters, and so must be validated for each package.
        self._parameterized_patterns: list[tuple[Element, Pattern]] = []
        self._analysers = index_by_name(benchmark.find_children(*ANALYSER_TAGS))

        scans = {name: self._build_scans(analyser, first_package) for name, analyser in self._analysers.items()}
        scans = {name: analyser_scans for name, analyser_scans in scans.items() if analyser_scans}
        earlier_scans = {name: chain for name in scans if (chain := self._build_earlier_scans(self._analysers[name]))}
        all_scans = [*group for groups in (*earlier_scans.values(), scans) for group in groups.values()]
        self.earlier_step_names = [*chain for chain in earlier_scans.values()]
        self._reducing_analysers = [name for name in scans if self._analysers[name].parse_flag("reduce", default=True)]
        self._patterns = {**scan.patterns for scan in all_scans}

        tables = [table for table in self._build_tables(benchmark) if not scans.keys().isdisjoint(table.analysers)]
        self.column_names = list(dict.fromkeys(column.name for table in tables for column in table.columns))
        # Without a table, every pattern is a metric.
        candidate_names = self.column_names if tables else self._patterns
        metric_patterns = {name: pattern for name in candidate_names if (pattern := self._find_pattern(name))}
        self.metrics = {
            get_column_name(name): Metric("", unit=pattern.unit or None) for name, pattern in metric_patterns.items()
        }
        self.report = Report(scans, tables, {name: get_column_name(name) for name in metric_patterns}, earlier_scans)

        templates = [pattern.text for pattern in self._patterns.values()]
        templates += (table.filter for table in tables)
        templates += (scan.files for scan in all_scans)
        self._referenced_names = {*expressions.find_references(template) for template in templates}
        self._referenced_names.update(self.column_names, *(table.sort for table in tables))

    def build_analysis(self, package: WorkPackage, merged_analysers: set[str]) -> Analysis:
        """Return the input of the analysis task of `package`.

        It has no row for `merged_analysers`, which report in a descendant's row. Only the first iteration has the row
        of an analyser that reduces the iterations.
        """
        for element, pattern in self._parameterized_patterns:
            _validate_pattern(element, pattern, package)
        package_analysis = self._describe_package(package)
        analysers_without_row = set(merged_analysers)
        if not package.is_first_iteration:
            analysers_without_row.update(package_analysis.pooled_directories)
        package_analysis.pooled_directories |= {analyser: [] for analyser in sorted(analysers_without_row)}
        lineage = package.lineage
        package_analysis.upstream_analyses = {
            name: self._describe_package(lineage[name]) for name in self.earlier_step_names
        }
        return package_analysis

    def _describe_package(self, package: WorkPackage) -> Analysis:
        """Return the directories of `package` and the values that the report references."""
        values = {name: package.values[name] for name in self._referenced_names if name in package.values}
        # NAME_STEP is the value that the parameter NAME has in the step STEP.
        for step_name, member in package.lineage.items():
            for name in self._referenced_names - values.keys():
                parameter_name = name.removesuffix(f"_{step_name}")
                if parameter_name != name and parameter_name in member.values:
                    values[name] = member.values[parameter_name]
        reduced_directories = {}
        if len(package.siblings) > 1:
            directories = [str(sibling.work_directory) for sibling in package.siblings]
            reduced_directories = dict.fromkeys(self._reducing_analysers, directories)
        return Analysis(str(package.work_directory), values, reduced_directories)

    def _build_earlier_scans(self, analyser: Element) -> dict[str, list[Scan]]:
        """Return the scans that `analyser` has for the steps before this one, by step name."""
        *ancestors, _ = self._first_package.lineage.items()
        return {name: scans for name, ancestor in ancestors if (scans := self._build_scans(analyser, ancestor))}

    def _build_scans(self, analyser: Element, package: WorkPackage) -> list[Scan]:
        """Return each distinct file glob that `analyser` reads in the step of `package`, with its patterns."""
        scans: dict[tuple[str, str], Scan] = {}
        for analyse in analyser.find_children("analyse"):
            if analyse.require_attribute("step") != package.step.name:
                continue
            analyser_sets = list(self._sets.iter_used_sets(analyser, package.values))
            # Without a file, the derived patterns are still evaluated.
            for file in analyse.find_children("file") or [Element("file")]:
                file_sets = [
                    self._sets.find_set(name, ANALYSER_SET_TAGS, file) for name in split_names(file.get("use"))
                ]
                patterns = self._parse_patterns(analyser_sets + file_sets)
                for file_glob in split_names(file.text) or [""]:
                    scans.setdefault((file_glob, file.get("use")), Scan(file_glob, patterns))
        return list(scans.values())

    def _parse_patterns(self, patternsets: Iterable[Element]) -> dict[str, Pattern]:
        patterns = {}
        for element in (*patternset.find_children("pattern") for patternset in patternsets):
            pattern = patterns[element.name] = Pattern(
                element.text,
                mode=element.parse_choice("mode", ("pattern", "text", "python", "shell", "perl")),
                type=parse_value_type(element),
                unit=element.get("unit"),
                default=element.attributes.get("default"),
                dotall=element.parse_flag("dotall"),
            )
            if pattern.mode == "pattern":
                _validate_pattern(element, pattern, self._first_package)
                if not expressions.find_references(element.text).isdisjoint(self._first_package.values):
                    self._parameterized_patterns.append((element, pattern))
        return patterns

    def _find_pattern(self, name: str) -> Pattern | None:
        """Return the pattern that gives the type and unit of `name`: a pattern, or a statistic such as `time_avg`."""
        pattern_name, _, statistic = name.rpartition("_")
        if name not in self._patterns and pattern_name in self._patterns and statistic in STATISTICS:
            return Pattern("", type="int") if statistic == "cnt" else self._patterns[pattern_name]
        return self._patterns.get(name)

    def _build_tables(self, benchmark: Element) -> list[Table]:
        index_by_name(benchmark.find_grandchildren("result", "table"))  # rejects duplicate names
        return [
            self._build_table(table, result)
            for result in benchmark.find_children("result")
            for table in result.find_children("table")
        ]

    def _build_table(self, table: Element, result: Element) -> Table:
        used_analysers = [*split_names(use.text) for use in result.find_children("use")]
        for name in used_analysers:
            if name not in self._analysers:
                raise result.build_error(f"<use> has {format_unknown_name('analyser', name, self._analysers)}")
        parameters = {
            f"{name}_{step_name}": parameter.definition
            for step_name, member in self._first_package.lineage.items()
            for name, parameter in member.parameters.items()
        }
        parameters |= {name: parameter.definition for name, parameter in self._first_package.parameters.items()}

        columns = []
        for column in table.find_children("column"):
            definition = self._find_pattern(column.text) or parameters.get(column.text)
            default_title = f"{column.text}[{definition.unit}]" if definition and definition.unit else column.text
            value_type = definition.type if isinstance(definition, ParameterDefinition) else "string"
            columns.append(Column(column.text, column.get("title", default_title), _parse_format(column), value_type))
        is_numeric_by_sort_key = {}
        for name in split_names(table.get("sort")):
            if definition := self._find_pattern(name) or parameters.get(name):
                is_numeric_by_sort_key[name] = definition.type != "string"
            else:
                is_numeric_by_sort_key[name] = name.startswith(("jube_wp_id", "jube_wp_iteration"))
        return Table(
            table.name,
            [name for name in self._analysers if name in used_analysers],
            columns,
            is_numeric_by_sort_key,
            _parse_filter(table, self._first_package),
            transpose=table.parse_flag("transpose"),
        )


def _validate_pattern(element: Element, pattern: Pattern, package: WorkPackage) -> None:
    try:
        analysis.compile_pattern(pattern, package.values)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise element.build_error(f"the pattern {element.name} is not a regular expression: {error}") from error


def _parse_filter(table: Element, package: WorkPackage) -> str:
    """Return the `filter` of `table` after a syntax check, because a filter that fails silently hides its row."""
    text = expressions.substitute_references(table.get("filter"), package.values)
    # Patterns have no values yet.
    placeholders = dict.fromkeys(expressions.find_references(text), "1")
    if text.strip():
        try:
            ast.parse(expressions.render_text(text, placeholders).strip(), mode="eval")
        except SyntaxError as error:
            raise table.build_error(f"cannot parse the filter {table.get('filter')!r}: {error.msg}") from error
    return table.get("filter")


def _parse_format(column: Element) -> str:
    """Return the `format` of `column`, which must be a valid format spec for a string, an integer or a float."""
    format_spec = column.get("format")
    for sample in ("", 0, 0.0):
        with suppress(ValueError):
            format(sample, format_spec)
            return format_spec
    raise column.build_error(f"cannot parse the format {format_spec!r}; expected a format spec such as .2f or 5d")
