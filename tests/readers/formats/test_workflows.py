import json
import random
import shutil
from datetime import timedelta

import pytest

import corehours
from corehours import CorehoursWarning
from support.mutations import MUTATIONS, load_source
from support.samples import GIB, ORIGIN, select_rows
from support.workflows import (
    BENCHMARK_HEADER,
    EXTENDED_HEADER,
    TRACE_HEADER,
    format_benchmark,
    format_task,
    separate_cells,
)


@pytest.mark.parametrize("separator", ["\t", ","])
def test_nextflow_default_fields(load_lines, separator):
    lines = [
        format_task(7, tag="a, b"),
        "2|cd/01|8|QC|FAILED|137|2024-01-01 00:00:00.000|1d 4h 56m 8s|515ms|-|-|-|-|-",
        "3|cd/02|9|QC|ABORTED|-|2024-01-01 00:00:00.000|-|-|-|-|-|-|-",
        format_task(5, status="CACHED"),
    ]
    jobs = load_lines(*separate_cells(TRACE_HEADER, *lines, separator=separator)).jobs()
    assert select_rows(jobs, "job_id workflow_step state exit_code duration used_cpu_time max_used_memory cores") == [
        ("7", "RNA:ALIGN", "completed", 0, 3600, 7200, 3 * GIB, None),
        ("8", "QC", "failed", 137, 0.515, None, None, None),
        ("9", "QC", "cancelled", None, None, None, None, None),
    ]
    assert jobs["name"][0] == "RNA:ALIGN (a, b)"
    assert jobs["end_time"][1] == ORIGIN + timedelta(days=1, hours=4, minutes=56, seconds=8)


def test_nextflow_raw_values_and_multiline_script(load_lines):
    header = "task_id|process|tag|script|start|complete|realtime|%cpu|cpus|memory|time|exit"
    record = (
        "{}|ALIGN|a|\n  align --key secret\t-x\n  |1704067200000|1704070800000|3600000|150.5|4|1073741824|7200000|0"
    )
    trace = load_lines(*separate_cells(header, record.format(1), record.format(2)), all_columns=True)
    jobs = trace.jobs(all_columns=True)
    columns = "name state start_time core_hours used_cpu_time requested_memory requested_walltime"
    assert select_rows(jobs, columns) == [("ALIGN (a)", "completed", ORIGIN, 4, 5418, GIB, 7200)] * 2
    assert "secret" not in jobs.write_json()


@pytest.mark.slow
def test_equal_nextflow_rows_without_ids_are_separate_tasks(load_lines):
    assert load_lines("process;realtime", "A;1s", "A;1s", "A;1,5s").jobs()["duration"].to_list() == [1, 1, 1.5]


@pytest.mark.slow
def test_invalid_rows_are_reported_with_their_lines(load_lines):
    lines = separate_cells(TRACE_HEADER, format_task(1), format_task(2).replace("|1h|", "|1x|"), "3|cd/01")
    with pytest.warns(CorehoursWarning) as warnings:
        assert load_lines(*lines).jobs()["job_id"].to_list() == ["1"]
    assert [str(warning.message).partition(", ")[2] for warning in warnings] == [
        "line 3: realtime cannot be '1x', so the record is skipped",
        "line 4: expected 14 fields like the header, found 2",
    ]


def test_snakemake_directory(write_file, tmp_path):
    write_file(*separate_cells(EXTENDED_HEADER, format_benchmark(600), format_benchmark(40)), name="a.tsv")
    write_file(*separate_cells(BENCHMARK_HEADER, "90000.5|1 day, 1:00:00|NA|NA|NA|NA|-|-|NA|NA"), name="b.txt")
    record = {"cpu_time": 9.5, "h:m:s": "0:00:20", "max_rss": 1.5, "rule_name": "sort", "s": 20, "threads": 2}
    write_file(json.dumps(record | {"wildcards": {"sample": "B"}, "resources": {"mem_mb": 100}}), name="c.jsonl")
    write_file(*separate_cells("s|h:m:s|max_rss|mean_load", "400|0:06:40|1|50"), name="d.txt")
    write_file("Results:", *separate_cells(BENCHMARK_HEADER, "1|0:00:01|1|1|1|1|1|1|1|1"), name="notes.txt")
    (tmp_path / "backup").mkdir()
    shutil.copy(tmp_path / "a.tsv", tmp_path / "backup")
    with pytest.warns(CorehoursWarning, match="skipped 1 file: .*notes.txt"):
        jobs = corehours.load(tmp_path).jobs().sort("duration")
    columns = "name workflow_wildcards duration used_cpu_time cpu_time_complete max_used_memory cores requested_memory"
    assert select_rows(jobs, columns) == [
        ("sort", "B", 20, 9.5, False, 1.5 * 2**20, 2, 10**8),
        ("bwa_map", "A_x/1", 40, 80, False, 3 * GIB, 4, 8 * 10**9),
        ("d", None, 400, 200, True, 2**20, None, None),
        ("bwa_map", "A_x/1", 600, 1200, True, 3 * GIB, 4, 8 * 10**9),
        ("b", None, 90000.5, None, True, None, None, None),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [[TRACE_HEADER, *map(format_task, range(5))], [EXTENDED_HEADER, *map(format_benchmark, range(60, 65))]],
    ids=["nextflow", "snakemake"],
)
def test_corrupt_file_changes_no_row_count_without_a_message(write_file, lines):
    file = write_file(*separate_cells(*lines))
    original, baseline = file.read_bytes(), load_source(file)
    for mutate in MUTATIONS:
        file.write_bytes(mutate(original, random.Random(mutate.__name__)))
        result = load_source(file)
        assert result.row_counts == baseline.row_counts or result.messages, mutate.__name__
