"""Row streams give the results of the same operations on one frame."""

from random import Random

import polars as pl
import pytest

import corehours
from corehours.model.batches import RowStream, scan_batches
from corehours.model.spilling import SortedRows
from support.partitioned_sources import generate_jobs

KEYS, DESCENDING = [pl.col("number"), pl.col("text")], [True, False]


def generate_rows(seed, row_count=600):
    random = Random(seed)
    numbers = [random.choice([None, random.randrange(9), index // 50]) for index in range(row_count)]
    texts = [random.choice([None, "a", "b" * 20]) for _ in range(row_count)]
    return pl.DataFrame({"number": numbers, "text": texts}).with_row_index()


def stream_slices(rows):
    return RowStream.from_batches(rows.columns, lambda: [rows.clear(), *rows.iter_slices(70)])


@pytest.mark.parametrize("seed", range(2))
def test_spilled_sort_is_stable(seed, monkeypatch):
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "30")
    rows = generate_rows(seed)
    batches = list(SortedRows(stream_slices(rows), KEYS, DESCENDING))
    assert max(map(len, batches)) < rows.height / 3
    assert pl.concat(batches).equals(rows.sort(KEYS, descending=DESCENDING, nulls_last=True, maintain_order=True))


def test_sort_with_limit_keeps_the_first_rows_of_unselected_keys():
    rows = generate_rows(3)
    expected = rows.sort(KEYS, descending=DESCENDING, nulls_last=True, maintain_order=True).head(100).select("index")
    assert stream_slices(rows).sort_rows(KEYS, DESCENDING, 100).select_columns(["index"]).collect().equals(expected)


def test_limit_of_a_scan_precedes_a_later_filter():
    rows = generate_rows(4)

    def iter_batches(columns, predicate):
        return (batch.filter(True if predicate is None else predicate) for batch in stream_slices(rows))

    result = scan_batches(rows.schema, iter_batches).head(100).filter(pl.col("index") >= 90).collect()
    assert result["index"].to_list() == list(range(90, 100))


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ("jobs", "--output", "csv", "--sort=-cores,user"),
        ("jobs", "--output", "json", "--limit", "70"),
        ("jobs", "--output", "markdown", "--columns", "job_id,cores"),
        ("jobs", "--columns", "job_id,cores"),
        ("events", "--output", "csv"),
        ("export", "--to", "swf"),
    ],
)
def test_streamed_output_does_not_depend_on_partitioning(arguments, run_cli, tmp_path, monkeypatch):
    generate_jobs(2).write_parquet(source := tmp_path / "jobs.parquet")
    expected = run_cli(*arguments, source)
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "64")
    monkeypatch.setattr("corehours.output.target._PAGE_ROWS", 60)
    assert run_cli(*arguments, source) == expected
    assert expected.exit_status == 0


def test_parquet_output_has_all_batches(run_cli, tmp_path, monkeypatch):
    generate_jobs(2, 20).write_parquet(source := tmp_path / "jobs.parquet")
    expected = corehours.load(source).jobs().select("job_id", "cores")
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "32")
    run_cli("jobs", source, "--columns", "job_id,cores", "-o", tmp_path / "result.parquet")
    assert pl.read_parquet(tmp_path / "result.parquet").equals(expected)
