import pytest

import corehours
from support.report_sources import THREE_JOBS


def test_records_have_relative_times_per_core_cpu_time_and_numbered_names(load_lines, tmp_path):
    load_lines(*THREE_JOBS).export(path := tmp_path / "jobs.swf", to="swf")
    assert path.read_text().splitlines() == [
        "; Version: 2.2",
        "; MaxJobs: 3",
        "; MaxRecords: 3",
        "; UnixStartTime: 1704067140",
        "1 0 60 7200 4 7200 -1 4 -1 -1 1 1 -1 1 1 -1 -1 -1",
        "2 60 3600 7200 2 3600 -1 2 -1 -1 0 2 -1 2 2 -1 -1 -1",
        "3 6660 600 7200 8 1800 -1 8 -1 -1 1 1 -1 3 1 -1 -1 -1",
    ]


def test_unfinished_job_is_omitted_with_warning(load_lines, tmp_path):
    trace = load_lines(*THREE_JOBS, "4|wait|ada|climate|short|PENDING|1||2024-01-01T00:00:00|Unknown|Unknown|00:00:00")
    with pytest.warns(corehours.CorehoursWarning, match="1 job omitted"):
        trace.export(path := tmp_path / "jobs.swf", to="swf")
    assert "; MaxJobs: 3\n" in path.read_text()


def test_source_without_timestamps_is_rejected_and_writes_no_file(load_lines, tmp_path):
    trace = load_lines("JobID|State|NCPUS|Elapsed", "1|COMPLETED|4|01:00:00")
    with pytest.raises(corehours.UsageError, match="requires submit or start times"):
        trace.export(path := tmp_path / "jobs.swf", to="swf")
    assert not path.exists()
