"""Parse a column mapping, which says where a table has each job column, and in which notation."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import polars as pl

from corehours.common import config_files
from corehours.common.config_files import build_input_error, require_mapping, require_text, require_text_list
from corehours.errors import InputError, UsageError, format_unknown_name
from corehours.model import time_axis
from corehours.model.schema import COLUMNS, JOB_STATES, Kind
from corehours.model.table_registry import TABLES

type MappingSpec = str | os.PathLike[str] | Mapping[str, Any]

MAPPABLE_COLUMNS = tuple(name for name in TABLES["jobs"].columns if name != "source")

_TIME_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86_400}
_SIZE_UNITS = {
    "B": 1,
    **{f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGT", 1)},
    **{f"{prefix}B": 1000**power for power, prefix in enumerate("kMGT", 1)},
}
_UNITS_BY_KIND: dict[Enum, Mapping[str, float]] = {
    Kind.SECONDS: _TIME_UNITS,
    Kind.TIMESTAMP: _TIME_UNITS,
    Kind.BYTES: _SIZE_UNITS,
    Kind.JOULES: {"J": 1, "kJ": 1e3, "MJ": 1e6, "Wh": 3600, "kWh": 3.6e6},
}
_COMMON_KEYS = ("column", "constant", "pattern", "values", "null_values")
_TIMESTAMP_KEYS = ("unit", "origin", "format", "timezone")
_NUMBER_KEYS = ("factor", "decimal")
_PARAMETER = "`mapping=`"


@dataclass(frozen=True, kw_only=True)
class ColumnRule:
    """How to get one job column. With neither `column` nor `constant`, it is null."""

    column: str | None = None
    constant: str | None = None
    pattern: str | None = None  # its first group is the value
    values: Mapping[str, str] = frozendict()  # replacements
    null_values: tuple[str, ...] = ()
    scale: float | None = None  # `unit` times `factor`, in the unit of the job column
    decimal: str | None = None
    origin: str | None = None
    format: str | None = None
    timezone: str | None = None


type ColumnMapping = Mapping[str, ColumnRule]  # by job column


def parse_mapping(spec: MappingSpec) -> ColumnMapping:
    """Parse `spec`: the path of a YAML file, its content as a dict or in braces, or `NAME=COLUMN[:UNIT],...`."""
    document = require_mapping(_load_document(spec), "the mapping")
    for name in document:
        if name not in MAPPABLE_COLUMNS:
            raise build_input_error(name, _describe_invalid_name(name))
    return {name: _parse_rule(name, entry) for name, entry in document.items()}


def _load_document(spec: MappingSpec) -> Any:
    if isinstance(spec, Mapping):
        return _convert_to_text(spec)
    if not spec or not isinstance(spec, str | os.PathLike):
        raise UsageError(f"{_PARAMETER} takes a file, NAME=COLUMN pairs or a dict, not {spec!r}")
    if isinstance(spec, str) and spec.lstrip().startswith("{"):
        return config_files.parse_yaml(spec, _PARAMETER)
    if isinstance(spec, str) and "=" in spec and not Path(spec).exists():
        return _convert_to_text(_parse_pairs(spec))
    return config_files.read_yaml(Path(spec).expanduser())


def _parse_pairs(text: str) -> dict[str, dict[str, str]]:
    entries = {}
    for pair in filter(str.strip, text.split(",")):
        name, separator, source = map(str.strip, pair.partition("="))
        if not separator or name in entries:
            raise UsageError(f"{_PARAMETER} takes one NAME=COLUMN or NAME=COLUMN:UNIT for each name, not {pair!r}")
        column, has_unit, unit = map(str.strip, source.partition(":"))
        entries[name] = {"column": column, "unit": unit} if has_unit else {"column": column}
    return entries


def _convert_to_text(value: Any) -> Any:
    """Convert a dict to what the YAML parser returns, in which every scalar is text with a location."""
    if isinstance(value, Mapping):
        return {_convert_to_text(key): _convert_to_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_text, value))
    return config_files.attach_location("" if value is None else str(value), _PARAMETER)


def _describe_invalid_name(name: str) -> str:
    if name in COLUMNS:
        return f"{name} cannot be mapped, because it is not a recorded column of a job"
    return f"{format_unknown_name('job column', name, MAPPABLE_COLUMNS)} (a key is a job column, not the table's)"


def _parse_rule(name: str, entry: Any) -> ColumnRule:
    if not isinstance(entry, dict):
        return ColumnRule(column=require_text(entry, name) or None)
    kind = COLUMNS[name].kind
    settings = require_mapping(entry, name, _list_valid_keys(kind))
    values = require_mapping(settings.get("values"), f"values of {name}")
    texts = {key: require_text(settings[key], key) for key in settings if key not in ("values", "null_values")}
    if "column" in texts and "constant" in texts:
        raise build_input_error(texts["constant"], f"{name} takes column or constant, not both")
    if name == "job_id" and "constant" in texts:
        raise build_input_error(texts["constant"], "job_id takes a column, because rows with one id count as one job")
    if "format" in texts and texts.keys() & {"unit", "origin"}:
        raise build_input_error(texts["format"], f"{name} takes format for text, or unit and origin for numbers")
    if texts.get("decimal", ".") not in (".", ","):
        raise build_input_error(texts["decimal"], f'decimal must be "." or ",", not {texts["decimal"]!r}')
    for value in values.values():
        if require_text(value, f"a value of {name}") and name == "state" and value.lower() not in JOB_STATES:
            raise build_input_error(value, format_unknown_name("state", value, JOB_STATES))
    _check_notations(texts)
    default_column = None if "constant" in texts else name
    return ColumnRule(
        column=texts.get("column", default_column) or None,
        constant=texts.get("constant"),
        pattern=texts.get("pattern"),
        values=values,
        null_values=tuple(require_text_list(settings.get("null_values", []), "null_values")),
        scale=_parse_scale(texts, kind),
        decimal=texts.get("decimal"),
        origin=texts.get("origin"),
        format=texts.get("format"),
        timezone=texts.get("timezone"),
    )


def _list_valid_keys(kind: Kind) -> tuple[str, ...]:
    if kind == Kind.TIMESTAMP:
        return (*_COMMON_KEYS, *_TIMESTAMP_KEYS)
    if kind in _UNITS_BY_KIND:
        return (*_COMMON_KEYS, "unit", *_NUMBER_KEYS)
    return (*_COMMON_KEYS, *_NUMBER_KEYS) if kind.dtype.is_numeric() else _COMMON_KEYS


def _parse_scale(texts: Mapping[str, str], kind: Kind) -> float | None:
    if not texts.keys() & {"unit", "factor", "origin"}:
        return None
    scale = 1.0
    if (unit := texts.get("unit")) is not None:
        units = _UNITS_BY_KIND[kind]
        if unit not in units:
            raise build_input_error(unit, f"unit must be one of {', '.join(units)}, not {unit!r}")
        scale = units[unit]
    factor = pl.Series([texts.get("factor", "1")]).cast(pl.Float64, strict=False).item()
    if factor is None or not 0 < factor < math.inf:
        raise build_input_error(texts["factor"], f"factor must be a positive number, not {texts['factor']!r}")
    return scale * float(factor)


def _check_notations(texts: Mapping[str, str]) -> None:
    """Raise InputError for a pattern, format, time zone or origin that cannot be used."""
    sample = pl.Series(["x"])
    checks: dict[str, Callable[[str], object]] = {
        "pattern": lambda pattern: sample.str.extract_groups(pattern).struct.fields[0],
        "format": lambda time_format: sample.str.to_datetime(time_format, strict=False),
        "timezone": time_axis.resolve_timezone,
        "origin": lambda origin: time_axis.parse_timestamp(origin, "UTC"),
    }
    for key in filter(texts.__contains__, checks):
        try:
            checks[key](texts[key])
        except (UsageError, InputError) as error:
            raise build_input_error(texts[key], str(error)) from error
        except (pl.exceptions.PolarsError, IndexError) as error:
            expected = "a regular expression with a group" if key == "pattern" else "a strftime format"
            raise build_input_error(texts[key], f"{key} must be {expected}, not {texts[key]!r}") from error
