"""Test each node for an excess of events, in the entire log and in windows of it."""

import math

import polars as pl

from corehours.analysis.health.allocations import Allocations, sum_by_node
from corehours.model.intervals import END, LENGTH, START

ALPHA = 0.01  # The probability that chance alone makes any node suspect, for each symptom.
_MIN_ODDS_RATIO = 1.5  # A large log makes even a trivial excess significant.
_MAX_LEVELS = 6  # The shortest window is 2**-6 of the log,
_MIN_WINDOW = 6 * 3600  # and at least this many seconds.
_MAX_CELLS = 500_000  # of nodes times shortest windows, which bounds the memory
_PEER_COUNT = 7  # on each side of a node

_COUNTS = ("trials", "events", "expected")
_TRIALS, _EVENTS, _EXPECTED = map(pl.col, _COUNTS)


def scan_nodes(trials: pl.DataFrame, allocations: Allocations) -> pl.DataFrame:
    """Return a row for each node `index` with evidence: `p_value`, `is_suspect`, and the window's `start` and `end`.

    `explanation` tells why a significant excess is not suspect: `small`, `peers` or `shared_jobs`. The p-value is that
    of the excess that the last two leave.
    """
    node_count = allocations.nodes.height
    trials, windows = _assign_bins(trials.drop_nulls("expected"), node_count)
    cells = trials.group_by("allocation", "bin").agg(trials=pl.len(), events=pl.sum("event"), expected=_EXPECTED.sum())
    tests = _sum_windows(sum_by_node(cells, allocations.ranges, "bin"), windows)
    tests = tests.join(windows.drop("bin").unique("window"), "window")
    tests = tests.with_columns(pl.col("test_count") * node_count * allocations.epoch_count)
    strength = _compute_strength()
    tests = _add_p_values(
        tests.filter(strength == strength.max().over("index")).sort("window").unique("index", keep="first")
    )
    if (candidates := tests.filter("is_suspect")).is_empty():
        return tests
    candidates = candidates.join(_compute_peer_ratios(candidates, cells, windows, allocations), "index")
    unexplained = _retest(candidates, "peers")
    candidates = _retest(
        _remove_shared_jobs(unexplained.filter("is_suspect"), cells, windows, allocations), "shared_jobs"
    )
    results = [part.select(tests.columns) for part in (candidates, unexplained, tests)]
    return pl.concat(results).unique("index", keep="first")


def _assign_bins(trials: pl.DataFrame, node_count: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add the time `bin` to `trials`, and return a row for each `window` and each of its bins.

    Each level halves the windows' length, and they overlap by half. `test_count` is the Bonferroni factor: the entire
    log has half of the error probability, and the levels share the rest equally.
    """
    first_time, last_time = trials.select(first=pl.min("time"), last=pl.max("time")).fill_null(0).row(0)
    max_bins = min((last_time - first_time) / _MIN_WINDOW, _MAX_CELLS / max(node_count, 1))
    level_count = min(int(math.log2(max(max_bins, 1))), _MAX_LEVELS)
    bin_count = 1 << level_count
    bounds = [(0, bin_count, 2 if level_count else 1)]
    for length in (1 << level for level in range(level_count)):
        first_bins = range(0, bin_count - length + 1, max(length // 2, 1))
        bounds += [(first_bin, first_bin + length, 2 * level_count * len(first_bins)) for first_bin in first_bins]
    width = (last_time - first_time) / bin_count or 1.0
    windows = pl.DataFrame(bounds, ["start", "end", "test_count"], orient="row").with_row_index("window")
    # A fault can extend beyond the window that fits it best, so the reported bounds have a margin.
    start, end = START - LENGTH / 2, END + LENGTH / 2
    windows = windows.with_columns(
        bin=pl.int_ranges(START, END),
        start=pl.when(start > 0).then(first_time + start * width).otherwise(-math.inf),
        end=pl.when(end < bin_count).then(first_time + end * width).otherwise(math.inf),
    )
    time_bin = ((pl.col("time") - first_time) // width).cast(pl.Int64).clip(0, bin_count - 1).fill_null(0)
    return trials.with_columns(bin=time_bin), windows.explode("bin")


def _sum_windows(cells: pl.DataFrame, windows: pl.DataFrame) -> pl.DataFrame:
    window_cells = cells.lazy().join(windows.lazy().select("bin", "window"), "bin")
    return window_cells.group_by("index", "window").agg(pl.col(_COUNTS).sum().cast(pl.Float64)).collect()


def _compute_strength() -> pl.Expr:
    """Return the negative logarithm of the Chernoff bound on the p-value, which ranks tests and is cheaper."""
    others = _TRIALS - _EVENTS
    ratio = _EVENTS * (_EVENTS / _EXPECTED).log() + (others * (others / (_TRIALS - _EXPECTED)).log()).fill_nan(0)
    return pl.when(_EVENTS > _EXPECTED).then(ratio).otherwise(0.0) - pl.col("test_count").log()


def _add_p_values(tests: pl.DataFrame) -> pl.DataFrame:
    tails = pl.Series([compute_binomial_tail(*row) for row in tests.select(_COUNTS).rows()], dtype=pl.Float64)
    is_large = _EVENTS * (_TRIALS - _EXPECTED) >= _MIN_ODDS_RATIO * _EXPECTED * (_TRIALS - _EVENTS)
    tests = tests.with_columns(p_value=(pl.col("test_count") * tails).clip(upper_bound=1))
    is_significant = pl.col("p_value") < ALPHA
    return tests.with_columns(
        is_suspect=is_significant & is_large, explanation=pl.when(is_significant, ~is_large).then(pl.lit("small"))
    )


def compute_binomial_tail(trials: float, events: float, expected: float) -> float:
    """Return the probability of at least `events` in `trials` with the mean `expected`, or 1 if that is no excess.

    If the trials' probabilities differ, this is an upper bound (Hoeffding's theorem).
    """
    if events < expected + 1:
        return 1.0
    rate = expected / trials
    log_choices = math.lgamma(trials + 1) - math.lgamma(events + 1) - math.lgamma(trials - events + 1)
    log_first_term = log_choices + events * math.log(rate) + (trials - events) * math.log1p(-rate)
    total, term = 0.0, 1.0
    while term > 1e-9 * total:
        total += term
        term *= (trials - events) / (events + 1) * rate / (1 - rate)
        events += 1
    return total * math.exp(log_first_term)


def _retest(candidates: pl.DataFrame, explanation: str) -> pl.DataFrame:
    """Test `candidates` against their peers' rate. Those that are no longer suspect get the `explanation`."""
    tests = _add_p_values(candidates.with_columns(_EXPECTED * pl.col("peer_ratio")))
    return tests.with_columns(explanation=pl.when(~pl.col("is_suspect")).then(pl.lit(explanation)))


def _compute_peer_ratios(
    candidates: pl.DataFrame, cells: pl.DataFrame, windows: pl.DataFrame, allocations: Allocations
) -> pl.DataFrame:
    """Return the `peer_ratio` of each candidate: the median excess of the nodes before or after it, at least 1.

    Nodes of one type have consecutive names, so a slower type in a mixed queue explains the excess of all its nodes.
    A job counts only for the node of each range that is nearest to the candidate, so it is not one of the candidate's.
    """
    cluster = pl.col("index").map_batches(allocations.nodes["cluster"].gather, pl.String)
    windows = windows.join(candidates, "window", "semi")
    candidates = candidates.select("index", "window", cluster=cluster.hash()).sort("index")
    for strategy, index in (("backward", END - 1), ("forward", START)):
        is_reversed = strategy == "forward"
        peers = _sum_windows(cells.join(allocations.ranges.select("allocation", index=index), "allocation"), windows)
        median = (_EVENTS / _EXPECTED).rolling_median(_PEER_COUNT).over("window", "cluster")
        peers = peers.with_columns(cluster=cluster.hash()).sort("index", descending=is_reversed)
        candidates = candidates.join_asof(
            peers.select("index", "window", "cluster", median.alias(strategy)).sort("index"),
            on="index",
            by=["window", "cluster"],
            strategy="forward" if is_reversed else "backward",
            allow_exact_matches=False,
            check_sortedness=False,
        )
    return candidates.select("index", peer_ratio=pl.max_horizontal("backward", "forward", 1.0))


def _remove_shared_jobs(
    candidates: pl.DataFrame, cells: pl.DataFrame, windows: pl.DataFrame, allocations: Allocations
) -> pl.DataFrame:
    """Recount each candidate without the jobs that it shared with a stronger one, the likelier cause."""
    strengths = candidates.select("index", strength=_compute_strength().round(3))
    members = allocations.list_members(candidates["index"]).join(strengths, "index")
    members = members.filter(pl.col("strength") == pl.max("strength").over("allocation"))
    counts = _sum_windows(cells.join(members, "allocation"), windows.join(candidates, "window", "semi"))
    return candidates.drop(_COUNTS).join(counts, ["index", "window"], "left").with_columns(pl.col(_COUNTS).fill_null(0))
