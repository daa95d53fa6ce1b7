"""Parse metric definitions, extract the metrics from a case's output, and check them against their limits."""

import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from corehours.bench.planning import quantities
from corehours.common import config_files
from corehours.common.config_files import build_input_error
from corehours.journal.plan import Metric

# The values of the key `pick`: each reduces all matches of a pattern to one number.
_REDUCERS: dict[str, Callable[[list[float]], float]] = {
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
    "sum": math.fsum,
    "mean": lambda values: math.fsum(values) / len(values),
}


def parse_metric(name: str, node: Any) -> Metric:
    """Parse the YAML `node` of the metric `name`: a mapping of Metric's fields, or only the pattern."""
    mapping = {"pattern": node} if isinstance(node, str) else node
    nodes = config_files.require_mapping(mapping, f"the metric {name}", Metric.__struct_fields__)
    fields: dict[str, Any] = {str(key): str(config_files.require_text(value, key)) for key, value in nodes.items()}
    if not fields.get("pattern"):
        raise build_input_error(name, f"the metric {name} requires a `pattern`")
    _validate_pattern(name, nodes["pattern"])
    for key, allowed_values in (("pick", _REDUCERS), ("better", ("higher", "lower"))):
        if key in nodes:
            fields[key] = config_files.parse_choice(nodes[key], key, allowed_values)
    for key in ("min", "max"):
        if key in nodes:
            fields[key] = quantities.parse_number(nodes[key])
            if fields[key] is None:
                raise build_input_error(nodes[key], f"`{key}` must be a number, not {nodes[key]!r}")
    if fields.get("min", -math.inf) > fields.get("max", math.inf):
        raise build_input_error(nodes["min"], f"`min` of {name} is greater than its `max`")
    return Metric(**fields)


def _validate_pattern(name: str, pattern: str) -> None:
    try:
        regex = re.compile(str(pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise build_input_error(pattern, f"the pattern of {name} is not a regular expression: {error}") from error
    if regex.groups > 1 and "value" not in regex.groupindex:
        raise build_input_error(
            pattern, f"the pattern of {name} has {regex.groups} groups; mark the number as (?P<value>...)"
        )


def extract_metrics(directory: Path, metrics: dict[str, Metric]) -> tuple[dict[str, float], list[str]]:
    """Extract `metrics` from the files in `directory`.

    Return the values by name, and an error message for each metric that is missing or outside its limits.
    """
    read_output = cache(lambda file_name: (directory / file_name).read_text("utf-8-sig", "replace"))
    values = {}
    errors = []
    for name, metric in metrics.items():
        try:
            value = values[name] = _extract_value(read_output(metric.file), metric)
        except OSError as error:
            errors.append(f"{name}: cannot read {metric.file}: {error.strerror}")
        except (ValueError, OverflowError) as error:
            errors.append(f"{name}: {error}")
        else:
            if metric.min is not None and value < metric.min:
                errors.append(f"{name} is {value:.10g}, below its min of {metric.min:.10g}")
            if metric.max is not None and value > metric.max:
                errors.append(f"{name} is {value:.10g}, above its max of {metric.max:.10g}")
    return values, errors


def _extract_value(output: str, metric: Metric) -> float:
    regex = re.compile(metric.pattern, re.MULTILINE)
    group = regex.groupindex.get("value", regex.groups)
    matches = [match[group] or "" for match in regex.finditer(output)]
    if not matches:
        raise ValueError(f"the pattern did not match in {metric.file}")
    # Only the matches that `pick` uses must be numbers.
    used_matches = {"first": matches[:1], "last": matches[-1:]}.get(metric.pick, matches)
    numbers = []
    for text in used_matches:
        if (number := quantities.parse_number(text)) is None:
            raise ValueError(f"the pattern matched {text[:60]!r}, which is not a number")
        numbers.append(number)
    return _REDUCERS[metric.pick](numbers)
