"""The results of `simulate` on logs that are small enough to schedule by hand."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import corehours
from corehours import CorehoursWarning, UsageError
from support.chart_specs import get_layers, get_points
from support.site_files import write_site

ORIGIN = datetime(2026, 3, 1, tzinfo=UTC)
HOUR = 3600
SITE = """
    clusters:
      orion:
        node_groups: [{nodes: "cn[1-2]", queues: [cpu], cores: 4, idle_watts: 100, peak_watts: 300}]
        prices: [{core_hour: 1, until: 2026-03-01T02:00Z}, {core_hour: 2, since: 2026-03-01T02:00Z}]
"""


def build_job(submit, start, hours, cores, limit=None, **columns):
    times = {"submit_time": submit, "start_time": start, "end_time": start + hours}
    return {
        **{name: ORIGIN + timedelta(hours=time) for name, time in times.items()},
        "cores": cores,
        "requested_walltime": (limit or hours) * HOUR,
        "user": "ada",
        "state": "completed",
        "cluster": "orion",
        "queue": "cpu",
        **columns,
    }


def load_jobs(*jobs, **options):
    rows = pl.DataFrame(jobs).with_columns(job_id=(pl.row_index() + 1).cast(pl.String))
    return corehours.load(rows, timezone="UTC", **options)


@pytest.fixture
def trace():
    """On 8 cores, job 2 starts at hour 2, and job 3 at hour 3 because its limit is too long for backfilling."""
    return load_jobs(build_job(0, 0, 2, 4), build_job(0, 3, 1, 8, user="bob"), build_job(1, 4, 1, 4, limit=5))


def test_summary_has_record_baseline_and_scenario(trace):
    result = trace.simulate(capacity=8, capacity_scale=2)
    assert result["scenario"].to_list() == ["recorded", "baseline", "capacity_scale=2"]
    assert result["mean_wait"].to_list() == [2 * HOUR, 4 * HOUR / 3, 0]
    assert result["mean_bounded_slowdown"].to_list() == pytest.approx([3, 7 / 3, 1])
    assert result["utilization"].to_list() == [20 / 40, 20 / 32, 20 / 32]
    assert result["wait_error"].to_list() == [None, pytest.approx(1 / 3), None]
    assert result["mean_wait_change"].to_list() == [None, None, -1]
    assert result["capacity"].to_list() == [8, 8, 16]
    assert result["cost"].count() == result["energy_kwh"].count() == 0


def test_errors_of_periods_do_not_cancel():
    late = 20 * 24
    jobs = [build_job(0, 1, 1, 8), build_job(late, late, 1, 8), build_job(late, late, 1, 8)]
    result = load_jobs(*jobs).simulate(capacity=8)
    assert result["mean_wait"].to_list() == [HOUR / 3, HOUR / 3]
    assert result["wait_error"][1] == 2


def test_per_job_shows_the_one_scenario(trace):
    waits = trace.simulate(capacity=8, accurate_limits=True, per_job=True).select("job_id", "wait", "recorded_wait")
    assert waits.rows() == [("1", 0, 0), ("2", 2 * HOUR, 3 * HOUR), ("3", 0, 3 * HOUR)]
    with pytest.raises(UsageError, match="one scenario"):
        trace.simulate(capacity=8, load_scale=[1, 2], per_job=True)


@pytest.mark.slow
def test_unselected_jobs_still_compete(trace):
    assert trace.filter(user="bob").simulate(capacity=8).select("jobs", "mean_wait").row(1) == (1, 2 * HOUR)
    later_jobs = trace.filter(since="2026-03-01T00:30")
    assert later_jobs.simulate(capacity=8).select("jobs", "mean_wait").row(1) == (1, 2 * HOUR)
    assert later_jobs.simulate_schedule(capacity=8).jobs()["job_id"].to_list() == ["3"]


@pytest.mark.slow
def test_groups_keep_their_recorded_value(trace):
    result = trace.simulate("size_class", capacity=8).filter(scenario="baseline")
    assert result.select("size_class", "mean_wait").rows() == [("3-4 cores", HOUR), ("5-8 cores", 2 * HOUR)]
    assert trace.simulate("cost", capacity=8)["by_cost"].to_list() == [None, None]
    assert trace.simulate("start", capacity=8)["start"].to_list() == [0, 0, 3 * HOUR, 3 * HOUR, 4 * HOUR, 4 * HOUR]


@pytest.mark.slow
def test_jobs_that_do_not_fit_are_counted(trace):
    with pytest.warns(CorehoursWarning, match="1 job left out of 'capacity_scale=0.5'"):
        assert trace.simulate(capacity=8, capacity_scale=0.5)["jobs"].to_list() == [3, 3, 2]
    with pytest.raises(UsageError, match="no selected job fits"):
        trace.simulate(capacity=2)


@pytest.mark.parametrize("factor", [0.5, 1.25, 3])
@pytest.mark.slow
def test_load_scale_scales_jobs_and_hours(factor):
    jobs = [build_job(index, index, 1, 1 + index % 8) for index in range(80)]
    result = load_jobs(*jobs).simulate(capacity=8, load_scale=factor)
    assert result["jobs"][2] == 80 * factor
    assert result["core_hours"][2] == pytest.approx(360 * factor, rel=0.02)


@pytest.mark.parametrize(("target", "expected_capacity"), [("mean_wait<=0", 12), ("p90_wait<1d", 8)])
@pytest.mark.slow
def test_target_finds_least_capacity_that_fits_all_jobs(trace, target, expected_capacity):
    assert trace.simulate(capacity=10, target=target)["capacity"][2] == expected_capacity


@pytest.mark.parametrize("target", ["p90_wait", "p90_wait>=4h", "p95_wait<=4h", "p90_wait<=soon", "mean_wait<0"])
@pytest.mark.slow
def test_invalid_or_unreachable_target_is_refused(trace, target):
    with pytest.raises(UsageError, match=r"target|statistic"):
        trace.simulate(capacity=8, target=target)


@pytest.mark.slow
def test_added_nodes_change_cost_and_idle_energy(tmp_path):
    site = write_site(tmp_path, SITE)
    trace = load_jobs(build_job(0, 0, 2, 8), build_job(0, 2, 1, 4), site=site)
    result = trace.simulate(add_nodes={"cpu": 1})
    assert result["mean_wait"].to_list() == [HOUR, HOUR, 0]
    assert result["cost"].to_list() == [16 + 8, 16 + 8, 16 + 4]
    assert result["energy_kwh"].to_list() == pytest.approx([1.5] * 3)
    assert result["idle_energy_kwh"].to_list() == [None, pytest.approx(0.1), pytest.approx(0.1)]
    schedule = trace.simulate_schedule(add_nodes={"cpu": 1})
    assert schedule.utilization(summary=True).select("provided", "busy").row(0) == (24 * HOUR, 20 * HOUR)
    with pytest.raises(UsageError, match="did you mean cpu"):
        trace.simulate(add_nodes="cpus=1")


@pytest.mark.slow
def test_right_size_applies_the_advice_of_waste(tmp_path):
    jobs = [build_job(0, index // 2, 1, 4, name="serial", used_cpu_time=HOUR) for index in range(4)]
    trace = load_jobs(*jobs, site=write_site(tmp_path, SITE))
    assert trace.waste()["suggested_cores"].to_list() == [1]
    result = trace.simulate(right_size=True)
    assert result.select("mean_wait", "core_hours", "cost").rows()[1:] == [(HOUR / 2, 16, 16), (0, 4, 4)]
    assert result["energy_kwh"].to_list() == pytest.approx([0.6, 0.6, 0.3])


@pytest.mark.slow
def test_each_cluster_has_its_own_machine(tmp_path):
    site = write_site(tmp_path, SITE + "      vega:\n        node_groups: [{nodes: v1, cores: 4}]\n")
    jobs = [build_job(0, 0, 1, 4, cluster=cluster) for cluster in ("orion", "vega", "orion", "vega")]
    assert load_jobs(*jobs, site=site).simulate(per_job=True)["wait"].to_list() == [0, 0, 0, HOUR]


@pytest.mark.slow
def test_schedule_is_a_trace_and_a_source(trace, run_cli, tmp_path):
    source, schedule = tmp_path / "jobs.parquet", tmp_path / "schedule.parquet"
    trace.jobs().write_parquet(source)
    assert run_cli("simulate", source, "--capacity", 8, "--schedule", "-o", schedule).exit_status == 0
    assert corehours.load(schedule).jobs()["wait"].to_list() == [0, 2 * HOUR, 2 * HOUR]
    simulated = trace.simulate_schedule(capacity=8, load_scale=2)
    assert simulated.jobs()["job_id"].to_list() == ["1", "1-copy1", "2", "2-copy1", "3", "3-copy1"]
    assert simulated.validate(capacity=8).is_empty()
    simulated.report(tmp_path / "report.xlsx")
    assert simulated.utilization(summary=True)["utilization"].item() == 1


@pytest.mark.slow
def test_chart_shows_mean_waits_and_changes(trace):
    chart = trace.plot.simulate(capacity=8, capacity_scale=2)
    expected_bars = [("recorded", 2), ("baseline", pytest.approx(4 / 3)), ("capacity_scale=2", 0)]
    assert get_points(get_layers(chart)[0], "y", "x") == expected_bars
    assert get_points(get_layers(chart, 1)[0], "y", "x") == [("capacity_scale=2", -1)]


def write_dated_site(directory, *node_groups):
    return write_site(directory, f"clusters: {{orion: {{node_groups: [{', '.join(node_groups)}]}}}}")


@pytest.mark.slow
def test_nodes_that_are_never_in_service_are_not_counted_copied_or_awaited(tmp_path):
    retired = '{nodes: "old[1-4]", queues: [cpu, legacy], cores: 8, until: 2025-01-01}'
    future = '{nodes: "cn[3-4]", queues: [cpu], cores: 4, since: 2026-06-01}'
    site = write_dated_site(tmp_path, '{nodes: "cn[1-2]", queues: [cpu], cores: 4}', retired, future)
    jobs = [build_job(0, 0, 2, 8), build_job(0, 2, 1, 4)]
    trace = load_jobs(*jobs, site=site)
    assert trace.simulate(add_nodes="cpu=1").select("capacity", "mean_wait").rows()[1:] == [(8, HOUR), (12, 0)]
    with pytest.warns(CorehoursWarning, match="1 job left out"):
        assert trace.simulate(capacity_scale=0.5).select("capacity", "mean_wait").row(2) == (4, 0)
    with pytest.raises(UsageError, match="legacy"):
        trace.simulate(add_nodes="legacy=1")
    with pytest.raises(UsageError, match="no node of cluster 'orion' is in service"):
        load_jobs(*jobs, site=write_dated_site(tmp_path, retired)).simulate()


@pytest.mark.slow
def test_added_nodes_serve_the_entire_period_and_replaced_nodes_count_once(tmp_path):
    site = write_dated_site(
        tmp_path,
        "{nodes: a1, queues: [cpu], cores: 4, since: 2026-03-01T05:00Z}",
        "{nodes: b1, queues: [cpu], cores: 4, until: 2026-03-01T05:00Z}",
        "{nodes: c1, queues: [cpu], cores: 4}",
    )
    trace = load_jobs(build_job(0, 0, 2, 8), build_job(0, 2, 1, 4), build_job(6, 6, 1, 4), site=site)
    assert trace.simulate(add_nodes="cpu=1").select("capacity", "mean_wait").rows()[1:] == [(8, 2400), (12, 0)]


@pytest.mark.slow
def test_change_compares_the_jobs_that_fit_on_both_machines():
    # The first two jobs wait for an hour in total on both machines, and the last two fit only on the larger one.
    jobs = [build_job(0, 0, 1, 5), build_job(0, 1, 1, 5), build_job(0, 2, 9, 8), build_job(0, 11, 1, 8)]
    with pytest.warns(CorehoursWarning, match="2 jobs left out"):
        assert load_jobs(*jobs).simulate(capacity=8, capacity_scale=0.75)["mean_wait_change"][2] == 0


@pytest.mark.slow
def test_target_keeps_the_unselected_jobs_on_the_machine(trace):
    assert trace.filter(user="ada").simulate(capacity=10, target="mean_wait<=1d")["capacity"][2] == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [({"capacity": 1e30}, "at most"), ({"capacity": 8, "target": "mean_bounded_slowdown<=2h"}, "has no unit")],
)
def test_meaningless_option_is_refused(trace, options, message):
    with pytest.raises(UsageError, match=message):
        trace.simulate(**options)


def test_swf_without_dates_is_simulated_from_its_submit_offsets(load_lines):
    jobs = ("1 0 0 100 8 -1 -1 8 100 -1 1 1 1 1 1 1 -1 -1", "2 30 90 100 8 -1 -1 8 100 -1 1 1 1 1 1 1 -1 -1")
    result = load_lines("; MaxProcs: 8", *jobs).simulate(calibrate=False, per_job=True)
    assert result.select("wait", "recorded_wait").rows() == [(0, 0), (70, 90)]


@pytest.mark.slow
def test_utilization_and_idle_energy_cover_the_selected_period(tmp_path):
    trace = load_jobs(build_job(0, 0, 3, 4), build_job(2, 2, 9, 4), site=write_site(tmp_path, SITE))
    result = trace.filter(since="2026-03-01T01:00Z", until="2026-03-01T05:00Z").simulate(add_nodes="cpu=1")
    # In these 4 hours, the jobs hold a node for 2 and for 3 hours, so 3 of 8 node hours are idle, or 7 of 12.
    assert result["jobs"].to_list() == [1, 1, 1]
    assert result["utilization"].to_list() == pytest.approx([5 / 8, 5 / 8, 5 / 12])
    assert result["idle_energy_kwh"][1:].to_list() == pytest.approx([0.3, 0.7])
