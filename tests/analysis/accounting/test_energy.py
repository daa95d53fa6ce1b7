"""The machine's energy, against a simulation by second and node and against cases that are computed by hand."""

import json
import logging

import pytest
from pytest import approx

from corehours import CorehoursWarning, UsageError
from support.chart_specs import get_layers, get_points
from support.energy_simulation import JOULES_PER_KWH, load_simulation, simulate_machine
from support.samples import select_rows

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
DAY = {"since": "2024-01-01T00:00", "until": "2024-01-01T10:00"}
NODES = {"nodes": "cn[1-2]", "queues": ["cpu"], "cores": 10, "idle_watts": 100, "peak_watts": 300}
LOG = [
    "JobID|User|Partition|State|Start|End|NCPUS|NodeList|ConsumedEnergyRaw",
    "1|ada|cpu|COMPLETED|2024-01-01T00:00:00|2024-01-01T02:00:00|5|cn1|3600000",
    "2|bob|cpu|COMPLETED|2024-01-01T00:00:00|2024-01-01T04:00:00|5|cn2|0",
]


def index_totals(result, *keys):
    rows = result.select(*keys, "energy_kwh", "emissions_kg").rows()
    return {tuple(row[:-2]): approx(list(row[-2:]), rel=1e-7) for row in rows}


@pytest.mark.parametrize("seed", SEEDS)
def test_parts_agree_with_the_simulation_and_add_up_to_the_machine(seed, tmp_path):
    simulation = simulate_machine(seed)
    trace = load_simulation(simulation, tmp_path)

    assert select_rows(trace.jobs(), "energy_kwh energy_basis") == [
        (approx(job.joules / JOULES_PER_KWH), "measured" if job.is_measured else "estimated") for job in simulation.jobs
    ]
    assert trace.energy()["energy_kwh"].sum() == approx(simulation.machine_joules / JOULES_PER_KWH)
    bin_width = 7 + 4 * seed
    result = trace.energy(["cluster", "user"], every=bin_width)
    bin_index = ((result["start"] - result["start"].min()) / bin_width).round().alias("bin")
    assert index_totals(result, bin_index, "cluster", "user", "energy_basis") == simulation.sum_parts(
        lambda second, *key: (second // bin_width, *key)
    )
    by_user = simulation.sum_parts(lambda second, cluster, user, basis: (user,))
    del by_user[None,]
    assert index_totals(trace.usage("user"), "user") == by_user


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_selections_partition_the_machine(seed, tmp_path):
    simulation = simulate_machine(seed)
    trace = load_simulation(simulation, tmp_path)
    machine_energy = approx(simulation.machine_joules / JOULES_PER_KWH)

    def sum_energy(**filters):
        return trace.filter(**filters).energy()["energy_kwh"].sum()

    assert sum_energy(user="a") == machine_energy
    assert sum_energy(where="cluster = 'east'") + sum_energy(where="cluster = 'west'") == machine_energy
    assert sum_energy(node="n[00-06]") + sum_energy(node="n[07-99]") == machine_energy
    assert sum_energy(until="2024-01-01T00:00:47") + sum_energy(since="2024-01-01T00:00:47") == machine_energy


@pytest.fixture
def load_site(load_lines, write_file):
    def load_site(lines=LOG, **cluster):
        site = {"clusters": {"orion": {"pue": 1.5, "carbon_intensity": 200, "node_groups": [NODES]} | cluster}}
        return load_lines(*lines, site=write_file(json.dumps(site), name="site.yaml")).filter(**DAY)

    return load_site


def list_parts(result):
    return result.select("activity", "energy_basis", "core_hours", result["energy_kwh"].round(9)).rows()


def test_measurement_includes_the_idle_cores_of_its_nodes_and_outages_consume_nothing(load_site):
    trace = load_site(outages=[{"nodes": "cn1", "since": "2024-01-01T07:00"}])
    result = trace.energy()
    # cn1 is idle for 5 h. cn2 is half idle for 4 h, and idle for 6 h.
    assert list_parts(result) == [
        ("allocated", "measured", 10, 1),
        ("allocated", "estimated", 20, 0.6),
        ("idle", "estimated", 130, 1.3),
    ]
    assert select_rows(result, "emissions_kg share")[0] == (approx(0.3), approx(1 / 2.9))
    assert list_parts(trace.filter(user="bob").energy())[:2] == [
        ("allocated", "estimated", 20, 0.6),
        ("other", "measured", 10, 1),
    ]


def test_queue_selects_its_nodes_for_the_time_of_their_membership(load_site):
    move_time = "2024-01-01T03:00"
    groups = [
        NODES | {"nodes": "cn1", "queues": ["debug"]},
        NODES | {"nodes": "cn2", "until": move_time},
        NODES | {"nodes": "cn2", "since": move_time, "queues": ["debug"]},
    ]
    log = [line.replace("ada|cpu", "ada|debug") for line in LOG]
    assert list_parts(load_site(log, node_groups=groups).filter(queue="debug").energy()) == [
        ("allocated", "measured", 10, 1),
        ("other", "estimated", 5, 0.15),
        ("idle", "estimated", 145, 1.45),
    ]


def test_hours_without_power_settings_have_rows_without_a_basis(load_site):
    trace = load_site(node_groups=[NODES | {"nodes": "cn1"}, {"nodes": "cn2", "cores": 10}])
    with pytest.warns(CorehoursWarning, match="no energy figure for (1 job with 20|80 idle) core hours; set `idle_w"):
        assert list_parts(trace.energy()) == [
            ("allocated", "measured", 10, 1),
            ("allocated", None, 20, None),
            ("idle", "estimated", 80, 0.8),
            ("idle", None, 80, None),
        ]


def test_without_a_site_file_only_measurements_are_known(load_lines, caplog):
    caplog.set_level(logging.INFO, "corehours")
    result = load_lines(*LOG[:2]).energy()
    assert select_rows(result, "activity energy_basis energy_kwh emissions_kg") == [("allocated", "measured", 1, None)]
    assert "the idle energy is unknown; set `idle_watts`" in caplog.text
    assert "the emissions are unknown; set `pue` and `carbon_intensity`" in caplog.text


def test_energy_outside_the_intensity_series_is_reported(load_site, write_file):
    write_file("since,carbon_intensity", "2024-01-01T04:00,1000", name="carbon.csv")
    with pytest.warns(CorehoursWarning, match="the emissions exclude 2 kWh"):
        assert load_site(carbon_intensity="carbon.csv").energy()["emissions_kg"].to_list() == [None, None, approx(1.8)]


def test_idle_energy_is_unknown_during_a_job_whose_nodes_are_unknown(load_site):
    groups = [NODES | {"nodes": "cn1"}, NODES | {"nodes": "cn2", "idle_watts": 200}]
    trace = load_site([LOG[0], LOG[2].replace("cn2", "")], node_groups=groups)
    with pytest.warns(CorehoursWarning, match="does not record (their nodes|which nodes were idle)"):
        assert list_parts(trace.energy()) == [
            ("allocated", None, 20, None),
            ("idle", "estimated", 120, 1.8),
            ("idle", None, 60, None),
        ]


def test_window_after_the_last_job_has_no_rows(load_site, load_lines, tmp_path):
    load_site()
    assert load_lines(*LOG, site=tmp_path / "site.yaml", since="2024-02-01").energy(every="day").is_empty()


def test_source_without_times_is_refused(load_lines):
    with pytest.raises(UsageError, match="does not record when its jobs ran"):
        load_lines("JobID|Elapsed|NCPUS", "1|01:00:00|4").energy()


def test_chart_distinguishes_measured_estimated_and_idle_energy(load_site):
    trace = load_site()
    assert get_points(get_layers(trace.plot.energy("user"))[0], "y", "color", "x") == [
        ("ada", "measured", 1),
        ("bob", "estimated", 0.6),
        ("idle", "idle", 1.6),
    ]
    points = get_points(get_layers(trace.plot.energy(every="5h", column="emissions_kg"))[0], "color", "y")
    assert points == [("measured", 0.3), ("estimated", 0.18), ("idle", 0.18), ("idle", 0.3)]


def test_command_prints_the_rows(load_site, run_cli, write_file, tmp_path):
    load_site()
    arguments = ["--site", tmp_path / "site.yaml", "--timezone", "UTC", "--every", "day", "--output", "json"]
    rows = run_cli("energy", write_file(*LOG), *arguments).rows
    assert [(row["period_name"], row["energy_kwh"]) for row in rows] == [("2024-01-01", kwh) for kwh in (1, 0.6, 0.4)]
