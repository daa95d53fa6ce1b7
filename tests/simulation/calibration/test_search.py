"""Calibration must recover the parameters that a generated log was made with, and invent none."""

import runpy
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

import corehours

pytestmark = pytest.mark.slow

PLANTED_LOG = Path(__file__).parents[3] / "benchmarks" / "planted_log.py"
FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)


def generate_jobs(capacity_scale=1, **parameters):
    return runpy.run_path(PLANTED_LOG)["PlantedLog"](days=56, **parameters).generate_jobs(capacity_scale)


def calibrate(jobs):
    return corehours.load(jobs).simulate(capacity=256, parameters=True)


def get_error(jobs, **options):
    return corehours.load(jobs).simulate(capacity=256, **options)["wait_error"][1]


def test_log_of_plain_easy_gets_no_parameter():
    assert calibrate(generate_jobs()).select("parameter", "value").rows() == [("usable_share", 1)]


@pytest.mark.parametrize(
    ("planted", "expected"),
    [
        ({"max_user_cores": 64}, ("max_cores", "*", 64)),
        ({"max_first_user_jobs": 4}, ("max_jobs", "user00", 4)),
        ({"usable_share": 0.9}, ("usable_share", None, 0.9)),
    ],
)
def test_planted_parameter_is_recovered(planted, expected):
    jobs = generate_jobs(**planted)
    assert expected in calibrate(jobs).select("parameter", "user", "value").rows()
    assert get_error(jobs) < 0.03 < 0.3 < get_error(jobs, calibrate=False)


def test_planted_outages_are_recovered():
    outages = calibrate(generate_jobs(outage_days=((10, 11.5), (40, 41)))).drop_nulls("start_time")
    assert outages["parameter"].to_list() == ["planned_outage"] * 2
    assert outages["end_time"].to_list() == [FIRST_DAY + timedelta(days) for days in (11.5, 41)]
    for start_time, days in zip(outages["start_time"], (10, 40), strict=True):
        assert abs(start_time - FIRST_DAY - timedelta(days)) < timedelta(hours=6)


def test_scenario_predicts_the_true_change():
    before, after = (corehours.load(generate_jobs(scale, max_user_cores=64)) for scale in (1, 1.25))
    true_change = after.jobs()["wait"].mean() / before.jobs()["wait"].mean() - 1
    row = before.simulate(capacity=256, capacity_scale=1.25).row(2, named=True)
    assert row["mean_wait_change"] == pytest.approx(true_change, abs=0.02)
    assert row["change_low"] < true_change < row["change_high"]


def test_delaying_one_recorded_start_changes_no_simulated_start():
    jobs = generate_jobs(max_first_user_jobs=4)
    delay = pl.when(pl.col("job_id") == "2000").then(timedelta(hours=5)).otherwise(timedelta(0))
    edited_jobs = jobs.with_columns(pl.col("start_time", "end_time") + delay)
    expected, actual = (corehours.load(log).simulate(capacity=256, per_job=True) for log in (jobs, edited_jobs))
    assert actual["start_time"].equals(expected["start_time"])


def test_waits_below_those_of_plain_easy_get_no_parameter():
    assert calibrate(generate_jobs(1.2)).select("parameter", "value").rows() == [("usable_share", 1)]


def test_calibration_is_deterministic_and_printed(run_cli, tmp_path):
    path = tmp_path / "jobs.parquet"
    generate_jobs(max_first_user_jobs=4, outage_days=((10, 11),)).write_parquet(path)
    first, second = (run_cli("simulate", path, "--capacity", 256, "--load-scale", 1.1) for _ in range(2))
    assert first == second
    assert "user 'user00' runs at most 4 jobs" in first.stderr
    assert "calibration: 1 outage of" in first.stderr
    assert "without calibration" in first.stderr


def test_target_that_limits_prevent_also_raises_the_limits():
    trace = corehours.load(generate_jobs(max_first_user_jobs=4))
    with pytest.warns(corehours.CorehoursWarning, match="capacity alone cannot meet the target"):
        row = trace.simulate(capacity=256, target="mean_wait<=10m").row(2, named=True)
    assert row["scenario"].startswith("target limit_scale=")
    assert row["mean_wait"] <= 600


def test_conservative_backfilling_is_calibrated_too():
    jobs = generate_jobs(max_first_user_jobs=4)
    assert get_error(jobs, policy="conservative") < get_error(jobs, policy="conservative", calibrate=False) / 2
