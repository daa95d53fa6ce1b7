"""Parse an observed workload: a `.kprofile` file."""

from datetime import UTC, datetime
from itertools import pairwise
from operator import itemgetter

import msgspec

from corehours.readers.formats.kronos.documents import Document, TimeSeries
from corehours.readers.formats.kronos.tracks import ParsedFile


def parse_workload(document: Document, fingerprint: str) -> ParsedFile:
    """Return the jobs and the time series in `document`. Each job's fingerprint is `fingerprint` and its index."""
    parsed = ParsedFile()
    for index, job in enumerate(document.profiled_jobs or ()):
        for metric, series in (job.time_series or {}).items():
            if series and len(series.times) != len(series.values):
                parsed.errors.append(
                    f"job {index} has {len(series.values)} values of {metric} for {len(series.times)} times"
                )
            elif series and series.times:
                _add_series(parsed, metric, series)
        end_seconds = None if job.time_start is None or job.duration is None else job.time_start + job.duration
        parsed.jobs.append(
            {
                "job_id": f"job-{index}",
                "fingerprint": f"{fingerprint}.{index}",
                "name": job.job_name or job.name,
                "label": job.label,
                "user": None if job.user is None else str(job.user),
                "submit_time": _to_datetime(job.time_queued),
                "start_time": _to_datetime(job.time_start),
                "end_time": _to_datetime(end_seconds),
                "duration": job.duration,
                "cores": job.ncpus,
                "nodes": job.nnodes,
                "kronos_workload_tag": document.workload_tag,
            }
        )
    return parsed


def _add_series(parsed: ParsedFile, metric: str, series: TimeSeries) -> None:
    """Convert the samples of `series` to frames. Each value is the increment since the previous sample."""
    samples = sorted(zip(series.times, series.values, strict=True), key=itemgetter(0))
    times, values = zip(*samples, strict=True)
    durations = [round(end - start, 12) for start, end in pairwise((0, *times))]
    parsed.add_rank(msgspec.json.encode(durations), {metric: msgspec.json.encode(values)}, len(durations))


def _to_datetime(epoch_seconds: float | None) -> datetime | None:
    return None if epoch_seconds is None else datetime.fromtimestamp(epoch_seconds, UTC)
