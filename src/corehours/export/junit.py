"""Write a benchmark comparison as JUnit XML, which CI systems display as test results."""

from typing import IO, Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import polars as pl

from corehours.common.escaping import escape_control_characters

_ELEMENT_BY_VERDICT = {"worse": "failure", "missing": "failure", "unclear": "skipped"}


def write_junit(comparison: pl.DataFrame, stream: IO[bytes]) -> None:
    """Write a test suite per benchmark, and a test case per row of `comparison`.

    The columns between `benchmark` and `metric` are the parameters of the case.
    """
    parameter_names = comparison.columns[1 : comparison.get_column_index("metric")]
    root = Element("testsuites", _count_outcomes(comparison), name="corehours bench compare")
    for (benchmark,), rows in comparison.partition_by("benchmark", as_dict=True).items():
        suite_name = _sanitize_text(str(benchmark))
        suite = SubElement(root, "testsuite", _count_outcomes(rows), name=suite_name)
        for row in rows.iter_rows(named=True):
            test_name = _sanitize_text(_format_test_name(row, parameter_names))
            test_case = SubElement(suite, "testcase", classname=suite_name, name=test_name)
            message = _format_message(row)
            if element_name := _ELEMENT_BY_VERDICT.get(row["verdict"]):
                SubElement(test_case, element_name, message=_sanitize_text(message))
            output = f"{message}; {row['differences']}" if row["differences"] else message
            SubElement(test_case, "system-out").text = _sanitize_text(output)
    indent(root)
    ElementTree(root).write(stream, "utf-8", xml_declaration=True)


def _count_outcomes(rows: pl.DataFrame) -> dict[str, str]:
    """Return the count attributes of a `testsuite` or `testsuites` element."""
    outcomes = [_ELEMENT_BY_VERDICT.get(verdict) for verdict in rows["verdict"]]
    return {
        "tests": str(len(outcomes)),
        "failures": str(outcomes.count("failure")),
        "skipped": str(outcomes.count("skipped")),
        "errors": "0",
    }


def _format_test_name(row: dict[str, Any], parameter_names: list[str]) -> str:
    metric = row["metric"] or "run"
    parameters = ", ".join(f"{name}={row[name]}" for name in parameter_names if row[name] is not None)
    return f"{metric} [{parameters}]" if parameters else metric


def _format_message(row: dict[str, Any]) -> str:
    details = []
    if None not in (row["before"], row["after"]):
        details.append(f"{row['before']:g} → {row['after']:g}")
    if row["change"] is not None:
        details.append(f"{row['change']:+.1%}")
    if None not in (row["low"], row["high"]):
        details.append(f"between {row['low']:+.1%} and {row['high']:+.1%}")
    if row["reason"] is not None:
        details.append(row["reason"])
    return f"{row['verdict']}: {', '.join(details)}"


def _sanitize_text(text: str) -> str:
    """Replace the characters that XML cannot represent: control characters, U+FFFE and U+FFFF."""
    return escape_control_characters(text).translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD})
