"""Convert the trials of an UncleBench run to rows of the `results` table."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from corehours.errors import log_note
from corehours.model import schema
from corehours.readers.diagnostics import ParseDiagnostics
from corehours.readers.formats.ubench.work_packages import MIXED_REASON, Package, Trial, add_value_error

type MetricColumns = dict[str, str | None]  # `metric`, and optionally `unit` and `better`


def find_metrics(
    file_name: str, trials: list[Trial], export_section: dict[str, Any], diagnostics: ParseDiagnostics
) -> dict[str, MetricColumns]:
    """Describe each header that is a metric, and report its non-numeric cells. A header with only text is none.

    `export_section` is what a corehours export wrote beside UncleBench's keys.
    """
    cells = [(header, cell) for trial in trials for header, cell in (trial.cells or {}).items() if cell.strip()]
    numeric_headers = {header for header, cell in cells if _parse_float(cell) is not None}
    text_headers = {header for header, _ in cells} - numeric_headers
    if text_headers:
        log_note(f"the UncleBench results {', '.join(sorted(text_headers))} are text, so they are not read as metrics")
    for header, cell in cells:
        if header in numeric_headers and _parse_float(cell) is None:
            add_value_error(diagnostics, file_name, cell, f"{header} is {cell!r}, which is not a number")
    headers = dict.fromkeys(header for trial in trials for header in trial.cells or {} if header not in text_headers)
    return {header: _describe_metric(header, export_section) for header in headers}


def iter_result_rows(
    trials: list[Trial],
    metrics: dict[str, MetricColumns],
    packages: dict[str, Package],
    package_jobs: dict[str, dict[str, Any]],
) -> Iterator[dict[str, Any]]:
    """Yield a row for each metric of each trial, or a single row for a trial without metrics."""
    case_numbers: dict[str, int] = {}
    repeat_counts: Counter[str] = Counter()
    for trial in trials:
        parameters = json.dumps(trial.parameters, ensure_ascii=False)
        repeat_counts[parameters] += 1
        cells = trial.cells or {}
        job = package_jobs.get(trial.package_id or "", {})
        row: dict[str, Any] = {
            "parameters": parameters,
            "state": "completed",
            "case": str(case_numbers.setdefault(parameters, len(case_numbers) + 1)),
            "repeat": str(repeat_counts[parameters]),
            "job_id": job.get("job_id"),
            "node_list": job.get("node_list"),
        }
        if exported_columns := packages.get(trial.package_id or "", {}).get("corehours"):
            row |= {name: exported_columns.get(name) for name in schema.CASE_COLUMNS}
        elif trial.cells is None:
            row |= {"state": "unknown", "reason": MIXED_REASON}
        elif not any(cell.strip() for cell in cells.values()):
            row |= {"state": "failed", "reason": "UncleBench found no result"}
        # An exported package lists exactly its own metrics. Any other is expected to have all metrics of the run.
        headers = [header for header in metrics if header in cells or not exported_columns]
        if not headers:
            yield row
        for header in headers:
            value = _parse_float(cells.get(header, ""))
            yield row | metrics[header] | {"value": value if value is not None and math.isfinite(value) else None}


def _describe_metric(header: str, export_section: dict[str, Any]) -> MetricColumns:
    """Return the exported description of `header`, or else split a header of the form `name[unit]`."""
    if exported_metric := (export_section.get("metrics") or {}).get(header):
        return {name: exported_metric.get(name) for name in ("metric", "unit", "better")}
    match = re.fullmatch(r"(.+?) ?\[([^\[\]]+)\]", header)
    return {"metric": match[1], "unit": match[2]} if match else {"metric": header}


def _parse_float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
