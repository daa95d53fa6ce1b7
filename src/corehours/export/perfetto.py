"""Write the JSON trace event format that Perfetto opens.

Each node is a process. Its threads are lanes for the jobs or tasks that held it, and its counters are the busy cores
and GPUs and the recorded metrics.
"""

import heapq
from collections.abc import Iterator
from typing import IO

import polars as pl

from corehours.analysis import listing
from corehours.model import counters, intervals
from corehours.model.intervals import END, LENGTH, START
from corehours.model.nodelists import node_ranges
from corehours.model.selection import Selection
from corehours.output import serializers

_UNKNOWN_NODE = "(node unknown)"


def write_perfetto(selection: Selection, stream: IO[bytes]) -> None:
    """Write the selected holds as slices, and the selected counter frames as counter events."""
    attribute_names = selection.tables.site.attribute_names
    holds = _split_by_node(
        listing.list_holds(selection, entity_columns=("name", *attribute_names)).filter(START <= END)
    )
    holds = holds.with_columns(args=pl.struct("uid", "name", "activity", "amount", *attribute_names))
    frames = listing.list_frames(selection)
    node = pl.col("node").cast(pl.String).fill_null(_UNKNOWN_NODE)
    holds, frames = holds.with_columns(node), frames.with_columns(node)
    processes = pl.concat([holds["node"], frames["node"]]).unique().sort().to_frame().with_row_index("pid", 1)
    # Perfetto discards events with negative timestamps.
    origin = min(0, *(rows.select(START.min()).item() or 0 for rows in (holds, frames)))
    holds, frames = (
        rows.with_columns(pl.col("start", "end") - origin).join(processes, "node") for rows in (holds, frames)
    )
    events = [
        _build_name_events(processes, "process_name", "node"),
        *_build_slice_events(holds),
        _build_counter_events(holds, frames),
    ]
    stream.write(b'{"displayTimeUnit":"ms","traceEvents":\n')
    serializers.write_json_array(events, stream)
    stream.write(b"}\n")


def _split_by_node(holds: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each `node` of each hold, with an equal share of its `amount`."""
    holds = holds.with_columns(node=node_ranges.expand_node_lists(holds["node_list"]))
    return holds.with_columns(pl.col("amount") / pl.col("node").list.len().fill_null(1)).explode("node")


def _to_microseconds(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1e6).round().cast(pl.Int64)


def _build_name_events(rows: pl.DataFrame, event_name: str, name_column: str) -> pl.DataFrame:
    """Return the metadata events that name each process or thread in `rows`."""
    return rows.select(pl.col("^[pt]id$"), ph=pl.lit("M"), name=pl.lit(event_name), args=pl.struct(name=name_column))


def _build_slice_events(holds: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the events that name the lanes, and a slice for each hold.

    The slices in a lane must not overlap. All holds of a task share a lane, but each hold of a job is assigned one
    independently.
    """
    is_job = pl.col("type") == "job"
    holds = holds.with_columns(
        start=_to_microseconds(START),
        end=_to_microseconds(END),
        attempt=pl.when(is_job).then(pl.int_range(pl.len())).otherwise(-1),
    )
    keys = ["pid", "resource", "source", "uid", "attempt"]
    extents = holds.group_by(keys).agg(START.min(), END.max()).sort("pid", "resource", "start", "end", "uid")
    lanes = _assign_lanes(extents.select(pl.struct("pid", "resource").rle_id(), "start", "end"))
    extents = extents.with_columns(lane=pl.Series(lanes, dtype=pl.Int64))
    # Thread ids are global, and one that equals a process id would be the main thread of that process.
    extents = extents.with_columns(tid=pl.struct("pid", "resource", "lane").rank("dense") + pl.max("pid"))
    threads = extents.unique("tid").sort("tid").with_columns(label=pl.format("{} lane {}", "resource", "lane"))
    slices = (
        holds.join(extents.select(*keys, "tid"), keys, nulls_equal=True)
        .sort("start", -END)
        .select(
            "pid",
            "tid",
            ph=pl.lit("X"),
            name=pl.when(is_job).then(pl.coalesce("name", "uid")).otherwise("activity").fill_null("unknown"),
            cat="activity",
            ts=START,
            dur=LENGTH,
            args="args",
        )
    )
    return _build_name_events(threads, "thread_name", "label"), slices


def _assign_lanes(extents: pl.DataFrame) -> Iterator[int]:
    """Yield the lowest free lane, from 1, for each row of (group, start, end). The rows are sorted in that order."""
    current_group = None
    free_lanes: list[int] = []
    occupied_lanes: list[tuple[int, int]] = []  # A heap of (end, lane).
    for group, start, end in extents.iter_rows():
        if group != current_group:
            current_group = group
            free_lanes.clear()
            occupied_lanes.clear()
        while occupied_lanes and occupied_lanes[0][0] <= start:
            heapq.heappush(free_lanes, heapq.heappop(occupied_lanes)[1])
        lane = heapq.heappop(free_lanes) if free_lanes else len(occupied_lanes) + 1
        heapq.heappush(occupied_lanes, (end, lane))
        yield lane


def _build_counter_events(holds: pl.DataFrame, frames: pl.DataFrame) -> pl.DataFrame:
    """Return an event for each change of a counter. A metric that is not a gauge becomes a rate per second."""
    metric = pl.col("metric")
    is_gauge = metric.is_in(counters.GAUGE_METRICS)
    busy_resources = holds.filter(role="busy").select(
        "pid", START, END, "amount", name="busy " + pl.col("resource").replace({"cpu": "cores", "gpu": "GPUs"})
    )
    metrics = frames.select(
        "pid",
        START,
        END,
        amount=pl.when(is_gauge).then("value").otherwise(pl.col("value") / LENGTH),
        name=pl.when(is_gauge).then(metric).otherwise(metric + " per second"),
    )
    steps = intervals.sweep_amounts(
        pl.concat([busy_resources, metrics]).filter(LENGTH > 0).drop_nulls(), ["pid", "name"]
    )
    final_zeros = steps.group_by("pid", "name").agg(start=END.max(), amount=0.0)
    changes = pl.concat([steps.drop("end"), final_zeros]).sort("start", "pid", "name")
    value = pl.col("amount").round_sig_figs(9)
    return changes.select("pid", "name", ph=pl.lit("C"), ts=_to_microseconds(START), args=pl.struct(value=value))
