"""Match the patterns in the files of a work package, and build its rows of the result tables.

All values are text with escaped dollar signs. A derived numeric pattern that has no value is "nan", as in JUBE.
"""

import glob
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from corehours.bench.frontends.jube import expressions
from corehours.bench.planning import quantities
from corehours.journal.result_tables import STATISTICS, Analysis, Column, Pattern, Report, Row, Scan

_INTEGER = r"[+-]?\d+"
_FLOAT = r"[+-]?(?:\d*\.?\d+(?:[eE][-+]?\d+)?|\d+\.)"
_BUILT_IN_PATTERNS = {
    "jube_pat_int": f"({_INTEGER})",
    "jube_pat_nint": f"(?:{_INTEGER})",
    "jube_pat_fp": f"({_FLOAT})",
    "jube_pat_nfp": f"(?:{_FLOAT})",
    "jube_pat_wrd": r"(\S+)",
    "jube_pat_nwrd": r"(?:\S+)",
    "jube_pat_bl": r"(?:\s+)",
}
_TYPES_BY_FORMAT_CODE = {"s": "string", **dict.fromkeys("bcdoxX", "int"), **dict.fromkeys("eEfFgGn%", "float")}


def extract_results(report: Report, analysis: Analysis) -> tuple[dict[str, str], list[Row]]:
    """Return the text of each results column that has a value in one work package, and the package's table rows.

    This runs the definition's scripts for derived patterns and filters.
    """
    package_values: dict[str, str] = {}
    rows = []
    for analyser, scans in report.scans.items():
        # The scans and the work package of each step that the analyser reads, ending with this package.
        chain = [
            (scans, analysis.upstream_analyses[step]) for step, scans in report.upstream_scans.get(analyser, {}).items()
        ]
        chain.append((scans, analysis))
        pattern_values = _merge_values(_scan_files(scans, [member.directory], member.values) for scans, member in chain)
        package_values = pattern_values | package_values
        if analysis.pooled_directories.get(analyser) == []:  # another package has this analyser's row
            continue
        if any(analyser in member.pooled_directories for _, member in chain):
            pattern_values = _merge_values(
                _scan_files(scans, member.pooled_directories.get(analyser, [member.directory]), member.values)
                for scans, member in chain
            )
        rows += _build_rows(report, analyser, analysis.values | pattern_values | {"jube_res_analyser": analyser})
    texts = {
        column: expressions.unescape_dollars(package_values[name])
        for name, column in report.columns.items()
        if package_values.get(name, "nan") != "nan"
    }
    return texts, rows


def render_glob(scan: Scan, values: dict[str, str]) -> str:
    return expressions.expand_path(expressions.render_text(scan.files, values))


def compile_pattern(pattern: Pattern, values: dict[str, str]) -> re.Pattern[str]:
    flags = re.MULTILINE | re.DOTALL if pattern.dotall else re.MULTILINE
    return re.compile(expressions.render_text(pattern.text, values | _BUILT_IN_PATTERNS), flags)


def _merge_values(values_by_step: Iterable[dict[str, str]]) -> dict[str, str]:
    """Merge the pattern values of consecutive steps. A later value takes precedence, unless it is "nan"."""
    merged: dict[str, str] = {}
    for values in values_by_step:
        merged |= {name: text for name, text in values.items() if text != "nan" or name not in merged}
    return merged


def _scan_files(scans: list[Scan], directories: list[str], values: dict[str, str]) -> dict[str, str]:
    """Return the value of each pattern and of its statistics, over the matches in all `directories`."""
    matches = _collect_matches(scans, directories, values)
    pattern_values = {}
    derived_patterns = {}
    for name, pattern in {**scan.patterns for scan in scans}.items():
        if pattern.mode != "pattern":
            derived_patterns[name] = pattern
        elif statistics := _compute_statistics(matches[name], pattern):
            for statistic, value in statistics.items():
                pattern_values[f"{name}_{statistic}"] = expressions.escape_dollars(str(value))
            pattern_values[name] = pattern_values[f"{name}_first"]
    return pattern_values | _evaluate_derived_patterns(derived_patterns, values | pattern_values)


def _collect_matches(scans: list[Scan], directories: list[str], values: dict[str, str]) -> dict[str, list[str]]:
    """Return the non-empty groups of all matches, by pattern name. Unreadable files are skipped."""
    matches: dict[str, list[str]] = defaultdict(list)
    for directory in directories:
        for scan in scans:
            for file_name in sorted(glob.glob(render_glob(scan, values), root_dir=directory)):  # noqa: PTH207
                try:
                    text = Path(directory, file_name).read_text("utf-8", "replace")
                except OSError:
                    continue
                for name, pattern in scan.patterns.items():
                    if pattern.mode == "pattern":
                        for match in compile_pattern(pattern, values).finditer(text):
                            matches[name] += filter(None, match.groups() or [match[0]])
    return matches


def _convert_value(text: str | None, value_type: str) -> str | float | None:
    """Convert `text` to `value_type`. Return None if it is None or not a number."""
    if text is None or value_type == "string":
        return text
    number = quantities.parse_number(text)
    if number is None or value_type == "float":
        return number
    # An integer is parsed from the text, since a float has only 53 bits.
    return int(text if re.fullmatch(_INTEGER, text) else number)


def _compute_statistics(matches: list[str], pattern: Pattern) -> dict[str, object]:
    values = [value for text in matches if (value := _convert_value(text, pattern.type)) is not None]
    if not values:
        default = _convert_value(pattern.default, pattern.type)
        return {} if default is None else dict.fromkeys(STATISTICS, default) | {"cnt": 0}
    count = len(values)
    statistics: dict[str, object] = {"first": values[0], "last": values[-1], "cnt": count}
    if numbers := [value for value in values if not isinstance(value, str)]:
        # `sum` compensates for rounding errors, so its last digits would differ from JUBE's.
        total = numbers[0]
        sum_of_squares = numbers[0] * numbers[0]
        for number in numbers[1:]:
            total += number
            sum_of_squares += number * number
        statistics |= {"min": min(numbers), "max": max(numbers), "sum": total, "avg": total / count}
        with suppress(OverflowError):
            statistics["std"] = math.sqrt(abs(sum_of_squares - total * total / count) / (count - 1)) if count > 1 else 0
    return statistics


def _evaluate_derived_patterns(patterns: dict[str, Pattern], values: dict[str, str]) -> dict[str, str]:
    """Evaluate each of `patterns` after those that it references. A cycle is evaluated in definition order."""
    pending = dict(patterns)
    results: dict[str, str] = {}
    while pending:
        ready_names = [name for name in pending if expressions.find_references(pending[name].text).isdisjoint(pending)]
        for name in ready_names or list(pending):
            pattern = pending.pop(name)
            value = _evaluate_derived_pattern(pattern, values | results)
            if value is not None:
                results[name] = expressions.escape_dollars(str(value))
            elif pattern.type != "string":
                results[name] = "nan"
    return results


def _evaluate_derived_pattern(pattern: Pattern, values: dict[str, str]) -> str | float | None:
    """Return the value of `pattern`, or its default if the evaluation fails."""
    with suppress(ValueError):
        text = expressions.render_text(pattern.text, values)
        if pattern.mode != "text":
            text = expressions.evaluate_script(text, pattern.mode)
        if (value := _convert_value(text, pattern.type)) is not None:
            return value
    return _convert_value(pattern.default, pattern.type)


def _build_rows(report: Report, analyser: str, values: dict[str, str]) -> list[Row]:
    """Return a row for each table that uses `analyser` and whose filter accepts `values`."""
    rows = []
    for table in report.tables:
        # A filter that fails, because a value is missing, hides the row.
        with suppress(ValueError):
            if analyser in table.analysers and (
                not table.filter or expressions.evaluate_condition(table.filter, values)
            ):
                cells = [_format_cell(values.get(column.name), column) for column in table.columns]
                rows.append(Row(table.name, analyser, cells, [values.get(name) for name in table.sort]))
    return rows


def _format_cell(text: str | None, column: Column) -> str | None:
    """Apply the format of `column`. Text that the format does not accept is returned unformatted."""
    if text is None:
        return None
    text = expressions.unescape_dollars(text)
    with suppress(ValueError, OverflowError):
        value = _convert_value(text, _TYPES_BY_FORMAT_CODE.get(column.format[-1:], column.type))
        if value is not None:
            return format(value, column.format)
    return text
