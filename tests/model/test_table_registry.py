"""A table is declared once, and is then loaded, stored and anonymized."""

from datetime import timedelta

import polars as pl
import pytest

import corehours
from corehours.model.anonymization import anonymize_selection
from corehours.model.table_registry import TABLES, TableSpec
from support import manual
from support.samples import ORIGIN, select_rows

# Each line of this format is a table's name and a row, as JSON.
PLUG_IN = """
import json, polars as pl
from corehours.readers import Format, keyed

def parse_records(content, file):
    return ((index, json.loads(line)) for index, line in enumerate(content.splitlines()[1:], 1))

def read_rows(files, context):
    for rows in keyed.from_texts(files, context, parse_records):
        for (table,), part in rows.group_by("table", maintain_order=True):
            part = part.select(column.name for column in part if column.count()).drop("table")
            yield table, part.with_columns(pl.col("^timestamp|.*_time$").str.to_datetime(time_zone="UTC"))

ROWS = Format("rows", "rows", lambda head: head.startswith("ROWS"), read_rows)
"""


@pytest.fixture(autouse=True)
def plug_in(tmp_path, monkeypatch):
    (tmp_path / "rows_format.py").write_text(PLUG_IN)
    manual.install_entry_points(tmp_path, {"corehours.formats": {"rows": "rows_format:ROWS"}}, monkeypatch)
    spec = TableSpec(
        columns=("source", "account", "name", "amount"), key=("account",), sensitive_columns={"name": "grant"}
    )
    monkeypatch.setitem(TABLES, "grants", spec)


@pytest.fixture
def write_rows(write_file):
    return lambda table, *rows: write_file(
        "ROWS", *pl.DataFrame(rows).with_columns(table=pl.lit(table)).write_ndjson().splitlines()
    )


@pytest.fixture
def grant_files(write_rows):
    return (
        write_rows("grants", {"account": "p1", "name": "fusion", "amount": 1}, {"account": "p2", "amount": 2}),
        write_rows("grants", {"account": "p1", "name": "fusion", "amount": 5}),
    )


def test_declared_table_is_loaded_and_merged_by_its_key(grant_files):
    trace = corehours.load(*grant_files)
    assert select_rows(trace.table("grants"), "account name amount") == [("p2", None, 2), ("p1", "fusion", 5)]
    assert trace.sql("SELECT sum(amount) FROM grants").item() == 7


def test_declared_table_is_stored_and_updated(grant_files, tmp_path):
    store = tmp_path / "store"
    for path in grant_files:
        corehours.import_into(store, path)
    stored_paths = sorted(store.rglob("*"))
    corehours.import_into(store, grant_files[1])
    assert sorted(store.rglob("*")) == stored_paths
    trace = corehours.load(store)
    assert select_rows(trace.table("grants"), "account amount") == [("p2", 2), ("p1", 5)]
    assert trace.table("jobs").is_empty()


def test_declared_table_is_anonymized(grant_files):
    grants = anonymize_selection(corehours.load(*grant_files)._selection).tables.get_table("grants").collect()
    assert sorted(grants["account"]) == ["account1", "account2"]
    assert grants["name"].to_list() == [None, "grant1"]
    assert sorted(grants["source"]) == ["source1", "source2"]


def test_entities_holds_and_capacity_of_a_plug_in_survive_the_store(write_rows, tmp_path):
    interval = {"start_time": ORIGIN, "end_time": ORIGIN + timedelta(seconds=10)}
    cpu = {"resource": "cpu", **interval}
    sources = (
        write_rows("entities", {"entity": 0, "uid": "vm0", "type": "vm", **interval}),
        write_rows("holds", {"entity": 0, "role": "busy", "activity": "run", "amount": 2, "duration": 10, **cpu}),
        write_rows("capacity", {"role": "provided", "amount": 8, **cpu}),
    )
    corehours.import_into(tmp_path / "store", *sources)
    for trace in (corehours.load(*sources), corehours.load(tmp_path / "store")):
        assert select_rows(trace.utilization(summary=True), "provided busy idle") == [(80, 20, 60)]
        assert trace.entities()["uid"].to_list() == ["vm0"]
