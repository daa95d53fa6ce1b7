"""Deleting rows, and keeping command lines out of a store."""

import json
import shutil

import polars as pl
import pytest

import corehours
from corehours import UsageError
from corehours.store.command_lines import remove_command_lines
from support.samples import CORPUS, ROOT, format_timestamp
from support.scheduler_logs import format_pbs_record

FIXTURES = ROOT / "tests" / "compatibility" / "release-0.1"
SECRET = "hunter2"

pytestmark = pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def is_on_disk(text, store):
    contents = (
        pl.read_parquet(path).write_json() if path.suffix == ".parquet" else path.read_text()
        for path in store.rglob("*")
        if path.is_file()
    )
    return any(text in content for content in contents)


@pytest.fixture
def logs_with_secrets(write_file):
    class_ad = {"ClusterId": 1, "ProcId": 0, "JobStatus": 4, "Owner": "ada", "QDate": 1, "Cmd": "/bin/a"}
    class_ad |= dict.fromkeys(("Arguments", "Args", "Environment", "orig_environment"), SECRET)
    time_report = next(path for path in sorted((CORPUS / "gnutime").iterdir()) if "being timed" in path.read_text())
    return [
        write_file("JobID|State|SubmitLine", f"1|COMPLETED|sbatch --export=KEY={SECRET} a.sh"),
        write_file(
            format_pbs_record(0, "E", f"user=ada Exit_status=0 Submit_arguments={SECRET} Variable_List={SECRET}")
        ),
        write_file(json.dumps([class_ad], indent=1)),
        write_file(time_report.read_text().replace('being timed: "', f'being timed: "curl -u {SECRET} ')),
    ]


def test_command_lines_are_stored_only_on_request(store, logs_with_secrets, tmp_path):
    corehours.import_into(store, *logs_with_secrets)
    assert not is_on_disk(SECRET, store)
    assert "curl" in corehours.load(store).jobs()["name"]
    for index, log in enumerate(logs_with_secrets):
        corehours.import_into(tmp_path / f"store{index}", log, keep_commands=True)
        assert is_on_disk(SECRET, tmp_path / f"store{index}")


@pytest.mark.slow
def test_redact_removes_command_lines_from_every_file(store, logs_with_secrets, run_cli):
    for log in logs_with_secrets[:2]:
        corehours.import_into(store, log, keep_commands=True)
    shutil.copy(min(store.glob("jobs/*.parquet")), store / "jobs" / "unlisted.parquet")
    corehours.import_into(store, *logs_with_secrets, keep_commands=True)
    expected = corehours.load(store).jobs().drop("name")
    assert {"removed_column": "slurm_submitline"} in run_cli("store", "redact", store, "--output=json").rows
    assert not is_on_disk(SECRET, store)
    assert corehours.load(store).jobs().drop("name").equals(expected)
    assert (store / "jobs" / "unlisted.parquet").exists()
    with pytest.raises(UsageError, match="cannot be undone"):
        corehours.undo_store_changes(store)


def test_redact_removes_the_measured_commands_of_a_released_store(store):
    shutil.copytree(FIXTURES / "store", store)
    assert "measure_command" in corehours.redact_store(store)["removed_column"]
    assert not any("measure_command" in pl.read_parquet_schema(path) for path in store.glob("jobs/*.parquet"))


@pytest.mark.parametrize(
    ("command", "expected_name"),
    [("a.out", "a.out"), (f"KEY='x {SECRET} y' /bin/run -p {SECRET}", "run"), (f"KEY=a/{SECRET};run", None)],
)
def test_name_that_is_the_command_line_becomes_the_program(command, expected_name):
    jobs = pl.DataFrame({"name": [command, "my job"], "lsf_jobname": [command, "my job"], "lsf_command": command})
    assert remove_command_lines(jobs).rows() == [(expected_name, expected_name), ("my job", "my job")]


@pytest.mark.parametrize(
    ("filters", "expected_ids"),
    [
        ({"user": "ada"}, ["2", "4"]),
        ({"where": "slurm_qos = 'low'"}, ["1", "2", "3"]),
        ({"until": format_timestamp(250), "user": "bob"}, ["1", "3", "4"]),
        ({"user": "nobody"}, ["1", "2", "3", "4"]),
    ],
)
def test_selected_jobs_are_deleted(filters, expected_ids, store, write_file, monkeypatch):
    monkeypatch.setattr("corehours.store.clustering.ROWS_PER_FILE", 2)
    records = [
        f"{number}|COMPLETED|{user}|{qos}|{format_timestamp(number * 100)}|{format_timestamp(number * 100 + 9)}"
        for number, user, qos in [(1, "ada", "a"), (2, "bob", "a"), (3, "ada", "a"), (4, "bob", "low")]
    ]
    corehours.import_into(store, write_file("JobID|State|User|QOS|Start|End", *records), timezone="UTC")
    assert corehours.delete_from_store(store, timezone="UTC", **filters).row(0) == ("jobs", 4 - len(expected_ids))
    assert corehours.load(store).jobs()["job_id"].to_list() == expected_ids


def test_purge_removes_deleted_rows_from_the_disk(store, write_file, run_cli):
    corehours.import_into(store, write_file("JobID|State|User", "1|COMPLETED|lovelace", "2|COMPLETED|bob"))
    assert run_cli("store", "delete", store).exit_status == 2
    assert run_cli("store", "delete", store, "--user=lovelace").exit_status == 0
    assert is_on_disk("lovelace", store)
    assert run_cli("store", "delete", store, "--user=lovelace", "--purge").exit_status == 0
    assert not is_on_disk("lovelace", store)


@pytest.mark.slow
def test_sessions_results_and_counters_are_deleted(store):
    shutil.copytree(FIXTURES / "store", store)
    run_ids = corehours.load(store).table("results")["run"].unique().to_list()
    assert corehours.delete_from_store(store, session="*").row(0) == ("sessions", 2)
    assert corehours.delete_from_store(store, run=run_ids)["deleted"][0] > 0
    corehours.delete_from_store(store, where="1 = 1 OR cores > 0", purge=True)
    assert list(store.rglob("*.parquet")) == []
