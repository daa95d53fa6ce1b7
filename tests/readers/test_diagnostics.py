"""The errors and warnings for files that cannot be read, or can be read only in part."""

import gzip
import re

import pytest

import corehours
from support.samples import LAB, MONTH_END

FIVE_JOBS = MONTH_END.read_bytes()
UNREADABLE_FILES = {
    "empty": (b"", "empty"),
    "blank": (b"\n \n", "empty"),
    "binary": (b"\x7fELF\0\0\1", "binary"),
    "UTF-16 without a BOM": (FIVE_JOBS.decode().encode("utf-16-le"), "UTF-8"),
    "prose": (b"Dear all,\nthe cluster is down.\n", "unknown format"),
    "unrelated table": (b"name,age\nada,36\n", "unknown format"),
    "truncated gzip": (gzip.compress(FIVE_JOBS, mtime=0)[:-30], "truncated"),
    "truncated zip": (b"PK\3\4 and no more", "truncated"),
    "truncated JSON": ((LAB / "sacct.json").read_bytes()[:9000], "truncated"),
    "JSON with an error": (b'{"errors": [{"description": "no database"}], "jobs": []}', "no database"),
    "squeue JSON": (b'{"jobs": [{"job_id": 1, "job_state": "RUNNING"}]}', "squeue"),
    "truncated first record": (b"JobID|State|Elapsed\n1|COMP", "line 2: truncated record: expected 3 fields, found 2"),
    "truncated scontrol": (b"JobId=1 JobName=x\n   UserId=ada(1) GroupId=g(1)\n", "line 1: truncated"),
    "only steps": (b"JobID|State\n1.batch|FAILED\n", "line 2: .*step"),
    "two headers": (b"JobID|State\n1|FAILED\nJobID|User\n2|ada\n", "line 3: .*second header"),
}


@pytest.mark.parametrize(("content", "expected_cause"), UNREADABLE_FILES.values(), ids=UNREADABLE_FILES)
def test_error_names_file_and_cause(content, expected_cause, write_file, run_cli):
    path = write_file(content)
    exit_status, stdout, stderr = run_cli("usage", path)
    assert (exit_status, stdout) == (2, "")
    assert str(path) in stderr
    assert re.search(expected_cause, stderr.replace(str(path), ""))


def test_file_with_only_header_warns(write_file, run_cli):
    assert "no jobs or events" in run_cli("usage", write_file("JobID|State|Elapsed")).stderr


def test_parse_errors_are_reported_and_valid_records_are_read(write_file, run_cli):
    path = write_file(
        "a title",
        "JobID|State|Elapsed|ReqMem|MaxRSS",
        "1|REQUEUED|00:01:00|lots|",
        "1|COMPL",
        "1.batch|COMPLETED|00:01:00||9G",
        "3|COMPLETED|soon|1G|",
        "what is this",
    )
    result = run_cli("jobs", path, "--output=json")
    assert [(row["job_id"], row["requested_memory"], row["max_used_memory"]) for row in result.rows] == [
        ("1", None, None)
    ]
    assert f"{path}, line 3: reqmem cannot be 'lots'" in result.stderr
    assert [row["line"] for row in run_cli("info", path, "--damaged", "--output=json").rows] == [3, 4, 6, 7]
    assert run_cli("info", path, "--output=json").rows[0]["damaged"] == 4
    assert run_cli("jobs", path, "--strict").exit_status == 2


def test_log_without_final_newline_warns_of_truncation(write_file, run_cli):
    assert "line 6: the file stops without a line end" in run_cli("jobs", write_file(FIVE_JOBS[:-3])).stderr


@pytest.mark.parametrize(
    "header",
    [
        "JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME",
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)",
    ],
)
def test_default_queue_listing_is_rejected_with_advice(load_lines, header):
    with pytest.raises(corehours.InputError, match=r"sacct.*bjobs -l"):
        load_lines(header, "7       ada     RUN   normal     login       cn1         md         Jan  5 10:00")


def test_column_hint_is_shown_only_for_its_format(load_lines):
    with pytest.raises(corehours.UsageError, match="sacct"):
        load_lines("JobID|State|Elapsed|NCPUS", "1|COMPLETED|00:01:00|2").usage(every="day")
    with pytest.raises(corehours.UsageError) as error:
        load_lines("1 10 5 60 2 -1 -1 2 -1 -1 1 -1 -1 -1 -1 -1 -1 -1").usage(every="day")
    assert "sacct" not in str(error.value)
