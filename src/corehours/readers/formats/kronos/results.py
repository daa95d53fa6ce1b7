"""Parse the results of one job: a `.kresults` file."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from corehours.readers.formats.kronos.documents import Document, OperationStats, Rank, Seconds
from corehours.readers.formats.kronos.tracks import OperationRow, ParsedFile

_DURATIONS_DECODER = msgspec.json.Decoder(list[Seconds | None], strict=False)
_VALUES_DECODER = msgspec.json.Decoder(list[float | None], strict=False)
_NUMBER_CHARACTERS = b"0123456789.eE+- \t\r\n"


def parse_results(document: Document, job_id: str, fingerprint: str, timezone: str) -> ParsedFile:
    """Return the job and the time series in `document`, or raise ValueError with the cause."""
    parsed = ParsedFile()
    ranks = document.ranks or []
    duration = None  # of the slowest rank
    for rank, host, raw_series in _iter_time_series(document):
        durations, durations_json, series = _normalize_series(raw_series, rank, parsed.errors)
        if durations:
            rank_count = 1 if rank is None else len(ranks)
            parsed.add_rank(durations_json, series, len(durations), rank_count=rank_count, rank=rank, node=host)
            duration = max(duration or 0.0, round(sum(durations), 12))
    try:
        end_time = _parse_created(document.created, timezone)
        start_time = None if duration is None else end_time - timedelta(seconds=duration)
    except OverflowError as error:
        raise ValueError(f"a job cannot last {duration} s and end at {document.created}") from error
    global_stats = document.global_section and document.global_section.stats
    parsed.operations = _sum_operations(ranks)
    parsed.jobs.append(
        {
            "job_id": job_id,
            "fingerprint": fingerprint,
            "user": None if document.uid is None else str(document.uid),
            "start_time": start_time,
            "end_time": end_time,
            "duration": duration,
            "cores": len(ranks) or None,
            **_get_node_columns(ranks),
            "kronos_app_name": document.app_name,
            "kronos_app_version": None if document.app_version is None else str(document.app_version),
            "kronos_version": document.kronos_version,
            "kronos_stats": msgspec.json.encode(global_stats).decode() if global_stats else None,
        }
    )
    return parsed


def _iter_time_series(document: Document) -> Iterator[tuple[int | None, str | None, dict[str, Any]]]:
    """Yield the number, host and series of each rank. Then yield the global series that no rank has, as rank None."""
    ranks = document.ranks or []
    for index, rank in enumerate(ranks):
        yield index if rank.rank is None else rank.rank, rank.host, rank.time_series or {}
    if document.global_section and (global_series := document.global_section.time_series):
        rank_metrics = {*(rank.time_series or ()) for rank in ranks} - {"durations"}
        yield None, None, {metric: array for metric, array in global_series.items() if metric not in rank_metrics}


def _parse_created(created: str | None, timezone: str) -> datetime:
    try:
        timestamp = datetime.fromisoformat((created or "").strip().upper())
    except ValueError as error:
        raise ValueError(f"`created` must be the job's end time in ISO 8601, but is {created!r:.60}") from error
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=ZoneInfo(timezone))).astimezone(UTC)


def _get_node_columns(ranks: list[Rank]) -> dict[str, Any]:
    hosts = {rank.host or "" for rank in ranks}
    return {"nodes": len(hosts), "node_list": ",".join(sorted(hosts))} if hosts and all(hosts) else {}


def _normalize_series(
    raw_series: dict[str, Any], rank: int | None, errors: list[str]
) -> tuple[list[Any], Any, dict[str, Any]]:
    """Return the frame durations, their JSON array, and a JSON array of as many numbers for each metric.

    Length mismatches are appended to `errors`.
    """
    location = "`global`" if rank is None else f"rank {rank}"
    # Kronos's reporting script writes the key `duration` if its caller used that.
    durations_key = "duration" if "duration" in raw_series and "durations" not in raw_series else "durations"
    series = dict(raw_series)
    durations_json = series.pop(durations_key, b"[]")
    durations = _decode_array(_DURATIONS_DECODER, durations_json, f"{location}, {durations_key}")
    # Without their digits, arrays of equally many plain numbers are identical. Such arrays need no decoding.
    punctuation = b"".join(raw_series.values()).translate(None, _NUMBER_CHARACTERS)
    expected_punctuation = b"[%s]" % (b"," * (len(durations) - 1)) * (len(series) + 1)
    if len(durations) > 1 and all(durations) and punctuation == expected_punctuation:
        return durations, durations_json, series
    for metric, array in series.items():
        values = _decode_array(_VALUES_DECODER, array, f"{location}, {metric}")
        if any(values[len(durations) :]) or (rank is not None and len(values) < len(durations)):
            errors.append(f"{location} has {len(values)} values of {metric} for {len(durations)} frames")
        frames = zip(values + [0] * len(durations), durations, strict=False)
        series[metric] = msgspec.json.encode([value if value and seconds else 0 for value, seconds in frames])
    durations = [seconds or 0.0 for seconds in durations]
    return durations, msgspec.json.encode(durations), series


def _decode_array(decoder: msgspec.json.Decoder[list[float | None]], array: Any, location: str) -> list[float | None]:
    try:
        return decoder.decode(array)
    except msgspec.DecodeError as error:
        raise ValueError(f"{location}: {error}") from error


def _sum_operations(ranks: list[Rank]) -> list[OperationRow]:
    """Sum the statistics of each kind of operation over `ranks`."""
    stats_by_kind: dict[str, list[OperationStats]] = defaultdict(list)
    for rank in ranks:
        for kind, stats in (rank.stats or {}).items():
            stats_by_kind[kind].append(stats)
    rows = []
    for kind, rank_stats in stats_by_kind.items():
        # Every rank logs every MPI operation of the job, but logs only its own time.
        copy_count = len(ranks) if kind.startswith("mpi-") else 1
        counts = [stats.count for stats in rank_stats if stats.count is not None]
        sizes = [stats.bytes for stats in rank_stats if stats.bytes is not None]
        times = [stats.elapsed for stats in rank_stats if stats.elapsed is not None]
        count = math.fsum(counts) / copy_count if counts else None
        byte_count = math.fsum(sizes) / copy_count if sizes else None
        rows.append((kind, count, byte_count, math.fsum(times) if times else None))
    return rows
