"""The pass/fail policy: which results count as a failure, for which the command exits with status 1."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

lazy from corehours.analysis.benchmarks.comparison import BAD_VERDICTS
lazy from corehours.bench.results.comparison import compare

_NON_FAILURE_STATES = {"completed", "pending", "running", "unknown"}


class CampaignVerdict(NamedTuple):
    has_failed: bool
    comparison: pl.DataFrame | None  # None without a reference


def has_failed_cases(cases: pl.DataFrame) -> bool:
    """Return whether a case has ended without completing. An unfinished case is not a failure."""
    return not _NON_FAILURE_STATES.issuperset(cases["state"])


def has_screening_failed(nodes: pl.DataFrame) -> bool:
    """Return whether a node is slow or failed, or no node was shown to be ok."""
    verdicts = set(nodes["verdict"])
    return not verdicts.isdisjoint({"slow", "failed"}) or "ok" not in verdicts


def has_regressions(comparison: pl.DataFrame, *, include_unclear: bool = False) -> bool:
    """Return whether a metric in the result of `compare` is worse or missing or, with `include_unclear`, unclear."""
    verdicts = set(comparison["verdict"])
    return not verdicts.isdisjoint(BAD_VERDICTS) or (include_unclear and "unclear" in verdicts)


def evaluate_campaign(run_directory: Path, cases: pl.DataFrame, reference: str | None) -> CampaignVerdict:
    """Compare a finished campaign with `reference`, if any. It fails if one of its `cases` failed or regressed."""
    if not reference:
        return CampaignVerdict(has_failed_cases(cases), comparison=None)
    comparison = compare(reference, run_directory)
    return CampaignVerdict(has_failed_cases(cases) or has_regressions(comparison), comparison)
