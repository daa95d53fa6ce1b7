"""Jobstats summaries in AdminComment."""

import base64
import gzip
import json
import re

import pytest

import corehours
from corehours import CorehoursWarning
from corehours.model.jobs.node_usage import expand_node_usage
from support.samples import select_rows

GIB = 1 << 30
HEADER = "JobID|State|Start|Elapsed|TotalCPU|NNodes|NTasks|MaxRSS|NodeList|AllocTRES|AdminComment"
GPU_COLUMNS = "gpu_efficiency unused_gpus max_used_gpu_memory gpu_memory"
CPU_COLUMNS = "used_cpu_time cpu_time_complete max_used_memory memory_basis"
BUSY_NODE = {
    "cpus": 4,
    "total_time": 7200.5,
    "total_memory": 16 * GIB,
    "used_memory": 6 * GIB,
    "gpu_utilization": {"0": 90.0, "3": 30},
    "gpu_used_memory": {"0": 10 * GIB, "3": 20 * GIB},
    "gpu_total_memory": {"0": 80 * GIB, "3": 40 * GIB},
}
IDLE_NODE = BUSY_NODE | {"total_time": 0.5, "used_memory": GIB, "gpu_utilization": {"0": 0, "3": 0}}


def encode_content(content):
    return "JS1:" + base64.b64encode(gzip.compress(content)).decode()


def encode_summary(*nodes, duration=3600):
    summary = {"nodes": {f"g{index}": node for index, node in enumerate(nodes)}, "total_time": duration, "gpus": 2}
    return encode_content(json.dumps(summary).encode())


def format_job(comment, job_id=1, state="COMPLETED", cpu_time="01:00", nodes=1, peak="1G", start="00", hours=1):
    """Return the lines of a job with two GPUs on each node, and of its batch step."""
    common = f"{state}|2026-01-05T{start}:00:00|{hours}:00:00|{cpu_time}"
    tres = f"cpu={4 * nodes},gres/gpu={2 * nodes}"
    return f"{job_id}|{common}|{nodes}|||g[0-{nodes - 1}]|{tres}|{comment}\n{job_id}.batch|{common}|1|1|{peak}|g0||"


def test_summary_covers_killed_steps_and_all_nodes(load_lines):
    jobs = load_lines(HEADER, format_job(encode_summary(BUSY_NODE, IDLE_NODE), state="TIMEOUT", nodes=2)).jobs()
    assert select_rows(jobs, GPU_COLUMNS) == [(0.3, 2, 20 * GIB, 40 * GIB)]
    assert select_rows(jobs, f"{CPU_COLUMNS} unused_nodes") == [(7201, True, 7 * GIB, "job", 1)]
    assert select_rows(expand_node_usage(jobs), "node cores used_cpu_time max_used_memory gpu_efficiency") == [
        ("g0", 4, 7200.5, 6 * GIB, 0.6),
        ("g1", 4, 0.5, GIB, 0),
    ]


def test_larger_figures_of_slurm_are_kept(load_lines):
    jobs = load_lines(HEADER, format_job(encode_summary(BUSY_NODE), cpu_time="02:01:00", peak="9G")).jobs()
    assert select_rows(jobs, CPU_COLUMNS) == [(7260, True, 9 * GIB, "job")]


def test_node_that_only_loads_its_gpus_is_used(load_lines):
    jobs = load_lines(HEADER, format_job(encode_summary(BUSY_NODE | {"total_time": 1}))).jobs()
    assert jobs["unused_nodes"].to_list() == [0]


@pytest.mark.parametrize("nodes", [[BUSY_NODE], [BUSY_NODE, {}]])
def test_summary_that_lacks_a_node_gives_no_totals(load_lines, nodes):
    jobs = load_lines(HEADER, format_job(encode_summary(*nodes), state="TIMEOUT", nodes=2)).jobs()
    assert select_rows(jobs, f"{GPU_COLUMNS} unused_nodes") == [(None,) * 5]
    assert select_rows(jobs, CPU_COLUMNS) == [(60, False, GIB, "step")]


def test_mig_job_has_memory_without_a_load(load_lines):
    node = {key: value for key, value in BUSY_NODE.items() if key != "gpu_utilization"}
    jobs = load_lines(HEADER, format_job(encode_summary(node))).jobs()
    assert select_rows(jobs, GPU_COLUMNS) == [(None, None, 20 * GIB, 40 * GIB)]


def test_summary_belongs_only_to_the_attempt_with_its_duration(load_lines):
    comment = encode_summary(BUSY_NODE)
    attempts = format_job(comment, state="REQUEUED", hours=3), format_job(comment, start="05")
    jobs = load_lines(HEADER, *attempts, format_job(comment, job_id=2, state="RUNNING")).jobs()
    assert select_rows(jobs, "used_cpu_time gpu_efficiency") == [(60, None), (7200.5, 0.6), (60, None)]


def test_comments_without_data_are_no_errors(load_lines):
    comments = ["JS1:Short", "JS1:None", "", "moved by the administrator", encode_summary()]
    jobs = load_lines(HEADER, *(format_job(comment, number) for number, comment in enumerate(comments))).jobs()
    assert select_rows(jobs, "used_cpu_time gpu_efficiency") == [(60, None)] * 5


def test_invalid_summaries_name_their_line_and_keep_the_job(load_lines):
    causes = {
        encode_summary(BUSY_NODE)[:40]: "truncated",
        "JS1:c2xvdw==": "not base64 of gzip",
        encode_content(b"{"): "truncated",
        encode_content(b'{"nodes":{"\xff":{}}}'): "UTF-8",
        encode_content(b'{"x":' + b"[" * 500_000): "nested|truncated",
        encode_content(b" " * (9 << 20)): "over 8 MiB",
        encode_summary(BUSY_NODE | {"gpu_utilization": {"0": 250}}): "<= 100",
        encode_summary(BUSY_NODE | {"used_memory": -1}): ">= 0",
        encode_summary(BUSY_NODE | {"total_time": 1e6}): "more CPU time than 4 CPUs",
    }
    lines = [format_job(comment, number) for number, comment in enumerate([*causes, encode_summary(BUSY_NODE)])]
    with pytest.warns(CorehoursWarning):
        trace = load_lines(HEADER, *lines)
    assert select_rows(trace.jobs(), "used_cpu_time gpu_efficiency") == [(60, None)] * len(causes) + [(7200.5, 0.6)]
    errors = trace.info(damaged=True)
    assert errors["line"].to_list() == list(range(2, 2 * len(causes) + 1, 2))
    for cause, pattern in zip(errors["cause"], causes.values(), strict=True):
        assert re.search(f"Jobstats summary .*(?:{pattern})", cause)


def test_delimiter_in_the_adjacent_comment_leaves_the_summary_valid(load_lines):
    lines = [
        f"{number}|{comment}|a|b|COMPLETED" for number, comment in enumerate([encode_summary(BUSY_NODE), "JS1:None"])
    ]
    jobs = load_lines("JobID|AdminComment|Comment|State", *lines).jobs()
    assert jobs["gpu_efficiency"].to_list() == [0.6, None]


def test_json_has_the_summary_the_comment_and_the_reason(load_lines):
    job = {
        "job_id": 1,
        "state": {"current": ["COMPLETED"], "reason": "Dependency"},
        "time": {"start": 1_800_000_000, "end": 1_800_003_600},
        "comment": {"administrator": encode_summary(BUSY_NODE), "job": "rule_bwa_map_wildcards_A_1"},
    }
    jobs = load_lines(json.dumps({"jobs": [job]})).jobs()
    columns = "gpus gpu_efficiency workflow_step workflow_wildcards pending_reason"
    assert select_rows(jobs, columns) == [(2, 0.6, "bwa_map", "A_1", "Dependency")]


def test_store_takes_a_late_summary_and_keeps_it(write_file, tmp_path):
    early_export = write_file(HEADER, format_job("", state="TIMEOUT"))
    late_export = write_file(HEADER, format_job(encode_summary(BUSY_NODE), state="TIMEOUT"))
    store = tmp_path / "store"
    for export in (early_export, late_export, early_export):
        corehours.import_into(store, export, timezone="UTC")
    jobs = corehours.load(store).jobs()
    assert select_rows(jobs, f"gpu_efficiency {CPU_COLUMNS}") == [(0.6, 7200.5, True, 6 * GIB, "job")]


def test_exported_jobs_keep_the_use_of_each_node(load_lines, tmp_path):
    jobs = load_lines(HEADER, format_job(encode_summary(BUSY_NODE, IDLE_NODE), nodes=2)).jobs()
    jobs.write_csv(tmp_path / "jobs.csv")
    columns = f"{GPU_COLUMNS} unused_nodes node_usage"
    assert select_rows(corehours.load(tmp_path / "jobs.csv").jobs(), columns) == select_rows(jobs, columns)


def test_energy_estimate_uses_the_mean_load(load_lines, write_file):
    node_group = {"nodes": "g0", "cores": 4, "idle_watts": 100, "peak_watts": 100}
    node_group |= {"gpus": 2, "gpu_idle_watts": 50, "gpu_peak_watts": 550}
    site = write_file(json.dumps({"clusters": {"orion": {"node_groups": [node_group]}}}), name="site.yaml")
    jobs = load_lines(HEADER, format_job(encode_summary(BUSY_NODE)), site=site).jobs()
    assert jobs["energy_kwh"].to_list() == [pytest.approx(0.8)]  # 100 W + 2 x (50 W + 0.6 x 500 W)
