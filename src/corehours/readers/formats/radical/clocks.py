"""Convert the event times of all of a session's profiles to one clock. Times are integer microseconds."""

import polars as pl

from corehours.readers.diagnostics import ParseDiagnostics

_MIN_ABSOLUTE_TIME = 10**8 * 10**6  # A smaller time is relative to the start of its file.
_BOGUS_TIME = 10**6  # Some components write exactly 1.0 s in place of the time.
_SYNC_MESSAGE = r"^(?<host>.*):(?<system_time>[0-9.]+):(?<reference_time>[0-9.]+):(?<mode>[^:]*)$"
_TIME = pl.col("time")


def correct_times(events: pl.DataFrame, files: pl.DataFrame, diagnostics: ParseDiagnostics) -> pl.Series:
    """Return each event's time since the Unix epoch. `files` has each `file`'s `path` and `pilot`, which may be null.

    The times of a relative file that cannot be aligned are null, unless it is the only file: then they stay relative.
    """
    relative_flags = events.lazy().group_by("file").agg(is_relative=_TIME.max() < _MIN_ABSOLUTE_TIME).collect()
    files = files.join(relative_flags, "file").join(_measure_clock_offsets(events), "file", "left")
    is_agent_profile = pl.col("path").str.contains(r"(?:^|/)agent[._]0\.prof$")
    agent_offset = pl.when(is_agent_profile).then("clock_offset").max().over("pilot")
    files = files.with_columns(correction=-pl.col("clock_offset").fill_null(agent_offset).fill_null(0))
    if files["is_relative"].any() and files.height > 1:
        files = _align_relative_files(files, events, diagnostics)
    file_count = int(files.select(pl.max("file")).item()) + 1
    corrections = pl.repeat(None, file_count, dtype=pl.Int64, eager=True).scatter(files["file"], files["correction"])
    return _repair_bogus_times(events) + corrections.gather(events["file"])


def _measure_clock_offsets(events: pl.DataFrame) -> pl.DataFrame:
    """Return each `file`'s `clock_offset`: the median over the `sync_abs` events of the first host that it names.

    Only an event with a response from an NTP server is a measurement.
    """
    syncs = events.filter(pl.col("name").is_in(["sync_abs", "sync abs"])).select(
        "file", pl.col("message").cast(pl.String).str.extract_groups(_SYNC_MESSAGE).struct.unnest()
    )
    system_time = pl.col("system_time").cast(pl.Float64, strict=False)
    reference_time = pl.col("reference_time").cast(pl.Float64, strict=False)
    host_offset = pl.when(pl.col("mode") == "ntp").then(system_time - reference_time).median().over("host") * 1e6
    offsets = syncs.drop_nulls("host").select("file", clock_offset=host_offset.round().cast(pl.Int64, strict=False))
    return offsets.unique("file", keep="first")


def _align_relative_files(files: pl.DataFrame, events: pl.DataFrame, diagnostics: ParseDiagnostics) -> pl.DataFrame:
    """Set each relative file's `correction`, so that its `sync_rel` event coincides with that of an absolute file.

    The two events must have the same message and be in the same sandbox.
    """
    syncs = events.filter(pl.col("name").is_in(["sync_rel", "sync rel"])).select("file", "time", "message")
    syncs = syncs.join(files, "file")
    anchors = syncs.filter(~pl.col("is_relative")).select("pilot", "message", anchor_time=_TIME + pl.col("correction"))
    pairs = syncs.filter("is_relative").join(anchors, ["pilot", "message"], nulls_equal=True)
    origins = pairs.group_by("file").agg(origin=pl.min("anchor_time") - _TIME.min())
    files = files.join(origins, "file", "left").with_columns(
        correction=pl.when("is_relative").then("origin").otherwise("correction")
    )
    for path in files.filter(pl.col("correction").is_null())["path"]:
        diagnostics.add_warning(
            f"{path}: its times are relative, and no other file shares its sync_rel, so its events have no time"
        )
    return files


def _repair_bogus_times(events: pl.DataFrame) -> pl.Series:
    """Return the events' times, with _BOGUS_TIME in an absolute file replaced by the previous time, or the next."""
    if not (events["time"] == _BOGUS_TIME).any():
        return events["time"]
    is_bogus = (_TIME == _BOGUS_TIME) & (_TIME.max() > _MIN_ABSOLUTE_TIME)
    return events.select(pl.when(~is_bogus).then(_TIME).forward_fill().backward_fill().over("file")).to_series()
