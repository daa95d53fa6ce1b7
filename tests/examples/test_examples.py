import itertools
from collections import Counter, defaultdict
from datetime import UTC, datetime
from random import Random

import pytest

import corehours
from corehours.examples import writer
from corehours.examples.cluster import COMPUTE, GPU, parse_local_time
from corehours.examples.scheduler import schedule_jobs
from corehours.examples.workload import draw_jobs
from support.samples import ROOT


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    corehours.write_examples(directory)
    return directory


@pytest.fixture(scope="module")
def trace(examples):
    return corehours.load(examples / "sacct.txt", site=examples / "site.yaml", strict=True)


@pytest.fixture
def small_examples(monkeypatch):
    """Limit the examples to the first jobs of each queue."""
    monkeypatch.setattr(writer, "draw_jobs", lambda *arguments: itertools.islice(draw_jobs(*arguments), 20))


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_seed_determines_the_files(tmp_path, small_examples):
    for name, seed in (("first", 3), ("second", 3), ("other", 4)):
        corehours.write_examples(tmp_path / name, seed=seed)
    assert read_files(tmp_path / "first") == read_files(tmp_path / "second")
    assert read_files(tmp_path / "first")["sacct.txt"] != read_files(tmp_path / "other")["sacct.txt"]


def test_benchmarks_are_those_of_the_repository(tmp_path, small_examples):
    corehours.write_examples(tmp_path)
    expected = {path.name: path.read_bytes() for path in ROOT.glob("examples/*") if path.suffix in (".yaml", ".c")}
    assert read_files(tmp_path / "benchmarks") == expected


def test_changed_file_is_replaced_only_with_force(tmp_path, small_examples, run_cli):
    assert run_cli("examples", tmp_path).exit_status == 0
    original = read_files(tmp_path)
    assert run_cli("examples", tmp_path).exit_status == 0
    (tmp_path / "site.yaml").write_text("timezone: UTC\n")
    (tmp_path / "README.md").unlink()

    result = run_cli("examples", tmp_path)
    assert result.exit_status == 2
    assert "site.yaml" in result.stderr and "--force" in result.stderr
    assert (tmp_path / "site.yaml").read_text() == "timezone: UTC\n"
    assert not (tmp_path / "README.md").exists()

    assert run_cli("examples", tmp_path, "--force").exit_status == 0
    assert read_files(tmp_path) == original


def test_scheduler_backfills_without_delaying_the_blocked_job():
    start = parse_local_time("2026-02-01")
    jobs_by_name = {job.application.name: job for job in itertools.islice(draw_jobs(COMPUTE, Random(0)), 300)}
    jobs = [jobs_by_name[name] for name in ("atmosphere", "les-solver", "nbody", "debug")]  # limits: 24, 24, 48, 1 h
    for index, (job, node_count) in enumerate(zip(jobs, (90, 96, 1, 1), strict=True)):
        job.eligible_time, job.node_count, job.duration, job.qos = start + 60 * index, node_count, 1800, "normal"
    schedule_jobs(COMPUTE, jobs)
    assert [job.start_time - start for job in jobs] == [0, 1980, 3780, 180]


@pytest.mark.slow
def test_no_node_is_oversubscribed_or_used_while_absent(trace):
    changes = defaultdict(list)
    for job in trace.filter(where="started").jobs().iter_rows(named=True):
        start = job["start_time"].timestamp()
        assert job["submit_time"] <= job["eligible_time"] <= job["start_time"]
        request = [(job[name] or 0) // job["nodes"] for name in ("cores", "allocated_memory", "gpus")]
        for node in corehours.nodes.expand(job["node_list"]):
            changes[node] += [(start, 1, request), (start + job["duration"], -1, request)]
    limits = {"cn": (64, 256 << 30, 0), "sn": (64, 512 << 30, 0), "gn": (48, 384 << 30, 4)}
    maintenance = parse_local_time("2026-03-17T07:00"), parse_local_time("2026-03-19T16:00")
    failure = parse_local_time("2026-11-09T08:00"), parse_local_time("2026-11-16T14:00")
    assert len(changes) == 156
    for node, node_changes in changes.items():
        absences = [maintenance, *([failure] if "cn033" <= node <= "cn056" else [])]
        if "cn096" < node < "d" or "gn012" < node < "h":
            absences.append((0, (COMPUTE if node < "d" else GPU).expansion_time))
        used = [0, 0, 0]
        for (time, sign, request), (next_time, _, _) in itertools.pairwise(sorted(node_changes)):
            used = [total + sign * amount for total, amount in zip(used, request, strict=True)]
            assert all(total <= limit for total, limit in zip(used, limits[node[:2]], strict=True))
            assert not used[0] or not any(time < end and start < next_time for start, end in absences)


@pytest.mark.slow
def test_year_shows_what_a_review_needs(trace):
    year = trace.filter(since="2026-01-01", until="2027-01-01")
    assert 0.75 < year.utilization(summary=True)["utilization"].item() < 0.85
    quarters = trace.usage(total=True, every="quarter")
    assert quarters["period_name"].to_list() == ["2026-Q1", "2026-Q2", "2026-Q3", "2026-Q4"]
    assert 1 < quarters["core_hours"][3] / quarters["core_hours"][2] < 1.2
    assert 0.3 < quarters["measured_energy_share"][3] < 0.9
    assert quarters.select("cost", "emissions_kg").null_count().row(0) == (0, 0)
    assert Counter(trace.budget(at=datetime(2026, 12, 31, 23, tzinfo=UTC))["status"]) == {
        "ok": 11,
        "at_risk": 2,
        "exhausted": 2,
    }
    assert set(trace.waste()["cause"]) >= {"idle_cores", "idle_gpus", "oversized_memory", "timeout", "failed"}
