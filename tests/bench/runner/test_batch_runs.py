"""The run engine against a fake batch scheduler that kills, purges, requeues, holds and rejects jobs."""

import pytest

import corehours
from corehours import bench
from support.clocks import FakeClock, install_fake_clock
from support.definitions import NUMBER_METRIC, write_definition, write_platform
from support.fake_scheduler import install_fake_scheduler
from support.samples import select_rows

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def fake_scheduler(tmp_path, monkeypatch):
    install_fake_clock(monkeypatch)
    return install_fake_scheduler(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("scheduler", "states"), [("pbs", ["out_of_memory", "cancelled"]), ("lsf", ["out_of_memory", "preempted"])]
)
def test_case_gets_state_of_killed_job(tmp_path, scheduler, states):
    definition = write_definition(tmp_path, "echo $outcome >$OUTCOME_FILE; kill -9 0", parameters={"outcome": states})
    assert bench.run(definition, scheduler=scheduler)["state"].to_list() == states


@pytest.mark.parametrize("scheduler", ["pbs", "lsf"])
def test_purged_job_ends_after_accounting_delay(tmp_path, scheduler):
    script = "echo purged >$OUTCOME_FILE; echo n=5; $command"
    definition = write_definition(
        tmp_path, script, parameters={"command": ["true", "kill -9 0"]}, metrics=NUMBER_METRIC
    )
    results = bench.run(definition, scheduler=scheduler, platform=write_platform(tmp_path, accounting_delay="1s"))
    assert select_rows(results, "n state") == [(5, "completed"), (None, "failed")]
    assert "no record of the job" in results["reason"][1]
    assert results["core_hours"].to_list() == [None, None]


def test_waits_through_requeue_and_accounting_lag(fake_scheduler, tmp_path):
    fake_scheduler.configure(accounting_lag=2)
    script = "[ -e attempted ] || { touch attempted; echo requeued >$OUTCOME_FILE; kill -9 0; }; echo n=5"
    results = bench.run(write_definition(tmp_path, script, metrics=NUMBER_METRIC), scheduler="pbs")
    assert select_rows(results, "n state node_list used_cpu_time") == [(5, "completed", "cn1", 1)]


@pytest.mark.parametrize(
    ("scheduler", "reason"),
    [("pbs", "Can Never Run: Insufficient amount of resource: ncpus"), ("lsf", "Requirements cannot be satisfied")],
)
def test_unsatisfiable_job_is_cancelled(fake_scheduler, tmp_path, scheduler, reason):
    fake_scheduler.configure(hold_reason=reason)
    results = bench.run(write_definition(tmp_path, "true"), scheduler=scheduler)
    assert select_rows(results, "state reason") == [("failed", f"the job can never start: {reason}")]


def test_pending_job_is_cancelled_after_max_wait_and_grace_period(fake_scheduler, tmp_path):
    fake_scheduler.configure(hold_reason="Not Running: Insufficient amount of resource")
    clock = FakeClock()
    run = bench.Run(bench.start(write_definition(tmp_path, "true"), scheduler="pbs", max_wait="1h").directory, clock)
    for duration in (0, 3000, 601):
        clock.advance(duration)
        run.engine.advance()
    assert "qdel" not in fake_scheduler.calls
    clock.advance(5)
    run.engine.advance()
    assert "qdel" in fake_scheduler.calls
    assert "did not start within 1h" in run.wait()["reason"][0]


@pytest.mark.parametrize("is_limit_configured", [True, False])
def test_each_case_runs_once_under_submit_limit(fake_scheduler, tmp_path, is_limit_configured):
    fake_scheduler.configure(submit_limit=3)
    definition = write_definition(
        tmp_path, 'echo $x >>"$SOURCE_DIR/executed"; sleep 0.05', parameters={"x": list(range(6))}
    )
    settings = {"max_jobs": 3} if is_limit_configured else {}
    results = bench.run(definition, scheduler="lsf", platform=write_platform(tmp_path, **settings))
    assert set(results["state"]) == {"completed"}
    assert sorted((tmp_path / "executed").read_text().split()) == list("012345")
    was_rejected = fake_scheduler.calls.count("bsub") > fake_scheduler.submission_count
    assert was_rejected != is_limit_configured


def test_submission_with_lost_reply_is_not_repeated(fake_scheduler, tmp_path):
    fake_scheduler.configure(drop_next_reply=True)
    script = 'for _ in $(seq 2000); do [ -e "$SOURCE_DIR/release" ] && break; sleep 0.05; done'
    run = bench.start(write_definition(tmp_path, script), scheduler="pbs")
    with pytest.warns(corehours.CorehoursWarning, match="may have failed"):
        run.engine.advance()
    run.engine.advance()  # finds the job in the queue
    (tmp_path / "release").touch()
    assert select_rows(run.wait(), "job_id state") == [("100.head", "completed")]
    assert fake_scheduler.calls.count("qsub") == 1
