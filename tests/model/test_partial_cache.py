"""A repeated query on a store reads no job, and never returns the result of another query, store or version."""

import os
from pathlib import Path

import polars as pl
import pytest

import corehours
from corehours.model import partial_cache
from corehours.model.partitions import Partitioning
from corehours.store import clustering

pytestmark = pytest.mark.slow


def create_jobs(first_id, cores):
    return pl.DataFrame(
        {"job_id": str(first_id + day), "user": ["ada", "bob"][day % 2], "account": "p1", "cores": cores}
        | {"start_time": f"2026-01-{day + 1:02}T23:00:00Z", "duration": 3600, "state": "completed"}
        for day in range(12)
    )


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "4")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(clustering, "ROWS_PER_FILE", 4)
    corehours.import_into(tmp_path / "store", create_jobs(100, 2))
    return tmp_path / "store"


@pytest.fixture
def opened_partitions(monkeypatch):
    indices, open_partition = [], Partitioning.open_partition
    monkeypatch.setattr(
        Partitioning, "open_partition", lambda self, index: indices.append(index) or open_partition(self, index)
    )
    return indices


def list_entries():
    return sorted(Path(os.environ["XDG_CACHE_HOME"]).glob("corehours/partials/*/*/*"))


def sum_hours(*sources, **filters):
    return dict(corehours.load(*sources).filter(**filters).usage().select("user", "core_hours").rows())


def test_a_repeated_query_opens_only_the_partitions_without_an_intact_entry(store, opened_partitions):
    assert sum_hours(store) == {"ada": 12, "bob": 12}
    assert sorted(opened_partitions) == [0, 1, 2]
    opened_partitions.clear()
    assert sum_hours(store) == {"ada": 12, "bob": 12}
    assert opened_partitions == []
    truncated_entry = list_entries()[1]
    truncated_entry.write_bytes(truncated_entry.read_bytes()[:-2])
    assert sum_hours(store) == {"ada": 12, "bob": 12}
    assert opened_partitions == [1]
    assert truncated_entry.parents[2].stat().st_mode & 0o777 == 0o700


def test_other_filters_sources_time_zones_and_prices_have_their_own_results(store, tmp_path):
    assert sum_hours(store) == {"ada": 12, "bob": 12}
    assert sum_hours(store, user="ada") == {"ada": 12}
    assert sum_hours(store, user="bob") == {"bob": 12}
    assert sum_hours(store, since="2026-01-02T12:00Z") == {"ada": 10, "bob": 12}
    assert sum_hours(store, create_jobs(200, 1)) == {"ada": 18, "bob": 18}
    for timezone, first_day in {"UTC": "2026-01-01", "Europe/Berlin": "2026-01-02"}.items():
        assert corehours.load(store, timezone=timezone).usage(total=True, every="day")["period_name"][0] == first_day
    for price in (1, 2):
        (tmp_path / "site.yaml").write_text(f"clusters: {{east: {{prices: [{{core_hour: {price}}}]}}}}")
        assert corehours.load(store, site=tmp_path / "site.yaml").usage(total=True)["cost"].item() == 24 * price


def test_a_change_of_the_store_removes_its_entries(store):
    sum_hours(store)
    corehours.delete_from_store(store, user="ada", purge=True)
    assert list_entries() == []
    assert sum_hours(store) == {"bob": 12}


def test_an_import_by_another_user_invalidates_the_entries(store, tmp_path, monkeypatch):
    sum_hours(store)
    old_entries = list_entries()
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
        corehours.import_into(store, create_jobs(200, 1))
    assert sum_hours(store) == {"ada": 18, "bob": 18}
    assert old_entries
    assert not any(path.exists() for path in old_entries)


@pytest.mark.parametrize("obstacle", ["switch", "size", "owner", "permissions"])
def test_a_query_works_without_writing_entries(store, tmp_path, monkeypatch, obstacle):
    match obstacle:
        case "switch":
            monkeypatch.setenv("COREHOURS_CACHE", "none")
        case "size":
            monkeypatch.setattr(partial_cache, "MAX_BYTES", 100)
        case "owner":
            monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        case "permissions":
            (tmp_path / "cache/corehours/partials").mkdir(parents=True)
            (tmp_path / "cache/corehours/partials").chmod(0o777)
    assert sum_hours(store) == {"ada": 12, "bob": 12}
    assert list_entries() == []
