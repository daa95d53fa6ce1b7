"""However a workload is exported and combined, it gives the same jobs or a refusal that names the time offset."""

import math
import random
import re
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from itertools import permutations
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import corehours
from corehours import InputError
from corehours.model.jobs.attempts import merge_attempts
from corehours.model.table_registry import conform_to_table
from support.samples import format_timestamp, select_rows
from support.workloads import FORMAT_WRITERS, generate_workload

# For each scheduler, its formats, and whether they have local times instead of Unix time.
FORMAT_FAMILIES = [
    {"sacct": True, "scontrol": True, "jobcomp": True, "sacct-json": False},
    {"qacct": True, "sge-accounting": False, "sge-jsonl": False},
    {"pbs-qstat": True, "pbs-json": True, "tracejob": True, "pbs-accounting": False},
    {"bjobs": True, "lsb.acct": False},
    {"htcondor": False, "htcondor-json": False},
]
ZONES = ["Europe/Paris", "Europe/London", "America/New_York", "Asia/Kathmandu", "UTC"]
# Daylight saving time began and ended in Europe.
SPRING_CHANGE = int(datetime(2024, 3, 31, 1, tzinfo=UTC).timestamp())
AUTUMN_CHANGE = int(datetime(2024, 10, 27, 1, tzinfo=UTC).timestamp())
HEADER = "JobID|User|State|Submit|Start|End|ElapsedRaw|Account|NCPUS"
TIMELESS_HEADER = "JobID|User|State|ElapsedRaw|NCPUS"


class LocalJob:
    """A job whose times the writers, which print UTC, print as the local times of `zone`."""

    def __init__(self, job, zone):
        self.job = job
        for name in ("submit", "start", "end"):
            time = getattr(job, name)
            setattr(self, name, time + int(datetime.fromtimestamp(time, ZoneInfo(zone)).utcoffset().total_seconds()))

    def __getattr__(self, name):
        return getattr(self.job, name)


def format_line(job_id=1, shift=0, state="COMPLETED", account="physics", cores=128, elapsed=800):
    times = "|".join(format_timestamp(shift + seconds) for seconds in (0, 100, 900))
    return f"{job_id}|ada|{state}|{times}|{elapsed}|{account}|{cores}"


def format_snapshot_line(job, final_state, now, zone):
    """Format `job` as sacct shows it at the time `now`: in local time of `zone`, or in Unix time if that is None."""
    state = "PENDING" if now < job.start else "RUNNING" if now < job.end else final_state
    times = [
        "Unknown" if time > now else f"{datetime.fromtimestamp(time, ZoneInfo(zone)):%FT%T}" if zone else str(time)
        for time in (job.submit, job.start, job.end)
    ]
    elapsed = max(min(now, job.end) - job.start, 0)
    return f"{job.number}|{job.user}|{state}|{'|'.join(times)}|{elapsed}|{job.account}|{job.cores}"


def assert_same_jobs_or_refusal(combine_files, paths, site_zone, rng, expected):
    """In `site_zone`, `paths` must give the `expected` rows. In another zone, they may be refused instead."""
    for timezone in (site_zone, rng.choice([zone for zone in ZONES if zone != site_zone])):
        try:
            result = combine_files(*paths, timezone=timezone)
        except InputError as error:
            if timezone == site_zone or not re.search(r"is (\d+ h )?(\d+ min )?(earlier|later) than in", str(error)):
                raise
            continue
        times = pl.col("submit_time", "start_time", "end_time").dt.epoch("s")
        assert Counter(result.select(times, "duration", "cores", "user").rows()) == Counter(expected)


def merge_records(records):
    """Merge `records`, which are dicts of the columns that differ between the records of one job."""
    common = {"scheduler": "pbs", "job_id": "1", "submit_time": 0, "source": "log"}
    rows = pl.DataFrame([common | record for record in records])
    return merge_attempts(conform_to_table(rows.lazy(), "jobs").collect())


@pytest.fixture(params=["load", pytest.param("store", marks=pytest.mark.slow)])
def combine_files(request, tmp_path):
    """Return the jobs of files, either loaded together or imported one by one into a new store."""
    store_directories = (tmp_path / f"store{index}" for index in range(100))

    def combine(*paths, timezone="UTC"):
        if request.param == "load":
            return corehours.load(*paths, timezone=timezone).jobs()
        store = next(store_directories)
        for path in paths:
            corehours.import_into(store, path, timezone=timezone)
        return corehours.load(store, timezone=timezone).jobs()

    return combine


@pytest.mark.parametrize("seed", [0, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, *range(3, 10)))])
def test_any_export_of_a_workload_gives_the_same_jobs_or_a_refusal(seed, combine_files, write_file):
    rng = random.Random(seed)
    formats = FORMAT_FAMILIES[seed % len(FORMAT_FAMILIES)]
    site_zone = rng.choice(ZONES)
    jobs = []
    for job in generate_workload(seed, 24):
        start = AUTUMN_CHANGE + rng.randint(-7200, 7200) + rng.choice([0, 0, -5, 5]) * 86_400
        jobs.append(replace(job, start=start, submit=start - rng.choice([0, 70, 4000])))

    # A file with Unix time has every job, because nothing else can resolve a local time in the ambiguous hour.
    exports = [(rng.choice([name for name in formats if not formats[name]]), jobs)]
    exports += [(rng.choice(list(formats)), rng.sample(jobs, rng.randint(1, len(jobs)))) for _ in range(2)]
    paths = []
    for name, selected in exports:
        written_jobs = [LocalJob(job, site_zone) for job in selected] if formats[name] else selected
        paths.append(write_file(FORMAT_WRITERS[name].write(written_jobs).encode()))
    paths.append(rng.choice(paths))
    rng.shuffle(paths)

    expected = [(job.submit, job.start, job.end, job.duration, job.cores, job.user) for job in jobs]
    assert_same_jobs_or_refusal(combine_files, paths, site_zone, rng, expected)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3, 14, 59))])
def test_any_snapshots_of_requeued_jobs_give_the_same_attempts_or_a_refusal(seed, combine_files, write_file):
    rng = random.Random(seed)
    site_zone, change_time = rng.choice(ZONES), rng.choice([AUTUMN_CHANGE, SPRING_CHANGE])
    attempts = []
    for job in generate_workload(seed, 12):
        submit = change_time + rng.randint(-20_000, 5000)
        for state in [*["REQUEUED"] * rng.choice([0, 0, 1, 2]), "COMPLETED"]:
            attempt = replace(job, submit=submit, start=submit + rng.randint(10, 3000), duration=rng.randint(10, 5000))
            attempts.append((attempt, state))
            submit = attempt.end

    def write_snapshot(now, selected, is_local):
        lines = [format_snapshot_line(*attempt, now, site_zone if is_local else None) for attempt in selected]
        return write_file(HEADER, *lines)

    # The files with Unix time have each finished attempt between them.
    rng.shuffle(attempts)
    split_index = rng.randrange(1, len(attempts))
    paths = [write_snapshot(math.inf, part, False) for part in (attempts[:split_index], attempts[split_index:])]
    for is_local in (True, rng.random() < 0.5):
        now = rng.choice(attempts)[0].end
        paths.append(write_snapshot(now, [attempt for attempt in attempts if attempt[0].submit <= now], is_local))
    rng.shuffle(paths)
    expected = [(job.submit, job.start, job.end, job.duration, job.cores, job.user) for job, _ in attempts]
    assert_same_jobs_or_refusal(combine_files, paths, site_zone, rng, expected)


@pytest.mark.parametrize(
    ("timezone", "offset"), [("Europe/Paris", "1 h earlier"), ("Asia/Kolkata", "5 h 30 min earlier")]
)
def test_import_in_a_second_time_zone_is_refused_and_changes_nothing(timezone, offset, write_file, tmp_path):
    store, log = tmp_path / "store", write_file(HEADER, format_line(1), format_line(2))
    corehours.import_into(store, log, timezone="UTC")
    with pytest.raises(InputError, match=f"job 1 is {offset} than in the store.* 2 jobs would count twice"):
        corehours.import_into(store, log, timezone=timezone)
    assert corehours.load(store).jobs().height == 2


def test_offset_that_begins_after_the_submit_time_is_refused(combine_files, write_file):
    # London has the offset of UTC until 1:00 on this day.
    header = "JobID|State|Submit|Start|End|Elapsed"
    paths = [
        write_file(
            header, f"1|COMPLETED|2024-03-31T00:10:00|2024-03-31T0{start}:00:00|2024-03-31T0{end}:00:00|03:00:00"
        )
        for start, end in ((3, 6), (4, 7))
    ]
    with pytest.raises(InputError, match="1 h later"):
        combine_files(*paths)


def test_queue_listing_in_the_wrong_time_zone_is_refused(combine_files, write_file):
    listing = write_file("JobID|State|Submit", f"1|PENDING|{format_timestamp(7200)}")
    with pytest.raises(InputError, match="2 h later"):
        combine_files(write_file(HEADER, format_line()), listing)


def test_one_coincidence_among_matching_records_is_not_a_time_zone_offset(combine_files, write_file):
    submit_times = {1: 7200, 2: 0, 3: 0}
    listing = write_file("JobID|State|Submit", *(f"{n}|PENDING|{format_timestamp(t)}" for n, t in submit_times.items()))
    assert combine_files(write_file(HEADER, *map(format_line, submit_times)), listing).height == 4


@pytest.mark.parametrize("state", ["COMPLETED", "REQUEUED"])
def test_periodic_attempts_of_one_job_are_not_a_time_zone_offset(state, combine_files, write_file):
    # As with scrontab, each attempt is submitted when the previous one ends.
    lines = [format_line(shift=900 * index, state=state) for index in range(6)]
    assert combine_files(write_file(HEADER, *lines[:2]), *(write_file(HEADER, line) for line in lines[2:])).height == 6
    assert corehours.load(write_file(HEADER, *lines), timezone="UTC").validate().is_empty()


@pytest.mark.parametrize("line", ["PENDING|{}|Unknown|Unknown", "CANCELLED|{}|None|2024-10-27T05:00:00"])
def test_ambiguous_submit_time_of_a_job_that_has_not_started(line, combine_files, write_file):
    local = write_file("JobID|State|Submit|Start|End", "1|" + line.format("2024-10-27T02:15:00"))
    epoch = write_file("JobID|State|Submit|Start|End", "1|" + line.format(AUTUMN_CHANGE + 900))
    for paths in permutations([local, epoch]):
        [submit_time] = combine_files(*paths, timezone="Europe/Paris")["submit_time"]
        assert submit_time.timestamp() == AUTUMN_CHANGE + 900


@pytest.mark.parametrize(
    ("columns", "whole", "truncated", "expected"),
    [
        ("ElapsedRaw|Account|NCPUS", "800|physics|128", "800|physics|12", (800, "physics", 128)),
        ("NCPUS|ElapsedRaw|Account", "128|800|physics", "128|800|phy", (800, "physics", 128)),
        ("NCPUS|Account|Elapsed", "128|physics|00:13:20", "128|physics|00:13", (800, "physics", 128)),
        ("Account|NCPUS|ElapsedRaw", "physics|128|800", "phys+|128|800", (800, "physics", 128)),
    ],
)
def test_whole_record_replaces_a_truncated_one_in_any_order(
    columns, whole, truncated, expected, combine_files, write_file
):
    times = "|".join(map(format_timestamp, (0, 100, 900)))
    paths = [
        write_file(f"JobID|State|Submit|Start|End|{columns}", f"1|COMPLETED|{times}|{values}")
        for values in (whole, truncated)
    ]
    for ordered_paths in permutations(paths):
        assert select_rows(combine_files(*ordered_paths), "duration account cores") == [expected]


def test_later_record_corrects_an_account_unless_it_is_older_or_less_complete(combine_files, write_file):
    original, corrected = (write_file(HEADER, format_line(account=name)) for name in ("physics", "biology"))
    running = write_file(HEADER, format_line(state="RUNNING", account="old"))
    partial = write_file("JobID|State|Account", "1|COMPLETED|old")
    assert combine_files(original, corrected, running, partial)["account"].to_list() == ["biology"]


@pytest.mark.parametrize(
    ("other_file", "job_count"),
    [
        ([TIMELESS_HEADER, "1|ada|TIMEOUT|60|512"], 2),
        ([TIMELESS_HEADER, "1|bob|RUNNING|10|64"], 2),
        ([TIMELESS_HEADER, "1|ada|RUNNING|10|512"], 2),
        ([f"{TIMELESS_HEADER}|Cluster", "1|ada|TIMEOUT|60|512|orion"], 2),
        ([f"{TIMELESS_HEADER}|Cluster", "1|ada|TIMEOUT|999|64|orion"], 2),
        ([f"{TIMELESS_HEADER}|Cluster", "1|ada|TIMEOUT|60|64|orion", "1|ada|TIMEOUT|60|512|vega"], 2),
        ([TIMELESS_HEADER, "1|ada|PENDING|0|1"], 1),
        (["JobID|State|ElapsedRaw", "1|TIMEOUT|60"], 1),
    ],
)
def test_records_without_times_are_one_job_only_if_they_agree(other_file, job_count, write_file):
    paths = [write_file(TIMELESS_HEADER, "1|ada|TIMEOUT|60|64"), write_file(*other_file)]
    for ordered_paths in permutations(paths):
        assert corehours.load(*ordered_paths, timezone="UTC").jobs().height == job_count


@pytest.mark.parametrize(("submit", "start", "job_count"), [(0, 99, 1), (1, 100, 1), (1, 101, 1), (0, 900, 2)])
def test_concurrent_runs_whose_times_differ_by_a_log_delay_are_one_attempt(submit, start, job_count, write_file):
    times = "|".join(map(format_timestamp, (submit, start, 901)))
    paths = [write_file(HEADER, format_line(state="REQUEUED")), write_file(HEADER, f"1|ada|REQUEUED|{times}|1|a|128")]
    assert corehours.load(*paths, timezone="UTC").jobs().height == job_count


def test_known_state_takes_precedence_over_unknown():
    records = [{"state": "cancelled", "end_time": 5}, {"state": "unknown", "end_time": 9, "user": "ada"}]
    for ordered_records in permutations(records):
        assert select_rows(merge_records(ordered_records), "state user") == [("cancelled", "ada")]


@pytest.mark.parametrize(("final_cores", "expected_cores"), [(2, 4), (1, 1)])
def test_whole_node_allocation_replaces_a_later_record_of_only_the_request(final_cores, expected_cores):
    records = [
        {"state": "running", "start_time": 1, "cores": 4, "requested_cores": 2},
        {"state": "completed", "start_time": 1, "cores": final_cores},
    ]
    assert select_rows(merge_records(records), "state cores") == [("completed", expected_cores)]


def test_whole_node_allocation_keeps_its_gpus_if_all_cores_were_requested():
    records = [
        {"state": "running", "start_time": 1, "cores": 4, "requested_cores": 4, "gpus": 2},
        {"state": "completed", "start_time": 1, "cores": 4, "gpus": 1},
    ]
    assert merge_records(records)["gpus"].to_list() == [2]


def test_record_without_a_cluster_does_not_join_the_jobs_of_two_clusters(write_file):
    clusters = write_file("JobID|State|Cluster", "1|COMPLETED|orion", "1|COMPLETED|vega")
    jobs = corehours.load(write_file(HEADER, format_line()), clusters, timezone="UTC").jobs()
    assert sorted(jobs["cluster"]) == ["orion", "vega"]


def test_store_with_duplicates_is_readable_and_validate_lists_them(write_file, tmp_path):
    # One source is never compared with itself, so this stores what two imports stored in earlier releases.
    store, lines = tmp_path / "store", [format_line(1), format_line(2)]
    corehours.import_into(store, write_file(HEADER, *lines, format_line(1, shift=7200)), timezone="UTC")
    corehours.import_into(store, write_file(HEADER, *lines), timezone="UTC")
    trace = corehours.load(store)
    assert trace.jobs().height == 3
    assert select_rows(trace.validate(), "uid problem message") == [
        ("1", "duplicate", "it is 2 h later than another record of it, in another time zone")
    ]


@pytest.mark.parametrize("format_name", ["sacct", "jobcomp", "qacct", "pbs-qstat", "bjobs"])
def test_ambiguous_start_time_follows_the_submit_time(format_name, write_file):
    [job] = generate_workload(1, 1)
    job = replace(job, submit=AUTUMN_CHANGE - 300, start=AUTUMN_CHANGE + 600, duration=60)
    path = write_file(FORMAT_WRITERS[format_name].write([LocalJob(job, "Europe/Paris")]).encode())
    assert select_rows(corehours.load(path, timezone="Europe/Paris").jobs(), "wait duration") == [(900, 60)]
