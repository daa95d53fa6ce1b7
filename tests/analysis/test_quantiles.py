import random
import tempfile
from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from corehours.analysis.quantiles import Quantile, QuantileMerger, list_values, shrink_values
from corehours.errors import UsageError

QUANTILES = {
    "median": Quantile("wait", 0.5),
    "p90": Quantile("wait", 0.9),
    "lower": Quantile("size", 0.25, "lower"),
    "higher": Quantile("size", 0.7, "higher"),
}
SCHEMA = {"user": pl.String, "wait": pl.Float64, "size": pl.Int64}


def merge_partitions(rows, partition_size):
    merger = QuantileMerger(["user"], QUANTILES)
    for partition in pl.DataFrame(rows, SCHEMA, orient="row").iter_slices(partition_size):
        partition = partition.with_columns(shrink_values(partition["wait"]))
        groups = partition.group_by("user").agg(pl.len(), list_values("wait"), list_values("size"))
        assert merger.add_values(groups).columns == ["user", "len"]
    return merger.compute_quantiles()


@pytest.mark.parametrize("partition_rows", [10, 100_000])
def test_quantiles_equal_numpy_with_and_without_spilling(monkeypatch, partition_rows):
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", str(partition_rows))
    generator = random.Random(1)
    draw_waits = {
        None: lambda: generator.gauss(0, 1000),
        "ties": lambda: generator.choice([0.0, -0.0, 0.0, 5.0, None]),
        "last bits": lambda: 1 + generator.randrange(1000) * 2**-52,
        "no waits": lambda: None,
    }
    rows = [(user, draw(), generator.randrange(50)) for user, draw in draw_waits.items() for _ in range(250)]
    rows += [(f"u{generator.randrange(6)}", generator.random(), None) for _ in range(20)]
    generator.shuffle(rows)
    values = defaultdict(list)
    for user, wait, size in rows:
        values[user, "wait"] += [wait] * (wait is not None)
        values[user, "size"] += [size] * (size is not None)

    result = merge_partitions(rows, 400)

    assert sorted(result["user"], key=str) == sorted({row[0] for row in rows}, key=str)
    for row in result.iter_rows(named=True):
        for name, (column, probability, method) in QUANTILES.items():
            sample = values[row["user"], column]
            expected = pytest.approx(np.quantile(sample, probability, method=method), 4e-16, 0) if sample else None
            assert row[name] == expected, (row["user"], name)


def test_only_values_that_keep_their_precision_are_shrunk():
    assert shrink_values(pl.Series([86_400.0, None, 0.5])).dtype == pl.Float32
    waits = [3.0, 4.0, 2.0**24 + 1, 2.0**24 + 3, 2.0**24 - 1, 2.0**24 - 2]
    assert merge_partitions([("ada", wait, 1) for wait in waits], 2).select("median", "p90").row(0) == (
        2**24 - 1.5,
        2**24 + 2,
    )


def test_an_unwritable_temporary_directory_is_a_usage_error(monkeypatch, tmp_path):
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "1")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(UsageError, match=r"set \$TMPDIR"):
        merge_partitions([("ada", 1.0, 1)] * 90, 90)
