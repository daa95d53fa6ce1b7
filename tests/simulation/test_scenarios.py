import pytest

from corehours import InputError, UsageError
from corehours.simulation.scenarios import Scenario, build_scenarios


def test_options_combine_and_sweep():
    scenarios = build_scenarios(capacity_scale=("1.1, 1.2", "1.1"), add_nodes="cpu=8,-2,gpu=+1", right_size=True)
    assert [scenario.name for scenario in scenarios] == [
        "capacity_scale=1.1 cpu+8 gpu+1 right_size",
        "capacity_scale=1.1 cpu-2 gpu+1 right_size",
        "capacity_scale=1.2 cpu+8 gpu+1 right_size",
        "capacity_scale=1.2 cpu-2 gpu+1 right_size",
    ]
    assert dict(scenarios[1].add_nodes) == {"cpu": -2, "gpu": 1}
    assert build_scenarios(add_nodes={"cpu": [8, -2]}) == build_scenarios(add_nodes="cpu=8,cpu=-2")
    assert build_scenarios() == []


@pytest.mark.parametrize(
    "options",
    [
        *({"capacity_scale": value} for value in (0, -1, "nan", "20%", "", 1000, range(1, 300))),
        *({"add_nodes": value} for value in ("4", "cpu", "cpu=", "cpu=1.5", "cpu=1000000", {"cpu": "x"})),
        {"capacity_scale": range(1, 20), "load_scale": range(1, 20)},
    ],
)
def test_invalid_option_is_refused(options):
    with pytest.raises(UsageError, match=r"takes|exceed the limit"):
        build_scenarios(**options)


def test_file_names_and_sweeps_scenarios(write_file):
    path = write_file("- {name: growth, load_scale: 1.3, policy: [fcfs, Easy]}", "- add_nodes: {gpu: 2}")
    assert build_scenarios(scenario_file=path) == [
        Scenario(name="growth policy=fcfs", load_scale=1.3, policy="fcfs"),
        Scenario(name="growth policy=easy", load_scale=1.3, policy="easy"),
        Scenario(name="gpu+2", add_nodes={"gpu": 2}),
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["- name: a", "  capacity_scal: 2"], "line 2: .* did you mean capacity_scale"),
        (["name: a", "load_scale: much"], "line 2: load_scale takes factors"),
        (["add_nodes:", "  gpu: {a: 1}"], "line 2: add_nodes takes"),
        (["- {name: baseline, right_size: yes}"], "line 1: another row is already named"),
        (["scenarios:", "- name: a"], "line 2: a scenario needs a change"),
        (["add_nodes: {}"], "line 1: a scenario needs a change"),
        ([""], "a scenario needs a change"),
    ],
)
def test_invalid_file_is_reported_with_its_line(write_file, lines, message):
    with pytest.raises(InputError, match=message):
        build_scenarios(scenario_file=write_file(*lines))
