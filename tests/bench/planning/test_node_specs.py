"""Parsing the arguments of `-w`."""

import pytest

import corehours
from corehours.bench.planning import node_specs

IDLE_NODES = corehours.nodes.expand("cn[1-10]")


@pytest.mark.parametrize(
    ("node_spec", "expected"),
    [
        ("3", [(3, None)]),
        ("2,4", [(2, None), (4, None)]),
        ("cn[10,13-17]", [(6, "cn[10,13-17]")]),
        ("all4", [(4, "cn[1-4]"), (4, "cn[5-8]"), (4, "cn[7-10]")]),
        ("2,4,cn[200-205]", [(2, "cn[200-201]"), (4, "cn[200-203]")]),
        ("6 cn184 cn[380,431-433]", [(6, None), (1, "cn184"), (4, "cn[380,431-433]")]),
        ([2, "2 3"], [(2, None), (3, None)]),
    ],
)
def test_node_spec_parses_to_placements(node_spec, expected):
    assert node_specs.parse_node_spec(node_spec, lambda: IDLE_NODES) == expected


@pytest.mark.parametrize(
    ("node_spec", "message"),
    [
        ("all11", "requires 11 idle nodes, but there are 10"),
        ("7,cn[1-6]", "7 nodes out of a list of 6"),
        ("0", "must be from 1"),
        ("2-4", "cannot parse `nodes=2-4`"),
    ],
)
def test_invalid_node_spec_is_rejected(node_spec, message):
    with pytest.raises(corehours.UsageError, match=message):
        node_specs.parse_node_spec(node_spec, lambda: IDLE_NODES)
