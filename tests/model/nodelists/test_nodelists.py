"""The Polars parser of node lists, compared with ClusterShell."""

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from corehours import nodes
from corehours.model.nodelists import folding, node_ranges

ONE_AXIS_TERMS = st.sampled_from(
    [
        *(f"cn{number:02d}" for number in range(15)),
        *(f"n{number}" for number in range(5, 14)),
        *(f"node{number:03d}-ib" for number in range(95, 105)),
    ]
) | st.sampled_from(["login", "gpu[1-3]", "cn[08-12]"])
TWO_AXIS_TERMS = st.sampled_from([f"r{rack}n{node:02d}" for rack in range(1, 4) for node in range(1, 5)])
ALL_TERMS = TWO_AXIS_TERMS | ONE_AXIS_TERMS

# A call costs the same for one list as for many, so draw few long columns.
few_examples = settings(max_examples=10)


def generate_columns(terms):
    return st.lists(st.lists(terms, min_size=1, max_size=12).map(",".join), min_size=20, max_size=20)


@few_examples
@given(generate_columns(ONE_AXIS_TERMS))
@example(["login"])
def test_folding_equals_clustershell(node_lists):
    assert folding.fold_node_lists(pl.Series([*node_lists, None])).to_list() == [*map(nodes.fold, node_lists), None]


@few_examples
@given(generate_columns(ALL_TERMS))
def test_folding_two_axes_preserves_the_nodes(node_lists):
    folded_lists = folding.fold_node_lists(pl.Series(node_lists))
    assert list(map(nodes.expand, folded_lists)) == list(map(nodes.expand, node_lists))


@few_examples
@given(generate_columns(ALL_TERMS), st.lists(ALL_TERMS, min_size=1))
@example(["login"], ["cn01"])
def test_selected_fraction_equals_set_intersection(node_lists, selected_terms):
    selected_nodes = set(nodes.expand(",".join(selected_terms)))
    expected = [len(selected_nodes.intersection(nodes.expand(text))) / nodes.count(text) for text in node_lists]
    fractions = node_ranges.compute_selected_fraction(folding.fold_node_lists(pl.Series(node_lists)), selected_nodes)
    assert fractions.to_list() == pytest.approx(expected)


@few_examples
@given(generate_columns(ALL_TERMS))
@example(["login"])
def test_expansion_equals_clustershell(node_lists):
    expected = [sorted(nodes.expand(text)) for text in node_lists]
    for column in (node_lists, list(map(nodes.fold, node_lists))):
        assert node_ranges.expand_node_lists(pl.Series(column)).list.sort().to_list() == expected


@pytest.mark.parametrize(
    ("node_list", "expected"),
    [
        ("nid0[2304-2306]", "nid[02304-02306]"),
        ("nid000[18-21,99],nid00100", "nid[00018-00021,00099-00100]"),
        ("n1[8-11]", "n[18-19,110-111]"),
        ("r1[0-1]n0[8-9]", "r[10-11]n[08-09]"),
    ],
)
def test_digits_before_a_bracket_prefix_each_number(node_list, expected):
    assert folding.fold_node_lists(pl.Series([node_list])).item() == expected
    assert node_ranges.expand_node_lists(pl.Series([node_list])).item().to_list() == nodes.expand(expected)
