"""Find slow and failing nodes by testing slices of nodes and bisecting the bad ones. Independent of schedulers.

A slice is as slow as its slowest node, so a node is at least as fast as its best slice.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from corehours.bench.planning import node_specs

type Slice = tuple[str, ...]
type Scores = Mapping[Hashable, float]  # higher is better, so a lower-is-better metric is negated


class SliceOutcome(NamedTuple):
    """The result of testing one slice. If there are no `scores`, `reason` says why."""

    scores: Scores
    reason: str | None = None
    has_run: bool = True


class NodeVerdict(NamedTuple):
    verdict: str
    reason: str | None = None
    score_key: Hashable = None  # of the worst score of a slow node, and otherwise of the first
    score: float | None = None
    median: float | None = None


def screen_nodes(
    hardware_types: Mapping[str, str],
    slice_size: int,
    threshold: float,
    run_round: Callable[[list[Slice]], list[SliceOutcome]],
) -> dict[str, NodeVerdict]:
    """Return a verdict for each node in `hardware_types`. `run_round` tests all the slices of one round."""
    nodes_by_type: dict[str, list[str]] = defaultdict(list)
    for node, hardware_type in hardware_types.items():
        nodes_by_type[hardware_type].append(node)
    bisections = [_Bisection(nodes, slice_size, threshold) for nodes in nodes_by_type.values()]
    while any(planned_slices := [bisection.plan_round() for bisection in bisections]):
        outcomes = iter(run_round([*slices for slices in planned_slices]))
        for bisection, slices in zip(bisections, planned_slices, strict=True):
            bisection.record_round(slices, list(islice(outcomes, len(slices))))
    return {**bisection.compute_verdicts() for bisection in bisections}


def _compute_quantiles(samples: Sequence[Scores], probability: float) -> dict[Hashable, float]:
    """Return the quantile of each score. Between two values, it is the higher."""
    quantiles = {}
    for key in dict.fromkeys(*scores for scores in samples):
        values = sorted(scores[key] for scores in samples if key in scores)
        quantiles[key] = values[min(int(len(values) * probability), len(values) - 1)]
    return quantiles


def _compute_relative_change(score: float, reference: float) -> float:
    if reference == 0:
        return -1.0 if score < 0 else 0.0
    return (score - reference) / abs(reference)


def _find_worst_change(scores: Scores, reference: Scores) -> tuple[Hashable, float]:
    """Return the key of the score that is furthest below `reference`, and its relative change."""
    changes = {key: _compute_relative_change(score, reference.get(key, score)) for key, score in scores.items()}
    return min(changes.items(), key=lambda item: item[1])


class _Bisection:
    """The search among the nodes of one hardware type."""

    def __init__(self, nodes: list[str], slice_size: int, threshold: float) -> None:
        self._nodes = nodes
        self._slice_size = slice_size
        self._threshold = threshold
        self._outcomes: dict[str, list[SliceOutcome]] = defaultdict(list)
        self._reference: Scores | None = None  # set by the first round
        self._good_nodes: list[str] = []
        self._suspect_groups: list[Slice] = []  # each contains at least one bad node
        self._isolated_nodes: set[str] = set()  # each was the only suspect in a bad retest

    def plan_round(self) -> list[Slice]:
        """Return the slices to test next: at first all nodes, then each half of a suspect group with good nodes."""
        if self._reference is None:
            return self._plan_first_round()
        if len(self._good_nodes) < self._slice_size - 1:
            return []
        halves = [*(group[: len(group) // 2], group[len(group) // 2 :]) for group in self._suspect_groups]
        good_nodes = cycle(self._good_nodes)
        return [(*half, *islice(good_nodes, self._slice_size - len(half))) for half in halves if half]

    def _plan_first_round(self) -> list[Slice]:
        nodes = self._nodes
        size = self._slice_size
        if len(nodes) < size:
            return []
        if size < len(nodes) < 2 * size:
            # There are too few nodes for two disjoint slices, so rotate until each node was omitted from one.
            offsets = range(0, len(nodes), len(nodes) - size)
            return [tuple(islice(cycle(nodes), offset, offset + size)) for offset in offsets]
        return node_specs.split_into_slices(nodes, size)

    def record_round(self, slices: list[Slice], outcomes: list[SliceOutcome]) -> None:
        if self._reference is None:
            # One bad node slows down a whole slice, so even the median slice may be bad.
            self._reference = _compute_quantiles([outcome.scores for outcome in outcomes], 0.75)
        previously_good = set(self._good_nodes)
        bad_groups = []
        for slice_nodes, outcome in zip(slices, outcomes, strict=True):
            tested_nodes = [node for node in slice_nodes if node not in previously_good]
            for node in tested_nodes:
                self._outcomes[node].append(outcome)
            if not outcome.has_run:
                continue
            if not outcome.scores or _find_worst_change(outcome.scores, self._reference)[1] < -self._threshold:
                bad_groups.append(tested_nodes)
            else:
                self._good_nodes += tested_nodes
        self._good_nodes = list(dict.fromkeys(self._good_nodes))
        self._update_suspects(bad_groups)

    def _update_suspects(self, bad_groups: list[list[str]]) -> None:
        is_retest = bool(self._suspect_groups)
        classified_nodes = set(self._good_nodes)
        self._suspect_groups = []
        for group in bad_groups:
            if is_retest and len(group) == 1:
                self._isolated_nodes.update(group)
            elif suspects := tuple(node for node in group if node not in classified_nodes):
                self._suspect_groups.append(suspects)
                classified_nodes.update(suspects)

    def compute_verdicts(self) -> dict[str, NodeVerdict]:
        best_scores = {
            node: _compute_quantiles([outcome.scores for outcome in self._outcomes[node]], 1) for node in self._nodes
        }
        medians = _compute_quantiles(list(best_scores.values()), 0.5)
        scored_node_count = sum(map(bool, best_scores.values()))
        return {
            node: self._classify_node(node, scores, medians, scored_node_count) for node, scores in best_scores.items()
        }

    def _classify_node(self, node: str, scores: Scores, medians: Scores, scored_node_count: int) -> NodeVerdict:
        outcomes = self._outcomes[node]
        if not outcomes:
            reason = f"a slice needs {self._slice_size} nodes of one type, and there are {len(self._nodes)}"
            return NodeVerdict("untested", reason)
        last_outcome = outcomes[-1]
        if not any(outcome.has_run for outcome in outcomes):
            return NodeVerdict("untested", last_outcome.reason)
        obstacle = "there were no good nodes to retest it with" if last_outcome.has_run else last_outcome.reason
        inconclusive_reason = f"its slice was bad, but {obstacle}"
        is_isolated = node in self._isolated_nodes
        if not scores or (is_isolated and not last_outcome.scores and node not in self._good_nodes):
            if last_outcome.has_run and (is_isolated or scored_node_count == 0):
                return NodeVerdict("failed", last_outcome.reason)
            return NodeVerdict("untested", inconclusive_reason)
        key, change = _find_worst_change(scores, medians)
        if change < -self._threshold:
            if is_isolated:
                return NodeVerdict("slow", None, key, scores[key], medians[key])
            return NodeVerdict("untested", inconclusive_reason, key, scores[key], medians[key])
        key = next(iter(scores))
        if scored_node_count <= self._slice_size:
            reason = "it ran, but there are no other nodes of its type to compare it with"
            return NodeVerdict("untested", reason, key, scores[key], medians[key])
        return NodeVerdict("ok", None, key, scores[key], medians[key])
