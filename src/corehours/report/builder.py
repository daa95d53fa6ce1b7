"""Select the sections that the sources support, and write the report."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, zip_longest
from pathlib import PurePath

import polars as pl

from corehours.analysis.accounting.capacity import validate_capacity
from corehours.charts.panel import capitalize_first
from corehours.common.escaping import escape_control_characters
from corehours.errors import CorehoursWarning, UsageError, format_count, warn
from corehours.model.expressions import has_rows
from corehours.model.partitions import map_partitions, split_selection
from corehours.model.selection import Selection
from corehours.model.tables import Tables
from corehours.output.display import Display
from corehours.output.target import OutputTarget
from corehours.report import header
from corehours.report.document import Document
from corehours.report.notes import Notes, read_notes
from corehours.report.review import Review, describe_partial_coverage
from corehours.report.section import Section, split_paragraphs
from corehours.report.sections.cluster import build_cluster_sections, describe_missing_settings
lazy from corehours.model.anonymization import anonymize_selection
lazy from corehours.report.sections.benchmarks import build_benchmark_sections
lazy from corehours.report.sections.counters import build_counter_section
lazy from corehours.report.sections.sessions import build_session_sections

_MAX_FINDINGS = 7
_DEFAULT_TITLE = "Where the core hours went"
_TITLE_BY_FIRST_SECTION = {"benchmarks": "Benchmark results", "counters": "Performance counters"}


def write_report(
    selection: Selection,
    file: str | os.PathLike[str],
    *,
    capacity: float | None = None,
    notes: str | os.PathLike[str] | None = None,
    anonymize: bool = False,
) -> None:
    """Write the report on `selection` to `file`. The parameters are those of `Trace.report`."""
    output_format = "xlsx" if PurePath(file).suffix.lower() == ".xlsx" else "html"
    target = OutputTarget.from_options(output_format, os.fspath(file), selection.tables.sources["source"])
    validate_capacity(capacity)
    user_notes = read_notes(notes) if notes else Notes()
    if anonymize:
        if user_notes.sessions:
            raise UsageError(
                "`anonymize=True` cannot be combined with `sessions` in the notes file: "
                "they select results by source path, which anonymization replaces"
            )
        selection = anonymize_selection(selection)
    has_charts = output_format == "html"
    _build_report(selection, capacity, user_notes, is_anonymized=anonymize, has_charts=has_charts).write(target)


def _build_report(
    selection: Selection, capacity: float | None, notes: Notes, *, is_anonymized: bool, has_charts: bool
) -> Document:
    tables = selection.tables
    review = Review(selection, capacity) if tables.has_jobs and (capacity or _has_accounting_jobs(tables)) else None
    with _collect_warnings() as messages:
        sections = list(_build_sections(selection, review, notes, is_anonymized))
        key_figures = review.build_key_figures() if review else None
        if has_charts:
            for section in sections:
                section.build_charts()
    findings = _select_findings(sections)
    sections = [section for section in sections if section.elements]
    if not sections:
        raise UsageError("there is nothing to report: no job, session or benchmark result is selected")
    if error_count := tables.parse_errors.height:
        messages.insert(0, f"{format_count(error_count, 'record')} could not be parsed completely")
    _insert_comments(sections, notes.comments)
    metadata = _list_metadata(selection, notes, is_anonymized=is_anonymized)
    if review:
        metadata += describe_partial_coverage(selection, review.extent)
    extents = split_selection(selection, includes_sessions=True).map_step(_find_extent)
    extent = pl.concat(extents).select(pl.min("start"), pl.max("end")).row(0)
    return Document(
        title=notes.texts.get("title") or _TITLE_BY_FIRST_SECTION.get(sections[0].key, _DEFAULT_TITLE),
        period=header.format_period(selection, *extent),
        metadata=metadata,
        display=Display(tables.timezone, tables.site.currency),
        sections=sections,
        key_figures=key_figures,
        findings=findings,
        hint=describe_missing_settings(review) if review else None,
        introduction=split_paragraphs(notes.texts.get("introduction", "")),
        conclusion=split_paragraphs(notes.texts.get("conclusion", "")),
        warnings=[f"{capitalize_first(escape_control_characters(message))}." for message in messages],
    )


def _find_extent(partition: Selection) -> pl.DataFrame:
    return partition.entities.select(pl.min("start"), pl.max("end")).collect()


@contextmanager
def _collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the block's warnings when it ends. Many analyses repeat one; each is issued once."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", CorehoursWarning)
        yield messages
    messages += dict.fromkeys(str(warning.message) for warning in caught_warnings)
    for message in messages:
        warn(message)


def _build_sections(
    selection: Selection, review: Review | None, notes: Notes, is_anonymized: bool
) -> Iterator[Section]:
    if review:
        yield from build_cluster_sections(review)
    if selection.tables.has_sessions:
        yield from build_session_sections(selection)
    if has_rows(selection.tables.results):
        yield from build_benchmark_sections(selection, notes, anonymize=is_anonymized)
    if selection.tables.metrics:
        yield build_counter_section(selection)


def _has_accounting_jobs(tables: Tables) -> bool:
    """Return whether any job is neither a benchmark job nor a profiled job, which do not represent cluster usage."""
    if not (tables.metrics or has_rows(tables.results)):
        return True
    return any(map_partitions(Selection(tables), _has_other_jobs))


def _has_other_jobs(partition: Selection) -> bool:
    tables = partition.tables
    other_jobs = (
        tables.jobs.select("entity", "job_id", "label")
        .join(tables.results, "job_id", "anti")
        .filter(pl.col("label").is_null())
    )
    if tables.metrics:
        other_jobs = other_jobs.join(tables.tracks.select("entity"), "entity", "anti")
    return has_rows(other_jobs)


def _insert_comments(sections: list[Section], comments: dict[str, str]) -> None:
    """Insert each of `comments` at the start of the first section with its key."""
    for key, comment in comments.items():
        if section := next((section for section in sections if section.key == key), None):
            section.elements[:0] = split_paragraphs(comment)
        else:
            warn(f"the comment on {key} is omitted: the report has no such section")


def _select_findings(sections: list[Section]) -> list[str]:
    """Select findings from `sections` in round-robin order, and return them in section order."""
    round_robin = chain.from_iterable(zip_longest(*(section.findings for section in sections)))
    selected = [finding for finding in round_robin if finding][:_MAX_FINDINGS]
    return [finding for section in sections for finding in section.findings if finding in selected]


def _list_metadata(selection: Selection, notes: Notes, *, is_anonymized: bool) -> list[str]:
    """Return the items of the line below the period."""
    items = header.list_authorship(notes)
    items.append("anonymized" if is_anonymized else header.format_sources(selection.tables.sources["source"]))
    if len(clusters := selection.tables.site.clusters) == 1 and selection.tables.has_jobs:
        items.append(f"cluster {clusters[0]}")
    items += header.describe_filters(selection, hide_names=is_anonymized)
    for session in notes.sessions:
        if details := [session.settings[key] for key in ("platform", "tester") if key in session.settings]:
            items.append(f"{session.name}: {', '.join(details)}")
    return [item for item in items if item]
