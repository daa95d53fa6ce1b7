"""Find the batch job that each pilot ran in. A session seldom records it."""

import re
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from corehours.errors import log_note, warn
from corehours.model.chunks.source import JobSource, get_partition_rows
from corehours.model.jobs.counter_owners import MAX_CLOCK_SKEW
from corehours.model.jobs.lookup import JobFilter
from corehours.model.nodelists.node_ranges import NodeRanges
from corehours.model.sessions.lifecycle import load_lifecycle

_INHERITED_COLUMNS = ("job_id", "cluster", "user", "account", "queue")
_EVIDENCE_BY_STRENGTH = ("starts_near", "has_size", "encloses", "has_name", "has_id")  # weakest first
_PILOTS_PER_BATCH = 200  # Each is paired with all jobs that were running at its start.
_MAX_LISTED_ITEMS = 5

# Returns the jobs, with their `entity`, that match a filter in some chunks.
type JobScanner = Callable[[JobFilter, Sequence[int]], pl.LazyFrame]


def link_pilots_to_jobs(
    entities: pl.DataFrame, events: pl.LazyFrame, source: JobSource, scan_jobs: JobScanner
) -> pl.DataFrame:
    """Copy each pilot's batch job's id and owner to the pilot and its tasks, and set `job` to that job's entity.

    The pilots that match no job, or several, stay unlinked and cause one warning.
    """
    pilots = _list_started_pilots(entities, events)
    if pilots.is_empty():
        return entities
    candidates = pl.concat(
        _find_candidates(batch, jobs)
        for jobs in _iter_running_jobs(pilots["boot_time"], source, scan_jobs)
        for batch in pilots.iter_slices(_PILOTS_PER_BATCH)
    )
    strength = pl.col("strength")
    candidates = candidates.filter(strength == strength.max().over("pilot_index")).sort("job")
    job_ids = candidates.group_by("pilot_index").agg(job_ids=pl.col("job_id").fill_null("?"))
    _report_links(pilots.join(job_ids, "pilot_index", "left", maintain_order="left"))
    links = candidates.filter(pl.col("pilot_index").is_unique()).join(pilots, "pilot_index")
    return entities.update(links.select("source", "pilot", "job", *_INHERITED_COLUMNS), on=["source", "pilot"])


def _list_started_pilots(entities: pl.DataFrame, events: pl.LazyFrame) -> pl.DataFrame:
    """Return the pilots in the order of their `boot_time`, with column names that no job has."""
    start_events = events.filter(pl.col("milestone").is_in(load_lifecycle().pilot_start_milestones))
    boot_times = start_events.group_by("entity").agg(boot_time=pl.min("timestamp")).collect()
    pilots = entities.filter(type="pilot").join(boot_times, "entity").drop_nulls("boot_time")
    pilots = pilots.sort("boot_time", "entity")
    job_ids = [re.sub(load_lifecycle().wrapped_job_id_pattern, r"\1", job_id or "") for job_id in pilots["job_id"]]
    return pilots.select(
        "source",
        "session",
        "boot_time",
        pl.col("name", "cores", "node_list", "end_time").name.prefix("pilot_"),
        pilot="uid",
        pilot_index=pl.int_range(pl.len()),
        pilot_job_id=pl.Series(job_ids, dtype=pl.String),
    )


def _find_boot_range(boot_times: pl.Series, start: pl.Expr, end: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Return the range of indices of the sorted `boot_times` at which a job from `start` to `end` may have run."""
    find_index = pl.lit(boot_times).search_sorted
    first_index = pl.when(start.is_null()).then(0).otherwise(find_index(start - MAX_CLOCK_SKEW, "left"))
    return first_index, pl.when(end.is_null()).then(len(boot_times)).otherwise(find_index(end, "left"))


def _iter_running_jobs(boot_times: pl.Series, source: JobSource, scan_jobs: JobScanner) -> Iterator[pl.DataFrame]:
    """Yield, for each partition, the jobs that were running at one of the sorted `boot_times`."""
    first_index, end_index = _find_boot_range(boot_times, pl.col("since"), pl.col("until"))
    chunks = source.get_statistics("since", "until").filter(first_index < end_index)["chunk"].unique().sort()
    start_time = pl.col("start_time").fill_null(pl.col("end_time") - pl.duration(seconds=pl.col("duration")))
    first_index, end_index = _find_boot_range(boot_times, pl.col("start_time"), pl.col("end_time"))
    # Unlike the exact condition, this one reaches the scan.
    job_filter = JobFilter(((pl.col("end_time") > boot_times[0]).fill_null(True),))
    for group in source.group_chunks(chunks.to_list(), get_partition_rows()):
        jobs = scan_jobs(job_filter, group).select(
            *_INHERITED_COLUMNS, "name", "cores", "end_time", start_time, job="entity", node_list="node_list"
        )
        jobs = jobs.drop_nulls("start_time").with_columns(first_index=first_index, end_index=end_index)
        yield jobs.filter(pl.col("first_index") < pl.col("end_index")).collect(engine="in-memory")


def _find_candidates(pilots: pl.DataFrame, jobs: pl.DataFrame) -> pl.DataFrame:
    """Return each pair of a `pilot_index` and a `job` that may have run it, with the `strength` of the evidence."""
    first_pilot, last_pilot = pilots["pilot_index"].gather([0, -1])
    indices = pl.int_ranges(*(pl.col(name).clip(first_pilot, last_pilot + 1) for name in ("first_index", "end_index")))
    pairs = jobs.with_columns(pilot_index=indices).explode("pilot_index").join(pilots, "pilot_index")
    job_number, recorded_number = (pl.col(name).str.replace(r"\..*", "") for name in ("job_id", "pilot_job_id"))
    name, start_time, boot_time = map(pl.col, ("name", "start_time", "boot_time"))
    outlasts_pilot = (pl.col("end_time") >= pl.col("pilot_end_time") - MAX_CLOCK_SKEW).fill_null(True)
    pairs = pairs.with_columns(
        has_id=(job_number == recorded_number).fill_null(False),
        has_name=((name == pl.col("pilot")) | (name == pl.col("pilot_name"))).fill_null(False),
        has_size=(pl.col("cores") == pl.col("pilot_cores")).fill_null(False),
        starts_near=(start_time - boot_time).abs() <= MAX_CLOCK_SKEW,
        encloses=(start_time <= boot_time) & outlasts_pilot,
    )
    has_id, has_name, has_size, starts_near = map(pl.col, ("has_id", "has_name", "has_size", "starts_near"))
    has_other_evidence = has_name | starts_near | pl.col("encloses")
    pairs = pairs.filter(has_id | has_other_evidence)
    shares_nodes = pl.lit(_test_shared_nodes(pairs, pilots))
    matches_without_nodes = has_name | (has_size & starts_near)
    strength = pl.sum_horizontal(pl.col(name) * 2**rank for rank, name in enumerate(_EVIDENCE_BY_STRENGTH))
    candidates = pairs.filter(has_id | shares_nodes.fill_null(matches_without_nodes))
    return candidates.select("pilot_index", "job", *_INHERITED_COLUMNS, strength=strength)


def _test_shared_nodes(pairs: pl.DataFrame, pilots: pl.DataFrame) -> pl.Series:
    """Return whether the job and the pilot of each of `pairs` share a node, or null if the nodes of one are unknown."""
    if pairs.is_empty():
        return pl.Series(dtype=pl.Boolean)
    node, pilot_index = pl.col("node"), pl.col("pilot_index")
    pilot_nodes = pilots.select(pilot_index, node=pl.col("pilot_node_list").str.split(",")).explode("node")
    pilot_nodes = pilot_nodes.filter(node != "", ~node.str.starts_with("localhost"))
    pilot_nodes = pl.concat([pilot_nodes, pilot_nodes.with_columns(node.str.replace(r"\..*", ""))])
    names, ranges = NodeRanges.from_node_lists(pairs["node_list"])
    # Each pilot has its own range of keys, so that one sorted column has the node indices of all.
    first_key = pilot_index * len(names)
    known_nodes = pilot_nodes.join(names.to_frame("node").with_row_index("node_index"), "node")
    keys = pl.lit(known_nodes.select(first_key + pl.col("node_index")).to_series().sort())
    has_key = keys.search_sorted(first_key + pl.col("start"), "left") < keys.search_sorted(
        first_key + pl.col("end"), "left"
    )
    node_lists = pairs.select(pilot_index, "node_list")
    testable = node_lists.unique().join(pilot_nodes, "pilot_index", "semi").join(ranges, "node_list")
    results = testable.with_columns(shares_nodes=has_key).group_by(node_lists.columns).agg(pl.any("shares_nodes"))
    return node_lists.join(results, node_lists.columns, "left", maintain_order="left")["shares_nodes"]


def _report_links(pilots: pl.DataFrame) -> None:
    """Log one note for the `pilots` that have exactly one of `job_ids`, and one warning for the others."""
    linked, unmatched, ambiguous = [], [], []
    for uid, session, job_ids in pilots.select("pilot", "session", "job_ids").rows():
        label = f"{uid} of {session}"
        if not job_ids:
            unmatched.append(label)
        elif len(job_ids) == 1:
            linked.append(f"{label} ran in job {job_ids[0]}")
        else:
            ambiguous.append(f"{label} matches several jobs ({', '.join(job_ids[:_MAX_LISTED_ITEMS])})")
    if linked:
        log_note(_join_items(linked))
    if problems := [*ambiguous, *(f"{label} matches none of the jobs" for label in unmatched)]:
        subject = "it is" if len(problems) == 1 else f"these {len(problems):,} pilots are"
        warn(f"{_join_items(problems)}, so {subject} counted separately")


def _join_items(items: list[str]) -> str:
    unlisted_count = len(items) - _MAX_LISTED_ITEMS
    return "; ".join(items[:_MAX_LISTED_ITEMS]) + (f"; and {unlisted_count:,} more" if unlisted_count > 0 else "")
