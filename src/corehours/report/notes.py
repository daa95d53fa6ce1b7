"""Read a notes file: the YAML with which a user adds text to a report. UncleBench's report metadata is one."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from corehours.common import config_files
from corehours.errors import UsageError
from corehours.model import time_axis

_TEXT_KEYS = ("title", "author", "version", "introduction", "conclusion")
_TOP_LEVEL_KEYS = (*_TEXT_KEYS, "comments", "sessions", "contexts", "benchmarks")
_SECTION_KEYS = ("usage", "waits", "budgets", "energy", "breakdown", "waste", "sessions", "counters", "benchmarks")
_SESSION_KEYS = ("platform", "tester", "dir", "date_start", "date_end")
_CONTEXT_KEYS = (
    "row_headers",
    "column_headers",
    "compare_array",
    "compare_graph",
    "compare_threshold",
    "compare_comment",
    "results_filter",
    "context",
    "context_res",
    "compare",
)


class BenchmarkSession(NamedTuple):
    """An entry of `sessions`: the benchmark results in one directory between two dates."""

    name: str
    directory: Path | None
    settings: dict[str, str]

    def contains_source(self, source: str) -> bool:
        return self.directory is None or Path(source).resolve().is_relative_to(self.directory)

    def contains_timestamp(self, timestamp: pl.Expr, timezone: str) -> pl.Expr:
        """Return whether `timestamp` is from `date_start` to `date_end`, inclusive. Either may be absent."""
        condition = pl.lit(True)
        if "date_start" in self.settings:
            condition &= timestamp >= self._parse_date("date_start", timezone)
        if "date_end" in self.settings:
            condition &= timestamp <= self._parse_date("date_end", timezone)
        return condition

    def _parse_date(self, key: str, timezone: str) -> datetime:
        try:
            return time_axis.parse_timestamp(self.settings[key], timezone)
        except UsageError as error:
            raise config_files.build_input_error(self.settings[key], f"{key}: {error}") from error


class BenchmarkContext(NamedTuple):
    """An entry of `contexts`: how to compare the runs of one benchmark."""

    parameters: list[str]  # The parameters that identify a case. Empty means all.
    metrics: list[str]  # The metrics to report. Empty means all.
    comment: str
    threshold: float  # As a fraction. 0 means the default.


@dataclass(frozen=True)
class Notes:
    texts: dict[str, str] = field(default_factory=dict)  # By key in _TEXT_KEYS.
    comments: dict[str, str] = field(default_factory=dict)  # By section key.
    sessions: list[BenchmarkSession] = field(default_factory=list)
    contexts: dict[str, dict[str, Any]] = field(default_factory=dict)  # By benchmark, or `default`.
    benchmarks: dict[str, dict[str, Any]] = field(default_factory=dict)  # Likewise, and then by session.

    def parse_context(self, benchmark: str) -> BenchmarkContext:
        settings = self.contexts.get("default", {}) | self.contexts.get(benchmark, {})

        def get_list(key: str) -> list[str]:
            return config_files.require_text_list(settings.get(key) or [], key)

        percentage = config_files.require_text(settings.get("compare_threshold") or "0", "compare_threshold")
        try:
            threshold = float(percentage.removesuffix("%")) / 100
        except ValueError:
            message = f"compare_threshold must be a percentage, not {percentage!r}"
            raise config_files.build_input_error(percentage, message) from None
        return BenchmarkContext(
            parameters=get_list("row_headers") + get_list("column_headers"),
            metrics=[header.partition("[")[0] for header in get_list("results_filter")],  # Without the `[unit]`.
            comment=config_files.require_text(settings.get("compare_comment", ""), "compare_comment"),
            threshold=threshold,
        )

    def format_session_comments(self, benchmark: str) -> list[str]:
        """Return a line for each session that has a `result` or a `comment` for `benchmark`."""
        defaults = self.benchmarks.get("default", {})
        overrides = self.benchmarks.get(benchmark, {})
        session_names = [session.name for session in self.sessions]
        session_names += [name for name in overrides if name not in ("default", *session_names)]
        lines = []
        for name in session_names:
            # From the least specific entry to the most.
            entries = (defaults.get("default"), defaults.get(name), overrides.get("default"), overrides.get(name))
            settings = {**config_files.require_mapping(entry, name) for entry in entries}
            if texts := [
                config_files.require_text(settings[key], key) for key in ("result", "comment") if settings.get(key)
            ]:
                lines.append(f"{name}: {'. '.join(texts)}")
        return lines


def read_notes(file: str | os.PathLike[str]) -> Notes:
    path = Path(file).expanduser()
    document = config_files.require_mapping(config_files.read_yaml(path), "a notes file", _TOP_LEVEL_KEYS)
    comments = config_files.require_mapping(document.get("comments"), "`comments`", _SECTION_KEYS)
    return Notes(
        texts={key: config_files.require_text(document[key], key) for key in _TEXT_KEYS if key in document},
        comments={key: config_files.require_text(comment, key) for key, comment in comments.items()},
        sessions=_parse_sessions(document, path.parent),
        contexts=_parse_entries(document, "contexts", _CONTEXT_KEYS),
        benchmarks=_parse_entries(document, "benchmarks"),
    )


def _parse_sessions(document: dict[str, Any], base_directory: Path) -> list[BenchmarkSession]:
    """Return the sessions with the `default` entry applied. A relative `dir` is resolved against `base_directory`."""
    entries = _parse_entries(document, "sessions", _SESSION_KEYS)
    defaults = entries.pop("default", {})
    sessions = []
    for name, entry in entries.items():
        settings = {key: config_files.require_text(value, key) for key, value in (defaults | entry).items() if value}
        directory = (base_directory / Path(settings["dir"]).expanduser()).resolve() if "dir" in settings else None
        sessions.append(BenchmarkSession(name, directory, settings))
    return sessions


def _parse_entries(
    document: dict[str, Any], key: str, allowed_keys: Iterable[str] | None = None
) -> dict[str, dict[str, Any]]:
    """Return the named mappings under `key`. They may also be a list of single-key mappings, as UncleBench writes."""
    value = document.get(key)
    mappings = value if isinstance(value, list) else [value]
    entries = {**config_files.require_mapping(mapping, f"`{key}`") for mapping in mappings}
    return {name: config_files.require_mapping(entry, name, allowed_keys) for name, entry in entries.items()}
