"""`workload`. The expected shares are computed here from the generated jobs and the text of the written file."""

import random
from collections import Counter
from itertools import accumulate, pairwise

import pytest
import yaml

import corehours
from corehours.errors import MissingDataError, UsageError
from support.samples import ROOT
from support.site_files import write_site

SACCT_HEADER = "JobID|JobName|User|Account|State|Submit|Start|ElapsedRaw|AllocCPUS|TimelimitRaw|ReqMem|TotalCPU"


def format_swf(jobs, header=("; UnixStartTime: 1700000000", "; MaxProcs: 4096")):
    """Return the lines of a log of `jobs`, each of which is a submit time, cores and a duration."""
    return [
        *header,
        *(
            f"{number} {submit} 0 {duration} {cores} -1 -1 {cores} {2 * duration} -1 1 1 1 1 1 1 -1 -1"
            for number, (submit, cores, duration) in enumerate(jobs, 1)
        ),
    ]


def generate_jobs(count):
    """Return jobs with heavy tails, which arrive in bursts. Three of them have a size class to themselves."""
    generator = random.Random(1)
    gaps = [generator.randint(2000, 9000) if generator.random() < 0.1 else 1 for _ in range(count)]
    sizes = generator.choices([1, 3, 4, 24, 200], [60, 10, 10, 15, 5], k=count - 3) + [4096] * 3
    generator.shuffle(sizes)
    durations = [20_000 if cores == 4096 else 1 + int(generator.lognormvariate(6, 2)) for cores in sizes]
    return list(zip(accumulate(gaps), sizes, durations, strict=True))


def sample_jobs(trace, tmp_path, **options):
    trace.workload(tmp_path / "mix.yaml", **options)
    return yaml.load((tmp_path / "mix.yaml").read_text(), yaml.CSafeLoader)["jobs"]


def compute_shares(keys_and_amounts):
    totals = Counter()
    for key, amount in keys_and_amounts:
        totals[key] += amount
    return {key: total / totals.total() for key, total in totals.items()}


def describe_mix(jobs):
    """Return the hours by size class, and the jobs by size class, by duration and by the gap before them."""
    return [
        compute_shares(((cores - 1).bit_length(), cores * duration) for _, cores, duration in jobs),
        compute_shares(((cores - 1).bit_length(), 1) for _, cores, _ in jobs),
        compute_shares(((duration > 60) + (duration > 3600), 1) for _, _, duration in jobs),
        compute_shares((later[0] - earlier[0] < 10, 1) for earlier, later in pairwise(jobs)),
    ]


@pytest.mark.parametrize("seed", [0, pytest.param(7, marks=pytest.mark.slow)])
def test_sample_keeps_hours_sizes_durations_and_bursts(load_lines, tmp_path, seed):
    recorded = generate_jobs(5000)
    jobs = sample_jobs(load_lines(*format_swf(recorded)), tmp_path, jobs=250, seed=seed)
    sampled = [(job["offset"], job["cores"], job["duration"]) for job in jobs]
    assert len(sampled) == 250
    for actual, expected, tolerance in zip(
        describe_mix(sampled), describe_mix(recorded), [1e-4, 0.02, 0.03, 0.06], strict=True
    ):
        assert actual == pytest.approx(expected, abs=tolerance)
    # A twentieth of the jobs arrive in a twentieth of the time, so the load is the recorded one.
    assert sampled[-1][0] == pytest.approx((recorded[-1][0] - recorded[0][0]) / 20, rel=0.01)


@pytest.mark.slow
def test_seed_selects_a_reproducible_sample_of_the_requested_size(load_lines, tmp_path):
    trace = load_lines(*format_swf(generate_jobs(300)))
    first, again, other = (sample_jobs(trace, tmp_path, jobs=30, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    sizes = [1, 2, 3, 5, 6, 150, 299, 300]
    assert [len(sample_jobs(trace, tmp_path, jobs=size)) for size in [*sizes, 301]] == [*sizes, 300]


def test_scaling_keeps_the_share_of_a_job_that_is_rounded_up(load_lines, tmp_path):
    trace = load_lines(*format_swf([(0, 2048, 1000), (500, 64, 1600)]))
    # On 16 cores, the second job would have a quarter of a core, so it gets one for a quarter of its time.
    assert sample_jobs(trace, tmp_path, target_capacity=16, duration="100s") == [
        {"offset": 0, "cores": 8, "duration": 100, "time_limit": 200},
        {"offset": 50, "cores": 1, "duration": 40, "time_limit": 80},
    ]


def test_jobs_that_would_have_a_fraction_of_a_core_are_drawn_less_often(load_lines, tmp_path):
    trace = load_lines(*format_swf([(10 * index, 1 if index % 5 else 16, 100) for index in range(200)]))
    # On a quarter of the machine, four serial jobs become one. So 160 and 40 jobs become 40 and 40, or 4 and 4.
    jobs = sample_jobs(trace, tmp_path, jobs=8, target_capacity=1024)
    assert Counter((job["cores"], job["duration"]) for job in jobs) == {(1, 100): 4, (4, 100): 4}
    assert [job["offset"] for job in jobs] == pytest.approx([25 * index for index in range(8)], rel=0.02)


def test_command_writes_no_names_and_reports_shares(run_cli, write_file, tmp_path):
    log = write_file(
        SACCT_HEADER,
        "11|secret-solver|ada|climate|COMPLETED|2026-01-01T00:00:00|2026-01-01T01:00:00|100|4|10|2G|00:01:40",
        "12|secret-plot|grace|climate|COMPLETED|2026-01-01T00:00:30|2026-01-01T01:00:00|100|1|10|1G|00:01:40",
        "13|secret-run|ada|climate|RUNNING|2026-01-01T00:00:40|2026-01-01T01:00:00|50|4|10|2G|00:00:00",
    )
    result = run_cli("workload", log, "-o", tmp_path / "mix.yaml", "--output=json")
    assert (tmp_path / "mix.yaml").read_text().splitlines()[2:] == [
        "jobs:",
        "  - {offset: 0, cores: 4, duration: 100, time_limit: 600, requested_memory: 2048M, cpu_share: 0.25}",
        "  - {offset: 30, cores: 1, duration: 100, time_limit: 600, requested_memory: 1024M, cpu_share: 1}",
    ]
    assert [list(row.values()) for row in result.rows if row["grouping"] == "size"] == [
        ["size", "1 core", 0.5, 0.5, 0.2, 0.2],
        ["size", "3-4 cores", 0.5, 0.5, 0.8, 0.8],
    ]
    assert "left out 1 job" in result.stderr


def test_counters_become_phases(tmp_path):
    first_job = sample_jobs(corehours.load(ROOT / "examples" / "kronos-run"), tmp_path)[0]
    # Its schedule reads 512 KiB, computes, and then writes 2500 KiB in 10 operations.
    assert first_job["kb_read"] == [512, *[0] * 9]
    assert (first_job["kb_write"], first_job["n_write"]) == ([*[0] * 9, 2500], [*[0] * 9, 10])


@pytest.mark.slow
def test_source_without_dates_or_capacity(load_lines, tmp_path):
    trace = load_lines(*format_swf([(0, 1, 10), (5, 2, 10)], header=["; Version: 2.2"]))
    assert [job["offset"] for job in sample_jobs(trace, tmp_path)] == [0, 5]
    with pytest.raises(MissingDataError, match="specify `capacity=`"):
        trace.workload(tmp_path / "mix.yaml", target_capacity=8)
    untimed_trace = corehours.load(trace.jobs().drop("recorded_submit"))
    with pytest.warns(corehours.CorehoursWarning, match="all offsets are 0"):
        assert [job["offset"] for job in sample_jobs(untimed_trace, tmp_path)] == [0, 0]
    with pytest.raises(MissingDataError, match="no selected job"):
        trace.filter(where="cores > 2").workload(tmp_path / "mix.yaml")
    with pytest.raises(UsageError, match="`jobs=` must be from 1"):
        trace.workload(tmp_path / "mix.yaml", jobs=0)


@pytest.mark.slow
def test_selected_queue_is_scaled_from_its_own_nodes(load_lines, tmp_path):
    node_groups = "[{nodes: a1, queues: [small], cores: 8}, {nodes: b1, queues: [large], cores: 56}]"
    site = write_site(tmp_path, f"clusters: {{orion: {{node_groups: {node_groups}}}}}")
    trace = load_lines(
        "JobID|Partition|State|Submit|Start|ElapsedRaw|AllocCPUS",
        "1|small|COMPLETED|2026-01-01T00:00:00|2026-01-01T00:00:00|100|4",
        site=site,
    )
    assert sample_jobs(trace, tmp_path, target_capacity=128)[0]["cores"] == 8
    assert sample_jobs(trace.filter(queue="small"), tmp_path, target_capacity=128)[0]["cores"] == 64


@pytest.mark.slow
def test_gpus_scale_with_the_cores_and_are_read_back(load_lines, tmp_path):
    rows = (
        f"{number}|COMPLETED|2026-01-01T00:00:00|2026-01-01T00:00:00|100|8|cpu=8{gpus}"
        for number, gpus in enumerate([",gres/gpu=4", ",gres/gpu=1", ""], 1)
    )
    trace = load_lines("JobID|State|Submit|Start|ElapsedRaw|AllocCPUS|AllocTRES", *rows)
    trace.workload(tmp_path / "mix.yaml", capacity=32, target_capacity=16)
    assert corehours.load(tmp_path / "mix.yaml").jobs()["gpus"].to_list() == [2, 1, None]
