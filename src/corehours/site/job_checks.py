"""Compare a site file with recorded jobs, and report the jobs that it does not describe."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from corehours import nodes
from corehours.errors import format_count, format_unknown_name
from corehours.model import intervals
from corehours.model.intervals import END, START
from corehours.model.nodelists import node_ranges
from corehours.model.partitions import fold_frames, map_partitions
from corehours.model.selection import Selection
from corehours.model.site import JOB_TIME, PRICE_SELECTORS
from corehours.model.tables import Tables
from corehours.site import node_groups
from corehours.site.site_file import SiteFile
from corehours.site.spellings import report_changed_spellings

_CLUSTER = pl.col("cluster")
_JOB_VALUES = {
    "job_count": pl.repeat(1, pl.len(), dtype=pl.Int64), "hours": pl.lit(0.0), "first_time": JOB_TIME,
    "last_time": JOB_TIME, "last_start": START,
}  # fmt: skip
_TOTALS = (pl.sum("job_count", "hours"), pl.min("first_time"), pl.max("last_time", "last_start"))
_HAS_RUN = pl.col("started").ne_missing(False)


def check_jobs(site_file: SiteFile, tables: Tables) -> None:
    """Add the findings to the problems of `site_file`. `tables.site` must be the result of its `build_site`."""
    problems = site_file.problems
    report_changed_spellings(tables.site, tables.job_source, problems)
    findings = [*_find_unknown_clusters(site_file, tables), *_find_missing_attributes(tables)]
    known_nodes = _list_known_nodes(tables)
    for name, outages in site_file.outages.items():
        # If a node group is invalid, its nodes may be missing. Without a store, `build_site` has checked the rest.
        is_checked = not site_file.store and site_file.clusters[name].has_value("node_groups")
        if (names := known_nodes.filter(_CLUSTER == name)["node"].unique().to_list()) and not is_checked:
            node_groups.report_unknown_nodes(outages, set(names), problems)
    for name, cluster in site_file.clusters.items():
        # An invalid entry is left out of the site, and has been reported. Its jobs would be reported a second time.
        is_checked_job = (tables.site.job_cluster == name) & _HAS_RUN
        if (name, "node_groups") not in site_file.invalid_sections:
            messages = _describe_unknown_nodes(tables, is_checked_job, known_nodes.filter(_CLUSTER == name))
            findings += [(cluster.get_location("node_groups"), message) for message in messages]
        if cluster.has_value("prices") and (name, "prices") not in site_file.invalid_sections:
            with problems.capture_error(cluster.get_location("prices")):
                findings += [
                    (cluster.get_location("prices"), text) for text in _describe_unpriced_jobs(tables, is_checked_job)
                ]
    for location, message in findings:
        problems.add_problem(location, message, "warning")


def _total_jobs(tables: Tables, condition: pl.Expr, *keys: str, **expressions: pl.Expr) -> pl.DataFrame:
    """Return the _TOTALS of the jobs that satisfy `condition`, sorted by `keys`, which may be among `expressions`."""
    columns = {name: pl.col(name) for name in keys} | _JOB_VALUES | expressions
    totals = map_partitions(Selection(tables).add_condition(condition), _total_partition, columns, keys)
    return fold_frames(totals, partial(_merge_totals, keys=keys)).sort(keys)


def _total_partition(partition: Selection, columns: dict[str, pl.Expr], keys: Sequence[str]) -> pl.DataFrame:
    return _merge_totals(partition.jobs.select(**columns).collect(), keys)


def _merge_totals(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    return rows.group_by(keys).agg(_TOTALS)


def _describe_jobs(tables: Tables, totals: pl.DataFrame) -> str:
    """Describe the jobs that the rows of `totals`, which have the columns of _TOTALS, count together."""
    job_count, *times = totals.select(pl.sum("job_count"), pl.min("first_time"), pl.max("last_time")).row(0)
    dates = pl.Series(times).drop_nulls()
    if dates.is_empty():
        return format_count(job_count, "job")
    dates = dates.dt.convert_time_zone(tables.timezone).dt.strftime("%Y-%m-%d").unique(maintain_order=True)
    return f"{format_count(job_count, 'job')} ({' to '.join(dates)})"


def _find_unknown_clusters(site_file: SiteFile, tables: Tables) -> Iterator[tuple[str, str]]:
    site = tables.site
    if not site.clusters:
        return
    is_unknown = ~site.job_cluster.is_in(site.clusters).fill_null(False)
    for totals in _total_jobs(tables, is_unknown, "cluster").iter_slices(1):
        jobs, name = _describe_jobs(tables, totals), totals["cluster"].item()
        if name is None:
            message = f"{jobs} name no cluster, and there are several; specify `cluster=` when they are read"
        else:
            message = f"for {jobs}, there is {format_unknown_name('cluster', name, site.clusters)}"
        yield site_file.root.get_location("clusters"), message


def _find_missing_attributes(tables: Tables) -> Iterator[tuple[str, str]]:
    """Yield a finding for each account or user whose jobs lack an attribute. An empty cell counts as a value."""
    missing_names = defaultdict(list)
    for name, attribute in tables.site.attributes.items():
        owner = pl.col(attribute.key)
        blank_owners = attribute.rows.filter(pl.col("value").is_null())["owner"]
        lacks_value = pl.col(name).is_null() & ~owner.is_in(blank_owners.implode())
        locations = dict(attribute.rows.select("owner", "location").rows())
        file_name = next(iter(locations.values()), str(tables.site.path)).rsplit(", line ", 1)[0]
        for totals in _total_jobs(tables, lacks_value, attribute.key).iter_slices(1):
            owner_name = totals[attribute.key].item()
            subject = f"{attribute.key} {owner_name!r} has {_describe_jobs(tables, totals)}"
            missing_names[locations.get(owner_name, file_name), subject].append(name)
    for (location, subject), names in missing_names.items():
        yield location, f"{subject} without {', '.join(names)}"


def _list_known_nodes(tables: Tables) -> pl.DataFrame:
    """Return the intervals, as offsets, in which the scheduler or the site file has each `cluster` and `node`."""
    offsets = {bound: tables.clock.to_offset_column(f"{bound}_time") for bound in ("start", "end")}
    return (
        tables.capacity.filter(
            pl.col("entity").is_null(), pl.col("node").is_not_null(), role="provided", resource="cpu"
        )
        .select(tables.site.job_cluster, "node", **offsets)
        .with_columns(START.fill_null(float("-inf")), END.fill_null(float("inf")))
        .collect()
    )


def _describe_unknown_nodes(tables: Tables, condition: pl.Expr, known_nodes: pl.DataFrame) -> Iterator[str]:
    """Describe the jobs that started on a node which the cluster did not have then, at a time when it had others."""
    change_times = pl.concat([known_nodes["start"], known_nodes["end"]]).unique().sort()
    segment = pl.lit(change_times).search_sorted(START, "right")
    timed_jobs = _total_jobs(
        tables, condition & pl.col("node_list").is_not_null(), "segment", "node_list", segment=segment
    )
    totals_by_nodes = defaultdict(list)
    for _, segment_jobs in timed_jobs.group_by("segment"):
        time = segment_jobs.select(pl.max("last_start")).item()
        current_nodes = known_nodes if time is None else known_nodes.filter(intervals.contains_time(time))
        if current_nodes.is_empty():
            continue
        used_names = node_ranges.NodeRanges.from_node_lists(segment_jobs["node_list"]).names
        if unknown_names := used_names.filter(~used_names.is_in(current_nodes["node"].implode())).to_list():
            shares = node_ranges.compute_selected_fraction(segment_jobs["node_list"], unknown_names)
            totals_by_nodes[nodes.fold(",".join(unknown_names))].append(segment_jobs.filter(shares > 0))
    for node_list, totals in sorted(totals_by_nodes.items()):
        yield f"{_describe_jobs(tables, pl.concat(totals))} ran on {node_list}, which no node group has at that time"


def _describe_unpriced_jobs(tables: Tables, condition: pl.Expr) -> Iterator[str]:
    keys = [key for key in PRICE_SELECTORS if tables.site.prices[key].count() or key == "queue"]
    hours = pl.col("unpriced_core_hours")
    is_unpriced = (hours > 0) | pl.col("cost").is_null()
    for totals in _total_jobs(tables, condition & is_unpriced, *keys, hours=hours).iter_slices(1):
        names = " and ".join(f"{key} {name!r}" if (name := totals[key].item()) else f"no {key}" for key in keys)
        core_hours = totals["hours"].item()
        yield f"no price covers {core_hours:,.0f} core hours of {_describe_jobs(tables, totals)} with {names}"
