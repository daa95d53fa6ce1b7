"""sacct's fixed-width table, which truncates long values and marks them with `+`."""

import pytest

from corehours import CorehoursWarning, InputError
from support.samples import GIB, select_rows

TRUNCATION_WARNING = "truncates some values"
TIME_LIMIT_TABLE = [
    "JobID         Timelimit   NodeList",
    "------------ ---------- ----------",
    "7000001      14-00:00:+        cn1",
    "7000001.bat+                   cn1",
    "7000002      Partition+ None assi+",
]


def test_truncated_ids_and_a_number_wider_than_its_column(load_lines):
    lines = [
        "JobID         Partition    Elapsed  AllocCPUS      State        NodeList     MaxRSS ",
        "------------ ---------- ---------- ---------- ---------- --------------- ---------- ",
        "12345678_100        cpu 10-13:27:06          4 OUT_OF_ME+ cn[001,003,005+            ",
        "12345678_10+            10-13:27:06          4  CANCELLED           cn001         2G ",
        "12345678_10+        cpu   00:01:00          2  COMPLETED           cn002",
        "12345678_10+        cpu   00:01:00          2  COMPLETED           cn003",
    ]
    with pytest.warns(CorehoursWarning, match=TRUNCATION_WARNING):
        jobs = load_lines(*lines).jobs()
    assert select_rows(jobs, "duration cores state node_list max_used_memory") == [
        (912_426, 4, "out_of_memory", None, 2 * GIB),
        (60, 2, "completed", "cn002", None),
        (60, 2, "completed", "cn003", None),
    ]


@pytest.mark.parametrize("indent", ["", "  ", "\t"])
def test_unambiguous_truncated_values_are_restored_without_warning(indent, load_lines):
    jobs = load_lines(*(indent + line for line in TIME_LIMIT_TABLE), "```").jobs()
    assert select_rows(jobs, "job_id requested_walltime node_list") == [
        ("7000001", 14 * 86_400, "cn1"),
        ("7000002", None, None),
    ]


def test_second_table_must_have_the_same_widths(load_lines):
    assert load_lines(*TIME_LIMIT_TABLE, *TIME_LIMIT_TABLE).jobs().height == 2
    narrower_table = [
        "JobID     Timelimit   NodeList",
        "-------- ---------- ----------",
        "7          01:00:00        cn1",
    ]
    with pytest.raises(InputError, match="line 7: a second table"):
        load_lines(*TIME_LIMIT_TABLE, *narrower_table)


def test_truncated_id_below_its_job_is_a_step(load_lines):
    lines = ["JobID           JobName", "------------ ----------", "7000001_100         fit", "7000001_100+     python"]
    with pytest.warns(CorehoursWarning, match=TRUNCATION_WARNING), pytest.warns(match="steps may be counted as jobs"):
        assert load_lines(*lines).jobs()["name"].to_list() == ["fit"]


def test_truncated_reqtres_still_identifies_a_job(load_lines):
    lines = ["JobID           ReqTRES", "------------ ----------", "7            billing=1+", "70000001_10+ billing=1+"]
    with pytest.warns(CorehoursWarning, match=TRUNCATION_WARNING):
        assert select_rows(load_lines(*lines).jobs(), "job_id cores") == [("7", None), ("70000001_10+", None)]


@pytest.mark.filterwarnings("ignore:.*truncate")
def test_raw_id_identifies_a_step_whose_id_is_truncated(load_lines):
    lines = ["JobID        JobIDRaw", "------------ --------", "70000001_10+ 8       ", "70000001_10+ 8.0     "]
    assert load_lines(*lines).jobs().height == 1
