"""Apply the site's section `scheduling` to a table of jobs, which gives the policy of the event loop."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from corehours.errors import require_known
from corehours.model.scheduling import LIMIT_COLUMNS, POLICIES, PRIORITIES, RunningLimit, Scheduling
from corehours.model.site import Site
from corehours.simulation.conversion import encode_groups, list_groups
from corehours.simulation.inputs import Flags, Integers, Limit, Policy, Priority


class _Rule(NamedTuple):
    """One maximum of a limit."""

    limit: RunningLimit
    kind: str  # `max_cores` or `max_jobs`
    is_match: Flags  # for each combination of LIMIT_COLUMNS

    @property
    def scope(self) -> tuple[str, frozenset[str]]:
        return self.kind, frozenset({*self.limit.selectors, *self.limit.per})


def build_policy(
    site: Site, cluster: str | None, jobs: pl.DataFrame, backfill: str | None = None, priority: str | None = None
) -> Policy:
    """Return the site's policy for `jobs` on `cluster`. `backfill` and `priority` override it."""
    settings = site.get_scheduling(cluster)
    backfill = backfill or settings.policy or "easy"
    priority = priority or settings.priority or ("multifactor" if settings.has_weights else "fifo")
    require_known("policy", [backfill], POLICIES)
    require_known("priority", [priority], PRIORITIES)
    return Policy(
        backfill=cast(Any, backfill),
        priority=_build_priority(settings, jobs) if priority == "multifactor" else Priority(),
        limits=_build_limits(settings.limits, jobs),
        reservation_depth=settings.reservation_depth or Policy().reservation_depth,
    )


def _build_priority(settings: Scheduling, jobs: pl.DataFrame) -> Priority:
    if not settings.has_weights:
        settings = settings._replace(age_weight=1, size_weight=1, fair_share_weight=1)
    owner = settings.fair_share_by or "user"
    shares = None
    if settings.shares:
        # A group that is not listed has the smallest share that is.
        default_share = min(filter(None, settings.shares.values()), default=1.0)
        shares = np.array([settings.shares.get(name, default_share) for name in list_groups(jobs, owner)[owner]])
    offsets = [
        jobs[column].replace_strict(priorities, default=0.0, return_dtype=pl.Float64).fill_null(0).to_numpy()
        for column, priorities in (("queue", settings.queue_priorities), ("qos", settings.qos_priorities))
        if priorities
    ]
    defaults = Priority()
    return Priority(
        age_weight=settings.age_weight or 0.0,
        size_weight=settings.size_weight or 0.0,
        fair_share_weight=settings.fair_share_weight or 0.0,
        max_age=settings.max_age or defaults.max_age,
        half_life=defaults.half_life if settings.half_life is None else settings.half_life or math.inf,
        share_groups=encode_groups(jobs, owner) if settings.fair_share_weight else None,
        shares=shares,
        offsets=np.sum(offsets, axis=0) if offsets else None,
    )


def _build_limits(limits: Sequence[RunningLimit], jobs: pl.DataFrame) -> tuple[Limit, ...]:
    """Return few Limits, because each costs time for every job: rules that share no job become one."""
    if not limits or jobs.is_empty():
        return ()
    combinations = list_groups(jobs, *LIMIT_COLUMNS)
    layers: list[tuple[Integers, list[dict[str, int]]]] = []  # each combination's group, and each group's maximum
    for rule in _match_rules(limits, combinations):
        layer = next((layer for layer in layers if not layer[0][rule.is_match].any()), None)
        if layer is None:
            layer = (np.zeros(combinations.height, np.int64), [{}])  # The group 0 is unlimited.
            layers.append(layer)
        groups, maxima = layer
        per = rule.limit.per
        new_groups = encode_groups(combinations.filter(rule.is_match), *per) if per else np.zeros(1, np.int64)
        groups[rule.is_match] = len(maxima) + new_groups
        maxima += [{rule.kind: getattr(rule.limit, rule.kind)}] * (new_groups.max() + 1)
    job_combinations = encode_groups(jobs, *LIMIT_COLUMNS)
    return tuple(
        Limit(
            groups=groups[job_combinations],
            max_cores=np.array([maximum.get("max_cores", math.inf) for maximum in maxima], np.float64),
            max_jobs=np.array([maximum.get("max_jobs", math.inf) for maximum in maxima], np.float64),
        )
        for groups, maxima in layers
    )


def _match_rules(limits: Sequence[RunningLimit], combinations: pl.DataFrame) -> list[_Rule]:
    """Return the rules that apply to some of `combinations`. Within a scope, more selectors take precedence."""
    rules = []
    for limit in limits:
        conditions = [pl.col(column).is_in(names) for column, names in limit.selectors.items()]
        conditions += [pl.col(column).is_not_null() for column in limit.per]
        matches = combinations.with_columns(is_match=pl.all_horizontal(True, *conditions).fill_null(False))
        kinds = (kind for kind in ("max_cores", "max_jobs") if getattr(limit, kind))
        rules += [_Rule(limit, kind, matches["is_match"].to_numpy()) for kind in kinds]
    # For each scope and combination, the most selectors of a matching rule.
    selector_counts: dict[object, Integers] = defaultdict(lambda: np.zeros(combinations.height, np.int64))
    for rule in rules:
        selector_counts[rule.scope] = np.maximum(selector_counts[rule.scope], rule.is_match * len(rule.limit.selectors))
    rules = [
        rule._replace(is_match=rule.is_match & (selector_counts[rule.scope] == len(rule.limit.selectors)))
        for rule in rules
    ]
    return [rule for rule in rules if rule.is_match.any()]
