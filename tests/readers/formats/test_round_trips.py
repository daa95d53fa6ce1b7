"""A generated workload reads back from every format, also after an editor or a terminal has changed the file."""

import re
import warnings
from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours import CorehoursWarning
from support.workloads import FORMAT_WRITERS, format_arc_diag, format_sge_qstat_xml, generate_workload

pytestmark = pytest.mark.slow

JOBS = list(generate_workload(1, 150))


def build_expected_row(job):
    return {
        "submit_time": datetime.fromtimestamp(job.submit, UTC),
        "start_time": datetime.fromtimestamp(job.start, UTC),
        "end_time": datetime.fromtimestamp(job.end, UTC),
        "name": job.name,
        "user": job.user,
        "state": "failed" if job.exit_code else "completed",
        "exit_code": job.exit_code,
        "cores": job.cores,
        "duration": job.duration,
        "used_cpu_time": job.cpu_seconds,
    }


def assert_matches_workload(jobs, columns):
    expected_rows = map(build_expected_row, JOBS)
    assert jobs.select(columns).to_dicts() == [{name: row[name] for name in columns} for row in expected_rows]


def pad_lines(text):
    """Pad each line to 79 columns, as copying from a terminal does."""
    return re.sub(r"(?m)^(.{0,78})$", lambda match: match[1].ljust(79), text).rstrip(" ")


@pytest.mark.parametrize("format_name", FORMAT_WRITERS)
def test_workload_round_trips_however_the_file_was_saved(format_name, write_file, subtests):
    def load_text(text):
        return corehours.load(write_file(text.encode(), name="jobs"), timezone="UTC")

    writer = FORMAT_WRITERS[format_name]
    text = writer.write(JOBS)
    trace = load_text(text)
    expected = trace.jobs()
    assert trace.info()["format"].to_list() == [format_name]
    columns = [name for name in build_expected_row(JOBS[0]) if name not in writer.missing_columns]
    assert_matches_workload(expected, columns)

    with subtests.test("two outputs concatenated, with a BOM and CRLF"):
        concatenated = writer.write(JOBS[:5]) + writer.write(JOBS[5:])
        assert_frame_equal(load_text("\ufeff" + concatenated.replace("\n", "\r\n")).jobs(), expected)
    with subtests.test("CR line endings, between blank lines"):
        assert_frame_equal(load_text(f"\n \n{text}\n\n \n".replace("\n", "\r")).jobs(), expected)
    with subtests.test("padded lines below a shell prompt"), warnings.catch_warnings():
        # An accounting log holds only records, so there the prompt is a parse error.
        warnings.filterwarnings("ignore", ".*, line 1: ", CorehoursWarning)
        assert_frame_equal(load_text(pad_lines(f"[ada@login ~]$ cat jobs\n{text}")).jobs(), expected)


def test_workload_round_trips_through_arc_diag_files(write_file, tmp_path):
    for job in JOBS:
        write_file(format_arc_diag(job).encode(), name=f"{job.number}.diag")
    jobs = corehours.load(tmp_path, timezone="Asia/Tokyo").jobs().sort(pl.col("job_id").cast(int))
    columns = ["state", "exit_code", "cores", "start_time", "end_time", "duration", "used_cpu_time"]
    assert_matches_workload(jobs, columns)


def test_workload_round_trips_through_sge_qstat(write_file):
    jobs = corehours.load(write_file(format_sge_qstat_xml(JOBS).encode()), timezone="UTC").jobs()
    assert_matches_workload(jobs.filter(state="running"), ["name", "user", "cores", "start_time"])
