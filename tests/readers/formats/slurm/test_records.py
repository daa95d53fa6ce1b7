"""How sacct's field values become job columns, whichever format supplied them."""

import polars as pl
import pytest

import corehours
from corehours import CorehoursWarning, InputError
from corehours.readers.formats.slurm.record_syntax import RecordSyntax
from support.samples import GIB, LAB, format_timestamp, select_rows


def load_jobs(load_lines, header, records):
    """Load `records` under `header`, with a distinct JobID prepended to each."""
    return load_lines(f"JobID|{header}", *(f"{job_id}|{record}" for job_id, record in enumerate(records, 1))).jobs()


def test_duration_formats(load_lines):
    expected = {
        "00:07": 7,
        "58:10.420": 3490.42,
        "1:02:03": 3723,
        "100:00:00": 360_000,
        "2-01:02:03": 176_523,
        "1-02:03": 86_523,
        "UNLIMITED": None,
        "INVALID": None,
    }
    assert load_jobs(load_lines, "Elapsed", expected)["duration"].to_list() == list(expected.values())


def test_memory_request_formats(load_lines):
    expected = {
        "1Gc": 8 * GIB,
        "1Gn": 2 * GIB,
        "1.50T": 1536 * GIB,
        "1024": 1024,
        "0n": None,
        "0?": None,
        "2147484672Mn": 8 * GIB,
        "18446744073709551616.00M": None,
    }
    jobs = load_jobs(load_lines, "NCPUS|NNodes|ReqMem", (f"8|2|{request}" for request in expected))
    assert jobs["requested_memory"].to_list() == list(expected.values())


def test_state_and_exit_status(load_lines):
    expected = {
        "CANCELLED by 5|0:15": ("cancelled", None, 15),
        "OUT_OF_MEMORY|0:125": ("out_of_memory", None, None),
        "DEADLINE|1:0": ("timeout", 1, None),
        "SUSPENDED|0:0": ("running", None, None),
        "EXPEDITING|0:0": ("pending", None, None),
        "NEW_WORD|0:0": ("unknown", 0, None),
        "|3:0": ("failed", 3, None),
        "RE+|0:0": ("unknown", 0, None),
    }
    jobs = load_jobs(load_lines, "State|ExitCode", expected)
    assert select_rows(jobs, "state exit_code signal") == list(expected.values())


def test_array_range_expands_to_one_row_per_task(load_lines):
    jobs = load_lines("JobID|State", "5_[1-7:3,10%2]|PENDING", "5_0|RUNNING").jobs()
    assert jobs["job_id"].to_list() == ["5_1", "5_4", "5_7", "5_10", "5_0"]


def test_truncated_array_range_is_reported(load_lines):
    with pytest.warns(CorehoursWarning, match="incomplete"):
        assert load_lines("JobID|State", "5_[1,3,...]|PENDING").jobs()["job_id"].to_list() == ["5_1", "5_3"]


def test_array_range_over_the_limit_is_rejected(load_lines):
    with pytest.raises(InputError, match=r"line 2: .*10,000,000"):
        load_lines("JobID|State", "5_[1-999999999]|PENDING")


def test_job_recorded_in_every_format_is_one_row():
    names = ["sacct-wide.txt", "sacct.json", "scontrol-show-job.txt", "jobcomp.log", "sacct-allocations.txt"]
    jobs = corehours.load(*(LAB / name for name in names), timezone="UTC").filter(job="15,8").jobs()
    assert select_rows(jobs, "job_id gpus stdout_path") == [
        ("8", None, "/home/ada/runs/slurm-8.out"),
        ("15", 4, "/home/ada/runs/slurm-15.out"),
    ]


def test_placeholder_job_record_has_no_node_list(load_lines):
    header = "JobName|Partition|State|Elapsed|NNodes|NodeList"
    jobs = load_jobs(load_lines, header, ["allocation||COMPLETED|00:00:01|3|cn1"])
    assert select_rows(jobs, "nodes node_list") == [(3, None)]


def test_federated_job_counts_on_the_cluster_where_it_ran(load_lines):
    trace = load_lines("JobID|Cluster|State|Elapsed|NCPUS", "7|home|REVOKED|01:00:00|4", "7|away|COMPLETED|01:00:00|4")
    assert select_rows(trace.usage(by="cluster"), "cluster core_hours") == [("away", 4), ("home", 0)]


def test_job_cancelled_with_zero_cpus_never_started(load_lines):
    times = "|".join(map(format_timestamp, (0, 60, 60)))
    jobs = load_jobs(load_lines, "State|Submit|Start|End|AllocCPUS", [f"CANCELLED|{times}|0", f"CANCELLED|{times}|2"])
    assert jobs["wait"].to_list() == [None, 60]
    assert load_jobs(load_lines, "State|AllocCPUS", ["CANCELLED|0", "DEADLINE|0"])["cores"].to_list() == [None, None]


def test_blue_gene_block_is_not_counted_as_one_node(load_lines):
    record = f"1|{format_timestamp(0)}|{format_timestamp(9)}|2K|bgq[0000x0011]"
    assert load_lines("JobID|Start|End|NNodes|NodeList", record).concurrency(count="nodes")["count"].max() == 2048


def test_job_that_never_started_has_its_request_or_null(load_lines):
    expected = {
        "96|2|cpu=2,node=1|cpu=96,mem=9G,node=2,gres/gpu=4": (2, 1, None, None),
        "96|2||cpu=96,node=2": (None, None, None, None),
        "0|0||": (None, None, None, None),
        "4|1||": (4, 1, None, None),
    }
    records = (f"{job_id}|PENDING|{record}" for job_id, record in enumerate(expected, 1))
    jobs = load_lines("JobID|State|NCPUS|NNodes|ReqTRES|AllocTRES", *records).jobs(all_columns=True)
    assert select_rows(jobs, "cores nodes gpus allocated_memory") == list(expected.values())


@pytest.mark.parametrize(
    ("file_name", "expected"), [("sacct-wide.txt", GIB), ("sacct.json", GIB), ("jobcomp.log", None)]
)
def test_allocated_memory_is_read_where_recorded(file_name, expected):
    jobs = corehours.load(LAB / file_name, job="4").jobs(all_columns=True)
    assert select_rows(jobs, "requested_memory allocated_memory") == [(GIB, expected)]


def test_output_pattern_is_expanded(load_lines):
    expected = {
        "1|1|slurm-%j.out": "/work/slurm-1.out",
        "2|2|/logs/%u/%x-%4j-100%%-%q": "/logs/ada/$1%j-0002-100%-%q",
        "3_7|4|%A_%3a.%j": "/work/3_007.4",
        "3_[8]|3|%j.out": None,
        "5|5|\\%j": "/work/%j",
        "6|6|%N.out": None,
        "7|7|": None,
    }
    records = (f"{record}|ada|$1%j|/work" for record in expected)
    jobs = load_lines("JobID|JobIDRaw|StdOut|User|JobName|WorkDir", *records).jobs()
    assert jobs["stdout_path"].to_list() == list(expected.values())


def test_user_name_in_state_does_not_take_a_delimiter():
    syntax = RecordSyntax(("jobid", "jobname", "state", "stderr", "stdin", "stdout"), "@@", 0, is_padded=False)
    lines = pl.Series(["1@@a @@ b@@CANCELLED by root@@@@/dev/null@@out@@put"])
    assert syntax.match_records(lines, ["state", "stdin"]).select("jobname", "state", "stdin", "stdout").rows() == [
        ("a @@ b", "CANCELLED by root", "/dev/null", "out@@put")
    ]
