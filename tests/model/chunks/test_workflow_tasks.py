from itertools import permutations

import pytest

import corehours
from support.samples import GIB, select_rows
from support.workflows import EXTENDED_HEADER, TRACE_HEADER, format_benchmark, format_task, separate_cells

SACCT_HEADER = "JobID|JobName|User|State|Submit|Start|End|NCPUS|TotalCPU|Comment"
COLUMNS = "job_id scheduler workflow_step core_hours used_cpu_time max_used_memory"
JOINED_TASK = ("7", "slurm", "RNA:ALIGN", 8, 7200, 3 * GIB)


def format_job(job_id, name="nf-RNA_ALIGN_(a)", *, day=1, state="COMPLETED", cpu_time="00:00:00", comment=""):
    times = "|".join(f"2024-01-{day:02}T{time}" for time in ("00:00:00", "00:01:00", "01:01:00"))
    return f"{job_id}|{name}|ada|{state}|{times}|8|{cpu_time}|{comment}"


@pytest.fixture
def load_jobs(write_file):
    def load_jobs(jobs, header, tasks, timezone="UTC"):
        sources = write_file(SACCT_HEADER, *jobs), write_file(*separate_cells(header, *tasks))
        return select_rows(corehours.load(*sources, timezone=timezone).jobs(), COLUMNS)

    return load_jobs


def test_tasks_join_by_native_id_and_a_missing_job_is_counted(load_jobs):
    jobs = [format_job(7), format_job("8_1", "renamed", cpu_time="02:00:30"), format_job(7, "other", day=20)]
    tasks = [format_task(7), format_task(7, status="CACHED"), format_task("8_1"), format_task(9)]
    assert load_jobs(jobs, TRACE_HEADER, tasks) == [
        JOINED_TASK,
        ("8_1", "slurm", "RNA:ALIGN", 8, 7230, 3 * GIB),
        ("7", "slurm", None, 8, None, None),
        ("9", "nextflow", "RNA:ALIGN", None, 7200, 3 * GIB),
    ]


@pytest.mark.slow
def test_named_job_joins_despite_another_time_zone(load_jobs):
    assert load_jobs([format_job(7)], TRACE_HEADER, [format_task(7, submit="2024-01-01 09:00:00")]) == [JOINED_TASK]


def test_local_tasks_within_an_allocation_are_not_counted(load_jobs):
    """The first task's process id equals the id of the job."""
    tasks = [format_task(7, submit="2024-01-01 00:20:00"), format_task(8, submit="2024-01-05 00:00:00")]
    jobs = load_jobs([format_job(7, "pipeline")], TRACE_HEADER, tasks)
    assert [job[:3] for job in jobs] == [("7", "slurm", None), ("8", "nextflow", "RNA:ALIGN")]


def test_benchmark_joins_only_a_unique_job_of_its_rule_and_wildcards(load_jobs):
    job = format_job(1, "uuid", comment="rule_bwa_map_wildcards_x_1_A")
    other_job = format_job(2, "uuid", comment="rule_bwa_map_wildcards_x_1_B")
    repeats = [format_benchmark(1700), format_benchmark(1800)]
    assert load_jobs([job, other_job], EXTENDED_HEADER, repeats) == [
        ("1", "slurm", "bwa_map", 8, 7000, 3 * GIB),
        ("2", "slurm", "bwa_map", 8, None, None),
    ]
    rerun = format_job(2, "uuid", day=2, comment="rule_bwa_map_wildcards_x_1_A")
    assert [job[4] for job in load_jobs([job, rerun], EXTENDED_HEADER, repeats)] == [None, None]


@pytest.mark.slow
def test_order_of_sources_and_imports_has_no_effect(write_file, tmp_path):
    files = [
        write_file(SACCT_HEADER, format_job(7), format_job(8, "other", day=9)),
        write_file(*separate_cells(TRACE_HEADER, format_task(7))),
        write_file(*separate_cells(TRACE_HEADER, format_task(7, status="CACHED"))),
    ]
    expected = [JOINED_TASK, ("8", "slurm", None, 8, None, None)]
    assert select_rows(corehours.load(tmp_path, timezone="UTC").jobs(), COLUMNS) == expected
    for index, order in enumerate(permutations(files)):
        store = tmp_path / f"store{index}"
        for file in [*order, order[0]]:
            counts = corehours.import_into(store, file, timezone="UTC")
        assert counts["added"].sum() == 0 and counts["unchanged"].sum() > 0
        for sources in (order, [store], [store, *order]):
            assert select_rows(corehours.load(*sources, timezone="UTC").jobs(), COLUMNS) == expected
    corehours.delete_from_store(store, job="7")
    trace = corehours.load(store)
    assert trace.jobs()["job_id"].to_list() == ["8"] and trace.table("workflow_tasks").is_empty()


@pytest.mark.slow
def test_store_of_tasks_alone_has_their_jobs(write_file, tmp_path):
    store = tmp_path / "store"
    corehours.import_into(store, write_file(*separate_cells(TRACE_HEADER, format_task(7), format_task(8))))
    corehours.delete_from_store(store, job="7")
    assert select_rows(corehours.load(store).info(), "source jobs") == [(str(store), 1)]


@pytest.mark.slow
def test_explain_gives_the_busy_cores_of_a_task_without_a_request(write_file):
    trace = corehours.load(write_file(*separate_cells(TRACE_HEADER, format_task(7))), timezone="UTC")
    with pytest.warns(corehours.CorehoursWarning, match="does not record their cores"):
        findings = trace.explain("7")
    assert findings.filter(topic="cpu")["message"].to_list() == ["2 of an unknown number of cores busy"]
