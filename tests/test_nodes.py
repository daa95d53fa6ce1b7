"""The size limit and the set operators of node lists. corpus/nodes covers their syntax."""

import pytest

from corehours import UsageError, nodes


@pytest.mark.parametrize(
    "node_list",
    ["cn[1-1000001]", "r[1-2000]n[1-2000]", "a[1-600000],b[1-600000]", pytest.param(f"n[1-{'9' * 5000}]", id="huge")],
)
def test_over_a_million_nodes_are_rejected(node_list):
    with pytest.raises(UsageError, match=r"limit|(bad|invalid) node list"):
        nodes.count(node_list)


def test_a_million_nodes_are_counted():
    assert nodes.count("cn[1-1000000]") == 1_000_000


def test_operator_applies_to_all_preceding_terms_of_a_long_list():
    names = ",".join(f"n{number}" for number in range(2500))
    assert nodes.fold(f"{names}!n[1-2498],n7,{names.replace('n', 'm')}") == "m[0-2499],n[0,7,2499]"
