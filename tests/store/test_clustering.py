"""The files of `jobs`: their pruning, their statistics and their deletion vectors."""

import base64
import random
import shutil
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

import corehours
from corehours import CorehoursWarning, InputError
from corehours.model.chunks.statistics import KEY_COLUMNS, LISTED_COLUMNS, STATISTICS
from corehours.model.jobs.lookup import JobFilter, TimeRange
from corehours.store import deletion_vectors, job_files, snapshots
from support.samples import ROOT

HEADER = "JobID|Cluster|User|State|Submit|Start|End|NCPUS"
ORIGIN = datetime(2024, 1, 1, tzinfo=UTC)
ROWS_PER_FILE = 32

pytestmark = pytest.mark.filterwarnings("ignore:scattered updates")


@pytest.fixture(autouse=True)
def use_small_files(monkeypatch):
    monkeypatch.setattr("corehours.store.clustering.ROWS_PER_FILE", ROWS_PER_FILE)
    monkeypatch.setattr("corehours.store.clustering.FREE_REWRITE_COUNT", 0)
    monkeypatch.setattr("corehours.store.job_statistics.FILES_PER_SEGMENT", 8)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def import_lines(store, write_file):
    return lambda lines: corehours.import_into(store, write_file(HEADER, *lines), timezone="UTC").row(0)[1:]


def format_job(day, cluster="a", user="ada", state="COMPLETED"):
    """The job numbers of all clusters are equal, and wrap around after 200 days."""
    submit, end = (f"{ORIGIN + timedelta(days=day, hours=hours):%Y-%m-%dT%H:%M:%S}" for hours in (0, 1))
    return f"{day % 200 + 1}|{cluster}|{user}|{state}|{submit}|{submit}|{'Unknown' if state == 'RUNNING' else end}|4"


def open_source(store):
    return job_files.open_job_source(snapshots.open_snapshot(store), all_columns=False)


def sort_jobs(jobs):
    return jobs.select("cluster", "job_id", "user", "state", "submit_time", "end_time").sort(pl.all())


def load_jobs(*sources):
    return sort_jobs(corehours.load(*sources, timezone="UTC").jobs())


def assert_consistent(store, expected):
    """Check the jobs, what an independent Delta Lake reader sees, and the stored statistics."""
    assert_frame_equal(load_jobs(store), expected)
    assert_frame_equal(sort_jobs(pl.DataFrame(DeltaTable(store / "jobs").scan().read_all())), expected)
    source = open_source(store)
    assert set(source.list_values("user")) == set(expected["user"])
    stored, computed = (
        statistics.with_columns(pl.col(LISTED_COLUMNS).list.sort())
        for statistics in (
            source.load_statistics(list(STATISTICS)),
            source.summarize_chunks(range(len(source.row_counts)), list(STATISTICS)),
        )
    )
    assert_frame_equal(stored.sort("chunk", *KEY_COLUMNS), computed.sort("chunk", *KEY_COLUMNS))


def test_deletion_vector_has_the_bytes_of_the_roaring_format():
    vector = deletion_vectors.encode_rows([3, 65_538])
    expected = "d1d33964 0100000000000000 00000000 3a300000 02000000 00000000 01000000 18000000 1a000000 0300 0200"
    assert base64.z85decode(vector.text) == bytes.fromhex(expected)
    assert deletion_vectors.decode_rows(vector) == [3, 65_538]


@pytest.mark.slow
def test_few_files_match_after_imports_out_of_order(store, import_lines):
    for first_day in (300, 0, 200, 100):
        days = range(first_day, first_day + 100)
        lines = [format_job(day, cluster, f"user{day // 100}") for day in days for cluster in "ab"]
        import_lines([*lines, format_job(first_day, "c", state="RUNNING"), f"{first_day}|c|ada|FAILED||||4"])
    source = open_source(store)

    def count_rows(**fields):
        return sum(source.row_counts[chunk] for chunk in source.find_chunks(JobFilter(**fields)))

    assert count_rows() == 808
    # The 8 jobs of cluster c have an open time range.
    for day in range(0, 400, 7):
        time = ORIGIN + timedelta(days=day)
        assert count_rows(time_range=TimeRange(time, time)) <= 2 * (ROWS_PER_FILE + 2) + 8
    assert count_rows(conditions=(pl.col("cluster") == "b",)) == 400
    assert count_rows(conditions=(pl.col("user") == "user1",)) <= 200 + 4 * ROWS_PER_FILE
    # Each cluster has the number twice, and one file in which its numbers wrap around.
    assert count_rows(job_ids=["50"]) <= 6 * ROWS_PER_FILE + 8


@pytest.mark.slow
def test_scattered_updates_rewrite_no_file(store, import_lines, write_file, monkeypatch):
    monkeypatch.setattr("corehours.store.delta.CHECKPOINT_INTERVAL", 2)
    users = dict.fromkeys(range(320), "ada")

    def load_expected():
        return load_jobs(write_file(HEADER, *(format_job(day, user=user) for day, user in users.items())))

    import_lines(format_job(day) for day in users)
    original_names = snapshots.open_snapshot(store).get_files("jobs").keys()
    for first_day in (0, 5, 9):
        users |= dict.fromkeys(days := range(first_day, 320, 64), "bob")
        with pytest.warns(CorehoursWarning, match="deletion vectors"):
            assert import_lines(format_job(day, user="bob") for day in days) == (0, 5, 0)
        assert_consistent(store, load_expected())
    assert original_names <= snapshots.open_snapshot(store).get_files("jobs").keys()
    assert list(store.glob("jobs/_delta_log/*.checkpoint.parquet"))

    shutil.rmtree(store / "_commits")
    corehours.repair_store(store)
    assert_consistent(store, load_expected())
    corehours.compact_store(store)
    assert_consistent(store, load_expected())
    assert_frame_equal(sort_jobs(pl.read_parquet(DeltaTable(store / "jobs").file_uris())), load_expected())
    assert corehours.compact_store(store).row(0) == ("jobs", 0, 0, 10)
    corehours.undo_store_changes(store)
    assert_consistent(store, load_expected())
    assert corehours.check_store(store).is_empty()


@pytest.mark.slow
def test_purge_removes_a_user_from_superseded_rows_and_statistics(store, import_lines):
    import_lines(format_job(day, user="ada" if day % 64 else "lovelace") for day in range(320))
    import_lines(format_job(day, user="bob") for day in range(0, 320, 64))
    expected = load_jobs(store)
    assert corehours.delete_from_store(store, where="user = 'lovelace'", purge=True).row(0) == ("jobs", 0)
    assert_consistent(store, expected)
    assert not any("lovelace" in pl.read_parquet(path).write_json() for path in store.rglob("*.parquet"))


@pytest.mark.slow
def test_random_imports_equal_one_load_of_their_logs(store, write_file, monkeypatch):
    monkeypatch.setattr("corehours.store.clustering.MAX_SAMPLE_SIZE", 50)
    monkeypatch.setattr("corehours.model.chunks.matching.KEYS_PER_RANGE", 100)
    monkeypatch.setattr("corehours.model.chunks.matching.ROWS_PER_MERGE", 100)
    rng, logs = random.Random(1), []
    for step in (1, 40, 2, 60):
        days = range(rng.randrange(100), rng.randrange(200, 300), step)
        states = rng.choices(["COMPLETED", "RUNNING"], [9, 1], k=len(days))
        lines = (format_job(day, rng.choice("ab"), f"u{step}", state) for day, state in zip(days, states, strict=True))
        logs.append(write_file(HEADER, *lines))
        expected = load_jobs(*logs)
        if store.exists():
            assert_frame_equal(load_jobs(store, logs[-1]), expected)
        corehours.import_into(store, logs[-1], timezone="UTC")
        assert_consistent(store, expected)


@pytest.mark.slow
def test_two_stores_equal_one_load_of_their_logs(tmp_path, write_file):
    first_log = write_file(HEADER, *(format_job(day, state="RUNNING" if day > 90 else "FAILED") for day in range(99)))
    second_log = write_file(
        HEADER, *(format_job(day, cluster, state="FAILED") for day in range(80, 150) for cluster in "ab")
    )
    for name, log in (("first", first_log), ("second", second_log)):
        corehours.import_into(tmp_path / name, log, timezone="UTC")
    from_stores = corehours.load(tmp_path / "first", tmp_path / "second", timezone="UTC")
    assert_frame_equal(sort_jobs(from_stores.jobs()), load_jobs(first_log, second_log))
    assert from_stores.usage("cluster").select("cluster", "jobs").sort("cluster").rows() == [("a", 150), ("b", 70)]


def test_damaged_statistics_are_computed_again(store, import_lines):
    import_lines([format_job(0)])
    expected = load_jobs(store)
    [path] = store.glob("_statistics/*")
    path.write_bytes(b"")
    with pytest.raises(InputError, match="the store is damaged"):
        load_jobs(store)
    assert corehours.repair_store(store)["rows_lost"].to_list() == [False]
    assert_consistent(store, expected)


def test_statistic_that_a_store_lacks_is_computed(store, import_lines, monkeypatch):
    import_lines([format_job(0), format_job(1)])
    monkeypatch.setitem(STATISTICS, "core_sum", pl.sum("cores"))
    assert open_source(store).get_statistics("core_sum")["core_sum"].to_list() == [8]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")
@pytest.mark.parametrize("command", ["compact", "import"])
def test_format_1_is_migrated_by_a_write_and_not_by_a_read(command, store, write_file, run_cli):
    shutil.copytree(ROOT / "tests/compatibility/release-0.1/store", store)
    paths = sorted(store.rglob("*"))
    expected = corehours.load(store, all_columns=True).jobs(all_columns=True)
    assert sorted(store.rglob("*")) == paths
    new_log = write_file("JobID|State", "900|COMPLETED")
    arguments = ["store", "compact", store] if command == "compact" else ["import", new_log, "--store", store]
    assert run_cli(*arguments).exit_status == 0
    assert all(file.positions for file in snapshots.open_snapshot(store).get_files("jobs").values())
    migrated = corehours.load(store, all_columns=True).jobs(all_columns=True).remove(job_id="900")
    key = ["scheduler", "job_id", "submit_time", "start_time"]
    assert_frame_equal(migrated.select(expected.columns).sort(key), expected.sort(key))
    assert_consistent(store, load_jobs(store))
