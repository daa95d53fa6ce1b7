"""The output of `corehours jobs` is a source."""

import csv
import gzip
import random
import shutil
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import corehours
from corehours import CorehoursWarning, InputError
from corehours.model.schema import COMMON_JOB_COLUMNS
from corehours.model.table_registry import TABLES
from corehours.output import serializers
from corehours.readers import blocks
from support.mutations import MUTATIONS, load_source
from support.samples import CORPUS, LAB, select_rows

LOG = LAB / "sacct-wide.txt"
SOURCES = [
    LOG,
    LAB / "scontrol-show-job.txt",
    CORPUS / "sge-lab" / "accounting",
    CORPUS / "gnutime" / "appended.txt",
    CORPUS / "kronos" / "nested",
]
# The default columns of release 0.1.
RELEASE_COLUMNS = [
    *COMMON_JOB_COLUMNS,
    *("wait", "core_hours", "cpu_efficiency", "memory_efficiency", "time_efficiency", "source"),
]


def read_jobs(*sources, **options):
    trace = corehours.load(*sources, **{"timezone": "America/New_York", **options})
    return trace.jobs(all_columns=options.get("all_columns", False)).drop("source")


def export_jobs(jobs, path):
    with path.open("wb") as stream:
        serializers.SERIALIZERS[path.suffix[1:]]([jobs], stream)
    return path


def rewrite_csv(path, change_cell, delimiter=","):
    """Save the CSV file at `path` again, with `change_cell(column, text)` in place of each cell."""
    header, *rows = csv.reader(path.read_text().splitlines())
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        changed_rows = ([change_cell(*cell) for cell in zip(header, row, strict=True)] for row in rows)
        csv.writer(stream, delimiter=delimiter).writerows([header, *changed_rows])
    return path


@pytest.fixture(scope="module")
def jobs():
    return corehours.load(LOG, timezone="UTC").jobs()


@pytest.mark.parametrize("extension", ["csv", "parquet", "json"])
@pytest.mark.parametrize("source", [LOG, *(pytest.param(source, marks=pytest.mark.slow) for source in SOURCES[1:])])
def test_export_with_all_columns_round_trips(source, extension, tmp_path):
    expected = corehours.load(source, timezone="Asia/Tokyo", all_columns=True).jobs(all_columns=True)
    path = export_jobs(expected, tmp_path / f"jobs.{extension}")
    assert_frame_equal(read_jobs(path, all_columns=True), expected.drop("source"), check_exact=True)


@pytest.mark.parametrize("extension", ["parquet", pytest.param("xlsx", marks=pytest.mark.slow)])
def test_default_export_has_every_recorded_column(extension, tmp_path, run_cli):
    path = tmp_path / f"jobs.{extension}"
    assert run_cli("jobs", LOG, "--timezone", "Asia/Tokyo", "-o", path).exit_status == 0
    columns = [name for name in TABLES["jobs"].columns if name != "source"]
    assert_frame_equal(read_jobs(path)[columns], read_jobs(LOG, timezone="Asia/Tokyo")[columns])


def test_export_of_release_recovers_what_its_derived_columns_show(jobs, tmp_path):
    restored = read_jobs(export_jobs(jobs[RELEASE_COLUMNS], tmp_path / "jobs.csv"))
    columns = [
        name for name in (*RELEASE_COLUMNS, "started", "array_id") if name not in ("source", "memory_efficiency")
    ]
    assert_frame_equal(restored[columns], jobs[columns])
    assert restored["memory_efficiency"].count() == jobs["memory_efficiency"].count() > 0


def test_derived_and_attribute_columns_are_computed_again(jobs, tmp_path, write_file):
    edited = jobs.with_columns(core_hours=1e9, wait=-5.0, cost=7.0, energy_kwh=7.0, department=pl.lit("old"))
    path = export_jobs(edited, tmp_path / "jobs.csv")
    assert_frame_equal(read_jobs(path), jobs.drop("source"))
    assert "department" not in "".join(read_jobs(path, all_columns=True).columns)
    write_file("account,department", *(f"{name},new" for name in jobs["account"].unique()), name="projects.csv")
    site = write_file("attributes: [projects.csv]", name="site.yaml")
    assert set(read_jobs(path, site=site)["department"]) == {"new"}


@settings(max_examples=15)
@given(names=st.lists(st.text("'=@+- \t\",;\n1aé\x01", min_size=1, max_size=5), min_size=30, max_size=30))
@pytest.mark.slow
def test_any_name_survives_csv(names, jobs, tmp_path_factory):
    expected = jobs.head(1).join(pl.DataFrame({"new": names}).with_row_index(), how="cross")
    expected = expected.with_columns(name="new", job_id=pl.col("index").cast(pl.String)).drop("new", "index")
    path = export_jobs(expected, tmp_path_factory.mktemp("names") / "jobs.csv")
    assert read_jobs(path)["name"].to_list() == names


def test_escaped_formula_differs_from_an_apostrophe(jobs, tmp_path):
    names = ["=1+1", "'=1+1", "'quoted'"]
    path = export_jobs(jobs.head(3).with_columns(name=pl.Series(names)), tmp_path / "jobs.csv")
    assert pl.read_csv(path)["name"].to_list() == ["'=1+1", "''=1+1", "'quoted'"]
    assert read_jobs(path)["name"].to_list() == names


def test_quoted_line_break_may_span_blocks(jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    monkeypatch.setattr(blocks, "PIECE_SIZE", 64)
    names = ["line\n" * 200 + "end"] * 3
    path = export_jobs(jobs.head(3).with_columns(name=pl.Series(names)), tmp_path / "jobs.csv")
    path.write_text(path.read_text() + "short,row\n")
    with pytest.warns(CorehoursWarning, match=r"jobs.csv, line 605: expected \d+ fields"):
        assert read_jobs(path)["name"].to_list() == names


def test_export_saved_by_a_german_spreadsheet(jobs, tmp_path):
    def localize(column, text):
        if column.endswith("_time") and text.endswith("Z"):
            return f"{text[8:10]}.{text[5:7]}.{text[:4]} {text[11:19]}"
        if jobs.schema[column].is_numeric() and text:
            return f"{float(text):_.3f}".replace(".", ",").replace("_", ".")
        return {"true": "WAHR", "false": "FALSCH"}.get(text, text)

    path = rewrite_csv(export_jobs(jobs, tmp_path / "jobs.csv"), localize, ";")
    assert_frame_equal(read_jobs(path), jobs.drop("source"))


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        ("start_time", "2027-01-05 18:11", "has lost its seconds"),
        ("start_time", "01/05/2027 18:11:23", "may have the day or the month first"),
        ("requested_memory", "2.74878E+11", "has lost digits"),
        ("job_id", "1.23457E+12", "has lost digits"),
        ("job_id", "7.1", "one may be 7.10"),
    ],
)
def test_value_that_a_spreadsheet_made_ambiguous_is_an_error(column, text, cause, jobs, tmp_path):
    path = export_jobs(pl.concat([jobs.head(1)] * 2), tmp_path / "jobs.csv")
    rewrite_csv(path, lambda name, old_text: text if name == column else old_text)
    with pytest.raises(InputError, match=rf"jobs.csv, line [23]: .*{cause}"):
        corehours.load(path)


def test_ids_that_became_decimal_numbers_are_restored(write_file):
    path = write_file("scheduler;job_id;cores;duration", "htcondor;12;1;5", "htcondor;12,1;1;5", "slurm;13,0;1;5")
    assert read_jobs(path)["job_id"].to_list() == ["12.0", "12.1", "13"]


def test_selected_columns_are_a_source(jobs, tmp_path):
    columns = ["job_id", "user", "state", "start_time"]
    assert_frame_equal(read_jobs(export_jobs(jobs[columns], tmp_path / "jobs.csv"))[columns], jobs[columns])


def test_tables_beside_a_log_change_no_total(jobs, tmp_path):
    other_jobs = jobs.with_columns(job_id="9" + pl.col("job_id"))
    for extension in ("csv", "json", "parquet"):
        export_jobs(other_jobs, tmp_path / f"export.{extension}")
    other_jobs.select("job_id", "cores", "duration").write_csv(tmp_path / "notes.csv")
    (tmp_path / "broken.parquet").write_bytes(b"PAR1\0\0")
    shutil.copy(LOG, tmp_path / "log.txt")
    with pytest.warns(CorehoursWarning, match="skipped 5 files"):
        assert_frame_equal(read_jobs(tmp_path, timezone="UTC"), jobs.drop("source"))


def test_export_does_not_displace_a_log_with_a_prompt(jobs, tmp_path):
    export_jobs(jobs.head(1), tmp_path / "export.parquet")
    (tmp_path / "log.txt").write_text(f"$ sacct -P\n{LOG.read_text()}")
    with pytest.warns(CorehoursWarning, match="export.parquet: a table, so it may repeat jobs"):
        assert read_jobs(tmp_path).height == jobs.height


def test_directory_of_exports_is_read_without_other_tables(jobs, tmp_path):
    export_jobs(jobs.head(5), tmp_path / "first.csv")
    compressed = gzip.compress(export_jobs(jobs.slice(3), tmp_path / "second.parquet").read_bytes())
    (tmp_path / "second.parquet").write_bytes(compressed)
    pl.DataFrame({"job_id": ["77"], "cores": [1], "duration": [5]}).write_parquet(tmp_path / "stray.parquet")
    with pytest.warns(CorehoursWarning, match="skipped 1 file: .*stray.parquet"):
        assert_frame_equal(read_jobs(tmp_path), jobs.drop("source"))


def test_export_and_its_log_count_once(jobs, tmp_path):
    assert_frame_equal(read_jobs(LOG, export_jobs(jobs, tmp_path / "jobs.csv"), timezone="UTC"), jobs.drop("source"))


@pytest.mark.slow
def test_import_is_idempotent(jobs, tmp_path):
    store = tmp_path / "store"
    sources = [export_jobs(jobs, tmp_path / "jobs.csv"), jobs.lazy()]
    counts = [select_rows(corehours.import_into(store, source), "added updated unchanged") for source in sources]
    assert counts == [[(jobs.height, 0, 0)], [(0, 0, jobs.height)]]
    assert_frame_equal(read_jobs(store), jobs.drop("source"), check_row_order=False)


@pytest.mark.slow
def test_parquet_is_read_from_a_pipe(jobs, tmp_path):
    content = export_jobs(jobs, tmp_path / "jobs.parquet").read_bytes()
    command = [sys.executable, "-m", "corehours", "jobs", "-", "--columns=job_id", "--output=csv"]
    assert subprocess.check_output(command, input=content).decode().split()[1:] == jobs["job_id"].to_list()


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["csv", "json", "parquet"])
def test_corrupt_export_is_reported(extension, jobs, tmp_path):
    path = export_jobs(jobs, tmp_path / f"jobs.{extension}")
    original = path.read_bytes()
    for seed, mutate in enumerate(MUTATIONS * 3):
        path.write_bytes(mutate(original, random.Random(seed)))
        result = load_source(path)
        assert result.messages or result.row_counts["jobs"] == jobs.height, mutate.__name__
