"""Statements. `support.documents` has the jobs and their core hours."""

from datetime import datetime
from pathlib import Path

import pytest

import corehours
from support.documents import JOBS, find_cards, find_table, find_texts, read_content, read_sheet, write_centre

pytestmark = pytest.mark.filterwarnings("ignore:`cost` excludes")


@pytest.fixture
def write_statements(tmp_path):
    def write_statements(column, *, filters=frozendict(), anonymize=False, name="statements", **centre):
        """Write the statements of the centre into the directory `name`, and return that with the result."""
        source, site = write_centre(tmp_path / f"{name}-input", **centre)
        trace = corehours.load(source, site=site, all_columns=True).filter(**filters)
        return tmp_path / name, trace.report(tmp_path / name, split_by=column, anonymize=anonymize)

    return write_statements


def test_statement_has_the_figures_of_its_owner(write_statements):
    directory, statements = write_statements("department", filters={"period": "2026Q2"})
    assert statements.select("department", "core_hours", "html_file").rows() == [
        ("Earth", 3960, str(directory / "Earth.html")),
        ("secretmaterials", 24, str(directory / "secretmaterials.html")),
        (None, 24, str(directory / "no-department.html")),
    ]
    page = (directory / "Earth.html").read_text()
    assert find_texts(page, "h1") == ["Statement for department Earth"]
    assert "2026-Q2: 2026-04-01 to 2026-06-30" in page
    cards = find_cards(page)
    assert cards["Cost"] == ["49.20 EUR", "120 core hours have no price"]
    assert cards["Job energy"] == ["198 kWh", "100% estimated"]
    assert [list(row.values()) for row in find_table(page, "Prices applied")] == [
        ["queue batch", "-", "2026-05-01", "2,880", "core hours", "0.01 EUR", "28.80 EUR"],
        ["queue batch", "2026-05-01", "-", "960", "core hours", "0.02125 EUR", "20.40 EUR"],
        ["jobs without a price", "-", "-", "120", "core hours", "-", "-"],
    ]
    assert {row["Account"]: row["Used"] for row in find_table(page, "Allocations")} == {
        "climate": "4,848",
        "Earth": "4,968",
    }
    workbook = directory / "Earth.xlsx"
    jobs = [(job["name"], job["start_time (UTC)"], job["core_hours"]) for job in read_sheet(workbook, "Jobs")]
    assert jobs == [("model", datetime(2026, 3, 22), 3840), ("=tides()", datetime(2026, 6, 1), 120)]
    for title in ("Summary", "Prices applied", "Usage by month", "Usage by account", "Usage by user", "Jobs"):
        assert sum(row["cost (EUR)"] or 0 for row in read_sheet(workbook, title)) == pytest.approx(49.2)


@pytest.mark.parametrize("column", ["account", pytest.param("user", marks=pytest.mark.slow)])
def test_statement_names_no_other_owner(write_statements, column):
    filters = {"account": "climate,secretsteel", "where": "name <> 'secretname'"}
    directory, _ = write_statements(column, filters=filters)
    statement_paths = [path for path in directory.iterdir() if not path.name.startswith("secret")]
    assert len(statement_paths) == 2
    for path in statement_paths:
        content = read_content(path)
        assert b"climate" in content
        # These are the other owner's price and allocation, and the allocation that the department shares.
        assert not [text for text in (b"secret", b"pytest", b"0.777", b"98765", b"43210") if text in content]


@pytest.mark.slow
def test_statement_does_not_depend_on_other_owners_jobs(write_statements):
    other_job = ("9", "other", "joan", "ocean", "batch", "2026-06-28T00:00", "2026-07-01T00:00", 3)
    first, _ = write_statements("account", name="first")
    second, _ = write_statements("account", name="second", jobs=[other_job, *JOBS[:2]])
    for name in ("climate.html", "climate.xlsx"):
        assert read_content(first / name) == read_content(second / name)


@pytest.mark.slow
def test_dated_attribute_divides_a_job_between_statements(write_statements):
    projects = "account,department,since,until\nclimate,Earth,,2026-04-01\nclimate,Physics,2026-04-01,\n"
    directory, _ = write_statements("department", projects=projects)
    hours = {path.stem: [job["core_hours"] for job in read_sheet(path, "Jobs")] for path in directory.glob("*.xlsx")}
    assert hours == {"Earth": [960, 48], "Physics": [3840], "no-department": [120, 24, 24]}
    assert "5,000" not in (directory / "Physics.html").read_text()  # Both departments used that allocation.


@pytest.mark.slow
def test_anonymize_covers_content_and_file_names(write_statements):
    directory, statements = write_statements("department", anonymize=True)
    assert statements["core_hours"].to_list() == [4968, 24, 24]
    assert {path.stem for path in directory.iterdir()} == {"department1", "department2", "no-department"}
    for path in directory.iterdir():
        assert not [name for name in (b"secret", b"climate", b"Earth", b"grace") if name in read_content(path)]


def test_any_owner_gets_its_own_files_in_the_directory(run_cli, write_file, tmp_path):
    accounts = ["../x", "a/b", "A-B", "<img src=x>", ""]
    lines = (f"{cores}|{account}|COMPLETED|{cores}|01:00:00" for cores, account in enumerate(accounts, 1))
    source = write_file("JobID|Account|State|NCPUS|Elapsed", *lines)
    directory = tmp_path / "new" / "statements"
    rows = run_cli("report", source, "--split-by=account", "-o", directory, "--output=json").rows
    assert {Path(row[key]) for row in rows for key in ("html_file", "xlsx_file")} == set(directory.iterdir())
    assert len({path.name.lower() for path in directory.parent.rglob("*.*")}) == 10
    hours = {row["account"]: read_sheet(row["xlsx_file"], "Summary")[0]["core_hours"] for row in rows}
    assert hours == {"../x": 1, "a/b": 2, "A-B": 3, "<img src=x>": 4, None: 5}
    assert not any("<img" in path.read_text() for path in directory.glob("*.html"))


def test_scheduler_field_can_split_but_not_be_anonymized(run_cli, write_file, tmp_path):
    source = write_file("JobID|WCKey|State|NCPUS|Elapsed", "1|grant7|COMPLETED|1|01:00:00")
    arguments = ["report", source, "--split-by=slurm_wckey", "-o", tmp_path / "statements", "--output=json"]
    assert [row["slurm_wckey"] for row in run_cli(*arguments).rows] == ["grant7"]
    assert "--anonymize does not replace the values of slurm_wckey" in run_cli(*arguments, "--anonymize").stderr


def test_files_of_an_earlier_run_are_kept_and_reported(load_lines, tmp_path):
    (tmp_path / "gone.html").write_text("earlier")
    with pytest.warns(corehours.CorehoursWarning, match="also has 1 older file, such as gone.html"):
        load_lines("JobID|Account|State|NCPUS|Elapsed", "1|a|COMPLETED|1|01:00:00").report(tmp_path, split_by="account")
    assert (tmp_path / "gone.html").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["--split-by=acount", "-o", "out"], "did you mean account"),
        (["--split-by=user", "-o", "out"], "no selected job has a value in that column"),
        (["--split-by=account", "--state=failed", "-o", "out"], "no job is selected"),
        (["--split-by=account", "-o", "out.html"], "--split-by writes a directory"),
        (["--split-by=account", "-o", "log.txt"], "--split-by writes a directory"),
        (["--output=csv", "-o", "out.html"], "--output formats the list of statements"),
    ],
)
def test_invalid_arguments_write_nothing(run_cli, write_file, tmp_path, monkeypatch, arguments, expected_error):
    monkeypatch.chdir(tmp_path)
    source = write_file("JobID|Account|State|NCPUS|Elapsed", "1|a|COMPLETED|1|01:00:00", name="log.txt")
    result = run_cli("report", source, *arguments)
    assert result.exit_status == 2
    assert expected_error in result.stderr
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.slow
@pytest.mark.parametrize("column", ["department", "cores", "started"])
def test_jobs_are_the_same_in_any_batches_of_owners(write_statements, monkeypatch, column):
    def read_jobs(name):
        _, statements = write_statements(column, name=name)
        return [read_sheet(Path(file), "Jobs") for file in statements["xlsx_file"]], statements["jobs"].to_list()

    expected_jobs, job_counts = read_jobs("whole")
    assert list(map(len, expected_jobs)) == job_counts
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "1")
    assert read_jobs("batches") == (expected_jobs, job_counts)


def test_a_statement_with_too_many_jobs_is_refused_before_any_is_written(write_statements, monkeypatch, tmp_path):
    monkeypatch.setattr("corehours.report.statements._MAX_JOBS", 1)
    with pytest.raises(corehours.UsageError, match="the limit is 1, so select a shorter"):
        write_statements("department")
    assert not (tmp_path / "statements").exists()
