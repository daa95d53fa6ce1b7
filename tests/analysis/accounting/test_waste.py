"""Lost core hours by job group and cause, and the suggested requests."""

from dataclasses import replace

import polars as pl
import pytest

from corehours.analysis.accounting.waste import stream_waste
from corehours.model.table_registry import conform_to_table
from support.backtest import generate_job_groups, run_backtest
from support.samples import GIB, select_rows

HEADER = (
    "JobID|JobName|User|State|Elapsed|Timelimit|NCPUS|ReqCPUS|TotalCPU|ReqMem|AllocTRES|MaxRSS|NTasks|TRESUsageInTot"
)


def format_job(
    job_id=1,
    name="md",
    state="COMPLETED",
    *,
    hours=1,
    limit_hours=2,
    cores=8,
    requested_cores=None,
    busy_cores=8,
    memory="8G",
    peak_memory="7G",
    gpus=None,
    gpu_percent=None,
    step_state="COMPLETED",
    task_count=1,
):
    """Return the sacct lines of a job and its batch step. The defaults describe an efficient job."""
    elapsed, time_limit = f"{hours}:00:00", f"{limit_hours}:00:00"
    cpu_time = f"{round(busy_cores * hours * 60)}:00"
    allocated_gpus = "" if gpus is None else f"gres/gpu={gpus}"
    gpu_usage = "" if gpu_percent is None else f"gres/gpuutil={gpu_percent},gres/gpumem=1G"
    return (
        f"{job_id}|{name}|ada|{state}|{elapsed}|{time_limit}|{cores}|{requested_cores or cores}|{cpu_time}|{memory}|"
        f"{allocated_gpus}|||\n"
        f"{job_id}.batch|batch||{step_state}|{elapsed}||{cores}||{cpu_time}|||{peak_memory}|{task_count}|{gpu_usage}"
    )


@pytest.fixture
def compute_waste(load_lines):
    return lambda *jobs, **options: load_lines(HEADER, *jobs).waste(**options)


def test_job_groups_are_ranked_by_lost_core_hours(compute_waste):
    waste = compute_waste(
        format_job(1, busy_cores=1),
        format_job(2, busy_cores=2),
        format_job(3, "other"),
        format_job("4_1", "a", "FAILED", hours=3),
        format_job("4_2", "a", "FAILED"),
        format_job("5_1", "a", "FAILED"),
    )
    assert select_rows(waste, "name array_id jobs cause lost_core_hours suggested_cores") == [
        ("a", "4", 2, "failed", 32, None),
        ("md", None, 2, "idle_cores", 13, 2),
        ("a", "5", 1, "failed", 8, None),
    ]
    assert waste["suggestion"][1] == "request 2 cores instead of 8; 2.0 busy on average"


def test_oversized_memory_suggests_the_peak_plus_headroom(compute_waste):
    waste = compute_waste(format_job(memory="64G", peak_memory="10G"))
    assert select_rows(waste, "cause lost_core_hours suggested_memory suggestion") == [
        ("oversized_memory", None, 22 * GIB, "request 22G of total memory instead of 64G; the peak was 10G")
    ]


@pytest.mark.parametrize(("memory", "expected_causes"), [("1423M", []), ("1424M", ["oversized_memory"])])
def test_unknown_memory_loss_requires_a_saving_of_one_gibibyte(compute_waste, memory, expected_causes):
    waste = compute_waste(format_job(memory=memory, peak_memory="300M"))  # the suggestion is 400M
    assert waste["cause"].to_list() == expected_causes


@pytest.mark.parametrize(
    ("gibibytes_per_core", "expected_losses"), [(0.5, [4 * (1 - 12 / 64)]), (2, [4 * (1 - 16 / 64)]), (8, [])]
)
def test_memory_loss_follows_from_the_memory_of_the_node(load_lines, gibibytes_per_core, expected_losses):
    job_line, step_line = format_job(busy_cores=4, memory="64G", peak_memory="10G").splitlines()
    selection = load_lines(f"{HEADER}|NodeList", f"{job_line}|cn1", f"{step_line}|cn1")._selection
    node = {"resource": "cpu", "role": "provided", "node": "cn1", "amount": 32, "memory": 32 * gibibytes_per_core * GIB}
    recorded = {**selection.tables.recorded, "capacity": conform_to_table(pl.LazyFrame([node]), "capacity")}
    waste = stream_waste(replace(selection, tables=replace(selection.tables, recorded=recorded))).collect()
    # Idle cores take 4 of the 8 core hours first.
    assert waste["lost_core_hours"].to_list() == pytest.approx([4, *expected_losses])


def test_zero_gpu_load_counts_only_in_a_queue_that_measures_it(load_lines):
    loads = [("a", "gpu", 390), ("a", "gpu", 0), ("a", "other_vendor", 0), ("b", "gpu", 0)]
    lines = (
        f"{line}|{cluster}|{queue}"
        for number, (cluster, queue, load) in enumerate(loads, 1)
        for line in format_job(number, f"job{number}", gpus=4, gpu_percent=load).splitlines()
    )
    trace = load_lines(f"{HEADER}|Cluster|Partition", *lines)
    for jobs in (trace, trace.filter(job="2,3,4")):
        assert select_rows(jobs.waste(), "name lost_gpu_hours") == [("job2", 4)]


def test_idle_gpus_suggest_the_peak_load(compute_waste):
    waste = compute_waste(format_job(gpus=4, gpu_percent=90))
    assert select_rows(waste, "cause lost_gpu_hours suggested_gpus suggestion") == [
        ("idle_gpus", pytest.approx(3.1), 1, "request 1 GPU instead of 4")
    ]


def test_timeout_suggests_the_duration_of_completed_jobs_in_the_group(compute_waste):
    waste = compute_waste(
        format_job(1, state="TIMEOUT", hours=2),
        format_job(2, hours=5, limit_hours=8),
        format_job(3, "other", "TIMEOUT"),
    )
    assert select_rows(waste, "lost_core_hours suggested_walltime") == [(16, 6 * 3600), (8, None)]
    assert waste["suggestion"].to_list() == [
        "request a time limit of 6:00:00 instead of 2:00:00; completed jobs in the group took up to 5:00:00",
        "request a time limit above 2:00:00, or save checkpoints",
    ]


def test_each_lost_hour_has_one_cause(compute_waste):
    waste = compute_waste(format_job(busy_cores=1, memory="512G", peak_memory="1G", gpus=2, gpu_percent=50))
    assert waste["cause"].to_list() == ["idle_gpus", "idle_cores", "oversized_memory"]
    assert waste["lost_core_hours"].to_list() == pytest.approx([6, 1.75, None])


JOBS_WITHOUT_WASTE = {
    "efficient": format_job(),
    "running": format_job(state="RUNNING", busy_cores=1, memory="64G", peak_memory="1G"),
    "cancelled": format_job(
        state="CANCELLED by 1", busy_cores=1, memory="64G", peak_memory="1G", gpus=2, gpu_percent=0
    ),
    "killed step": format_job(busy_cores=1, step_state="CANCELLED"),
    "CPU time not measured": format_job(busy_cores=0),
    "memory of one task": format_job(memory="64G", peak_memory="1G", task_count=""),
    "GPU load not measured": format_job(gpus=4),
    "smallest suggested memory": format_job(memory="100M", peak_memory="10M"),
}


@pytest.mark.parametrize("job", JOBS_WITHOUT_WASTE.values(), ids=JOBS_WITHOUT_WASTE)
def test_efficient_or_incompletely_measured_job_has_no_waste(job, compute_waste):
    assert compute_waste(job).is_empty()


@pytest.mark.parametrize(
    ("memory_field", "step_intervals", "expected_causes"),
    [
        pytest.param("MaxVMSize", [(0, 9)], [], id="virtual memory"),
        pytest.param("MaxRSS", [(0, 9), (5, 20)], [], id="concurrent steps"),
        pytest.param("MaxRSS", [(0, 9), (9, 20)], ["oversized_memory"], id="consecutive steps"),
    ],
)
def test_memory_is_assessed_only_from_the_resident_peak_of_the_job(
    load_lines, memory_field, step_intervals, expected_causes
):
    job_start = 1_700_000_000
    trace = load_lines(
        f"JobID|State|Elapsed|NCPUS|ReqMem|NTasks|Start|End|{memory_field}",
        f"1|COMPLETED|01:00:00|2|64G||{job_start}|{job_start + 3600}|",
        *(
            f"1.{step}|COMPLETED||1||1|{job_start + start}|{job_start + end}|9G"
            for step, (start, end) in enumerate(step_intervals)
        ),
    )
    assert trace.waste()["cause"].to_list() == expected_causes


def test_one_busy_thread_makes_a_core_busy(compute_waste):
    assert compute_waste(format_job(busy_cores=4))["lost_core_hours"].to_list() == [4]
    assert compute_waste(format_job(busy_cores=4), threads_per_core=2).is_empty()
    assert compute_waste(format_job(busy_cores=1), threads_per_core=2)["lost_core_hours"].to_list() == [6]


@pytest.mark.parametrize(
    ("busy_cores", "threads_per_core", "expected_rows"),
    [
        (4, None, [(None, None)]),
        (4, 1, [(4, None)]),
        (4, 2, []),
        (2, None, [(2, 2)]),
        (2, 1, [(6, 2)]),
        (2, 2, [(4, 2)]),
    ],
)
def test_cpus_beyond_the_request_are_not_assumed_to_be_threads(
    compute_waste, busy_cores, threads_per_core, expected_rows
):
    job = format_job(cores=8, requested_cores=4, busy_cores=busy_cores)
    waste = compute_waste(job, threads_per_core=threads_per_core)
    assert select_rows(waste, "lost_core_hours suggested_cores") == expected_rows


def test_job_that_uses_its_request_of_an_exclusive_node_is_advised_to_share_it(compute_waste):
    waste = compute_waste(format_job(cores=8, requested_cores=2, busy_cores=2))
    assert select_rows(waste, "lost_core_hours suggestion") == [
        (6, "8 cores allocated for a request of 2, and 2.0 busy; use all of them, or request shared nodes")
    ]


def test_suggestion_fits_the_most_demanding_job_in_the_group(compute_waste):
    waste = compute_waste(format_job(1, busy_cores=1), format_job(2, busy_cores=6))
    assert select_rows(waste, "jobs suggested_cores") == [(1, 6)]


def test_no_request_is_suggested_if_a_job_in_the_group_needs_all_of_it(compute_waste):
    core_waste = compute_waste(format_job(1, busy_cores=1), format_job(2))
    assert select_rows(core_waste, "suggested_cores suggestion") == [
        (None, "these jobs used 1.0 of 8 cores, but others in the group used 8.0; size each request separately")
    ]
    memory_waste = compute_waste(
        format_job(1, memory="64G", peak_memory="10G"), format_job(2, memory="64G", peak_memory="60G")
    )
    assert memory_waste["suggested_memory"].to_list() == [None]
    gpu_waste = compute_waste(format_job(1, gpus=4, gpu_percent=90), format_job(2, gpus=4, gpu_percent=390))
    assert gpu_waste["suggested_gpus"].to_list() == [None]


def test_unnamed_jobs_get_no_suggested_size(compute_waste):
    waste = compute_waste(
        format_job(1, "", "TIMEOUT", hours=2),
        format_job(2, "", hours=5, limit_hours=6),
        format_job(3, "", busy_cores=1, memory="64G", peak_memory="1G", gpus=4, gpu_percent=100),
    )
    assert select_rows(waste, "cause jobs lost_core_hours") == [
        ("timeout", 1, 16),
        ("idle_gpus", 1, 6),
        ("idle_cores", 1, 1.75),
        ("oversized_memory", 1, None),
    ]
    assert set(waste.select("^suggested_.*$").rows()) == {(None,) * 5}
    assert waste["suggestion"][0] == "request a time limit above 2:00:00, or save checkpoints"
    assert waste["suggestion"][1:].str.contains("[0-9]").to_list() == [False] * 3


def test_advice_from_earlier_jobs_kills_few_later_ones():
    result, _ = run_backtest(generate_job_groups(seed=7, group_count=150), part_count=3)
    assert result.advised_jobs > 1000
    assert result.killed_share <= 0.02
    assert result.saved_time_share > 0.05


@pytest.mark.parametrize(
    ("failure_nodes", "completion_node", "expected_start"),
    [
        (["cn3"] * 13, "cn1", "all 13 failed on cn3, while others"),
        (["cn3"] * 13, "cn3", "debug the failure"),
        (["cn3"] * 12 + ["cn2"], "cn1", "debug the failure"),
        (["cn3"] * 4, "cn1", "debug the failure"),
        ([""] * 13, "cn1", "debug the failure"),
    ],
)
def test_consecutive_failures_on_one_node_name_it(load_lines, failure_nodes, completion_node, expected_start):
    outcomes = [f"COMPLETED|{completion_node}", *(f"FAILED|{node}" for node in failure_nodes)]
    lines = (f"{job_id}|md|user1|01:00:00|8|{outcome}" for job_id, outcome in enumerate(outcomes, 1))
    waste = load_lines("JobID|JobName|User|Elapsed|NCPUS|State|NodeList", *lines).waste()
    assert waste["suggestion"].item().startswith(expected_start)
