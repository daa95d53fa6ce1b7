"""Live imports, against a scheduler whose accounting is a list of records."""

from datetime import UTC, datetime, timedelta

import pytest

import corehours
from corehours.schedulers import Scheduler, commands, registry
from support.samples import select_rows

NOW = datetime.now(UTC).replace(microsecond=0)


@pytest.fixture
def import_records(tmp_path, monkeypatch, write_file):
    """Import from an accounting of records (id, state, hours since the start), and return the stored jobs."""

    def import_records(*records):
        def fetch_accounting(query):
            starts = [(job_id, state, NOW - timedelta(hours=hours)) for job_id, state, hours in records]
            lines = [
                f"{job_id}|{state}|{start:%Y-%m-%dT%H:%M:%S}"
                for job_id, state, start in starts
                if (job_id in query.jobs if query.jobs else start >= query.since)
            ]
            return commands.answer(["cat", str(write_file("JobID|State|Start", *lines))])

        scheduler = Scheduler("slurm", "sacct", fetch_accounting)
        monkeypatch.setattr(registry, "find_accounting_scheduler", lambda _: scheduler)
        corehours.import_into(tmp_path / "store")
        return select_rows(corehours.load(tmp_path / "store").jobs(), "job_id state")

    return import_records


@pytest.mark.parametrize(("newest_age", "late_age"), [(0, 5), (100, 90)], ids=["out-of-order", "outage"])
def test_late_record_is_imported(newest_age, late_age, import_records):
    newest_record = ("1", "COMPLETED", newest_age)
    import_records(newest_record)
    assert import_records(newest_record, ("2", "FAILED", late_age)) == [("1", "completed"), ("2", "failed")]


def test_stored_unfinished_job_is_queried_again(import_records):
    assert import_records(("1", "RUNNING", 100), ("2", "COMPLETED", 0)) == [("1", "running"), ("2", "completed")]
    assert import_records(("1", "FAILED", 100), ("2", "COMPLETED", 0)) == [("1", "failed"), ("2", "completed")]
