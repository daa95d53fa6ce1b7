"""Load the `Trace` that a command's source and selection options describe."""

from collections.abc import Collection, Iterable
from typing import Any

import click

import corehours
from corehours.cli.options import SELECTION_OPTIONS, SOURCE_OPTIONS
lazy from corehours.readers import registry as format_registry
lazy from corehours.trace import Trace

TRACE_OPTIONS = (*SELECTION_OPTIONS, *SOURCE_OPTIONS)


def load_selected_jobs(options: dict[str, Any]) -> Trace:
    """Remove `TRACE_OPTIONS` from `options` and load the trace. A live query requests only the selected jobs."""
    return _load_trace(options, load_filters=("since", "until", "period", "session", "user", "job"))


def load_all_jobs(options: dict[str, Any]) -> Trace:
    """Like `load_selected_jobs`, but also load the other jobs, so that their cores do not count as idle."""
    return _load_trace(options, load_filters=("since", "until", "period", "session"))


def _load_trace(options: dict[str, Any], load_filters: Collection[str]) -> Trace:
    """Pass the filters named in `load_filters` to `load`, and apply the others to its result."""
    all_columns = _needs_raw_columns(options)
    load_options = _pop_values(options, SOURCE_OPTIONS)
    filters = _pop_values(options, SELECTION_OPTIONS)
    load_options |= {name: filters.pop(name) for name in load_filters}
    sources = load_options.pop("sources")
    return corehours.load(*sources, **load_options, all_columns=all_columns).filter(**filters)


def _needs_raw_columns(options: dict[str, Any]) -> bool:
    """Return whether the command shows or names a scheduler's own field. Otherwise, reading those is wasted time."""
    expressions = " ".join(str(options.get(name)) for name in ("where", "by", "query"))
    return bool(options.get("all_columns") or format_registry.has_raw_column(expressions))


def _pop_values(options: dict[str, Any], parameters: Iterable[click.Parameter]) -> dict[str, Any]:
    names = [str(parameter.name) for parameter in parameters]
    return {name: options.pop(name) for name in names}
