"""Write a commented site file that describes the clusters in a trace."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from corehours import nodes
from corehours.model import timelines
from corehours.model.nodelists import node_ranges
from corehours.model.partitions import fold_frames, map_partitions
from corehours.model.scheduling import RunningLimit, Scheduling
from corehours.model.selection import Selection
from corehours.model.tables import Tables
from corehours.site.site_file import FORMAT_VERSION

_UNNAMED_CLUSTER = "cluster"
_CLUSTER = pl.col("cluster")

_HEADER = """\
# The site file of corehours. Every key is optional, and paths are relative to this file.
# `since` is inclusive and `until` is exclusive. After a change, run: corehours site check
version: {version}
timezone: {timezone}

# The default source of every command, and the default destination of `corehours import`.
{store}

# currency: EUR

# CSV or xlsx tables with the column account or user. Each other column, such as department, becomes a job column.
# attributes: [projects.csv]

# A table with the columns account, since, until, amount and unit, for `corehours budget`.
# allocations: allocations.csv
"""
_CLUSTER_FOOTER = """\
    # Power usage effectiveness, and g CO2e/kWh as a number or a CSV time series. Emissions require both.
    # pue: 1.3
    # carbon_intensity: 400
    # Downtime that the scheduler has not recorded.
    # outages:
    #   - {{nodes: {node}, since: 2026-03-10, until: 2026-03-12}}
    # The rates are core_hour, gpu_hour, node_hour and billing_hour. The selectors are queue, qos and account.
    # prices:
    #   - {{core_hour: 0.02}}
"""
_SCHEDULING_COMMENT = (
    "    # The scheduler's policy, priority weights and limits on running jobs, for `corehours simulate`.\n"
)
_SCHEDULING_EXAMPLE = """\
    # scheduling:
    #   policy: easy
    #   priority: fifo
    #   limits:
    #     - {per: user, max_cores: 1024}
"""
_RECORDED_GROUPS_COMMENT = """\
    # Quantities are per node. For the time that the scheduler's own records cover, they take precedence, and
    # these groups only add the watts. If the first nodes are older than the records, remove their `since`.
"""
_INFERRED_GROUPS_COMMENT = """\
    # The source does not describe the nodes, so these are the ones that jobs ran on. Quantities are per node.
    # Complete the lists and set `cores`, which utilization requires. Add `since` to nodes that came later.
"""


def render_site_file(
    tables: Tables | None, timezone: str, store: Path | None, scheduling: Mapping[str, Scheduling] = frozendict()
) -> str:
    """Return the text of a site file for the clusters in `tables`. Only recorded facts are outside of comments."""
    store_line = f"store: {_quote(str(store))}" if store else "# store: /data/jobs"
    text = _HEADER.format(version=FORMAT_VERSION, timezone=_quote(timezone), store=store_line) + "\nclusters:\n"
    sections = list(_render_clusters(tables, ZoneInfo(timezone), scheduling)) if tables else []
    if not sections:
        example = f'  {_UNNAMED_CLUSTER}:\n    node_groups:\n      - {{nodes: "cn[01-04]", queues: [cpu], cores: 64}}\n'
        return text + re.sub("(?m)^  ", "  # ", example)
    return text + "\n".join(sections)


def _render_clusters(tables: Tables, zone: ZoneInfo, scheduling: Mapping[str, Scheduling]) -> Iterator[str]:
    recorded_nodes = _list_recorded_nodes(tables)
    jobs = fold_frames(map_partitions(Selection(tables), _list_allocations), pl.DataFrame.unique)
    names = pl.concat([recorded_nodes["cluster"], jobs["cluster"]]).drop_nulls().unique().sort().to_list()
    names = names or list(scheduling)
    default_name = names[0] if len(names) == 1 else None if names else _UNNAMED_CLUSTER
    recorded_nodes, jobs = (
        rows.with_columns(_CLUSTER.fill_null(pl.lit(default_name))) for rows in (recorded_nodes, jobs)
    )
    for name in names or ([] if jobs.is_empty() and recorded_nodes.is_empty() else [_UNNAMED_CLUSTER]):
        node_rows, comment = recorded_nodes.filter(_CLUSTER == name), _RECORDED_GROUPS_COMMENT
        if node_rows.is_empty():
            node_rows, comment = _infer_nodes(jobs.filter(_CLUSTER == name)), _INFERRED_GROUPS_COMMENT
        groups = "".join(_render_group(group, zone) for group in _fold_nodes(node_rows).iter_rows(named=True))
        footer = _CLUSTER_FOOTER.format(node=_quote(node_rows["node"][0] if groups else "cn01"))
        footer += _SCHEDULING_COMMENT + (
            _render_scheduling(scheduling[name]) if name in scheduling else _SCHEDULING_EXAMPLE
        )
        yield f"  {_quote(name)}:\n" + (f"{comment}    node_groups:\n{groups}" if groups else "") + footer


def _list_allocations(partition: Selection) -> pl.DataFrame:
    jobs = partition.jobs.filter(pl.col("started").ne_missing(False))
    return jobs.select("cluster", "queue", "node_list").unique().collect()


def _list_recorded_nodes(tables: Tables) -> pl.DataFrame:
    """Return a row for each node and interval in which its properties were constant."""
    rows = tables.capacity.filter(pl.col("entity").is_null(), pl.col("node").is_not_null(), role="provided").collect()
    key, start_time, end_time = ["cluster", "node"], pl.col("start_time"), pl.col("end_time")
    cpu_rows = rows.filter(resource="cpu").select(
        *key, start_time, end_time, "threads_per_core", "memory", queues=pl.col("queues").list.sort(), cores="amount"
    )
    gpu_rows = rows.filter(resource="gpu").select(*key, start_time, end_time, gpus="amount")
    cpu_timeline, gpu_timeline = map(timelines.convert_to_timeline, (cpu_rows, gpu_rows))
    parts = [
        timelines.intersect_timelines(cpu_timeline, gpu_timeline, key),
        timelines.subtract_timeline(cpu_timeline, gpu_timeline, key),
    ]
    return timelines.convert_to_dated_rows(timelines.merge_equal_rows(pl.concat(parts, how="diagonal")))


def _infer_nodes(jobs: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each node that `jobs` ran on, with their queues."""
    parts = [pl.DataFrame(schema={"node": pl.String, "queue": pl.String})]
    for (queue,), queue_jobs in jobs.group_by("queue"):
        names = node_ranges.NodeRanges.from_node_lists(queue_jobs["node_list"]).names
        parts.append(names.to_frame("node").with_columns(queue=pl.lit(queue, pl.String)))
    return pl.concat(parts).group_by("node").agg(queues=pl.col("queue").drop_nulls().sort()).sort("node")


def _fold_nodes(node_rows: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each group of nodes that are equal in all other columns."""
    groups = node_rows.drop("cluster", strict=False).group_by(pl.exclude("node")).agg(pl.col("node").sort())
    return groups.sort(node_ranges.build_natural_sort_key(pl.col("node").list.first()), pl.col("^start_time$"))


def _render_group(group: dict[str, Any], zone: ZoneInfo) -> str:
    values = {
        "queues": group["queues"] and f"[{', '.join(map(_quote, group['queues']))}]",
        **{key: int(group.get(key) or 0) for key in ("cores", "threads_per_core")},
        "memory": _format_memory(group.get("memory") or 0),
        "gpus": int(group.get("gpus") or 0),
        "since": _format_time(group.get("start_time"), zone),
        "until": _format_time(group.get("end_time"), zone),
    }
    lines = [f"{key}: {value}" for key, value in values.items() if value]
    missing_keys = [] if "cores" in group else ["cores", "memory", "gpus"]
    missing_keys += ["idle_watts", "peak_watts", *(["gpu_idle_watts", "gpu_peak_watts"] if values["gpus"] else [])]
    lines += [f"# {key}:" for key in missing_keys]
    return f"      - nodes: {_quote(nodes.fold(','.join(group['node'])))}\n" + "".join(f"        {x}\n" for x in lines)


def _render_scheduling(scheduling: Scheduling) -> str:
    lines = ["    scheduling:"]
    for key, value in scheduling._asdict().items():
        if key == "limits" and value:
            lines += ["      limits:", *(f"        - {_render_limit(limit)}" for limit in value)]
        elif isinstance(value, Mapping):
            lines += [f"      {key}:", *(f"        {_quote(name)}: {number:.15g}" for name, number in value.items())]
        elif key in ("max_age", "half_life") and value:
            lines.append(f"      {key}: {value / 86400:.15g}d" if value % 86400 == 0 else f"      {key}: {value:.15g}s")
        elif value not in (None, ()):
            lines.append(f"      {key}: {value}")
    return "\n".join(lines) + "\n"


def _render_limit(limit: RunningLimit) -> str:
    names = {key: ", ".join(map(_quote, names)) for key, names in {**limit.selectors, "per": limit.per}.items()}
    values = {key: f"[{text}]" if "," in text else text for key, text in names.items()}
    values |= {"max_cores": str(limit.max_cores or ""), "max_jobs": str(limit.max_jobs or "")}
    return "{" + ", ".join(f"{key}: {value}" for key, value in values.items() if value) + "}"


def _format_memory(size: int) -> str | None:
    """Format `size` bytes without rounding."""
    unit, scale = next(
        ((unit, 1 << bits) for unit, bits in (("T", 40), ("G", 30), ("M", 20)) if size % (1 << bits) == 0), ("K", 1024)
    )
    return f"{size / scale:.15g}{unit}" if size else None


def _format_time(timestamp: datetime | None, zone: ZoneInfo) -> str | None:
    if timestamp is None:
        return None
    local_time = timestamp.astimezone(zone)
    return local_time.date().isoformat() if local_time.time() == time() else local_time.isoformat()


def _quote(text: str) -> str:
    """Return `text` as a YAML scalar that every parser reads as text."""
    is_plain = re.fullmatch(r"[A-Za-z/][\w./-]*", text, re.ASCII)
    is_keyword = text.lower() in ("null", "true", "false", "yes", "no", "on", "off")
    return text if is_plain and not is_keyword else json.dumps(text, ensure_ascii=not text.isprintable())
