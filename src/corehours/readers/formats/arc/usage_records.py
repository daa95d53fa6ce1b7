"""Read XML usage records: EMI's Compute Accounting Record (CAR), and OGF's similar Usage Record (UR)."""

import re
from collections.abc import Iterable, Iterator
lazy from xml.etree.ElementTree import Element

import polars as pl

from corehours.readers import Format, TableBatch, keyed, values, xml
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File
from corehours.readers.jobs import build_memory_columns, infer_state, jobs
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with

_STATE_BY_STATUS = {
    "aborted": "cancelled",
    "failed": "failed",
    "started": "running",
    "suspended": "running",
    "queued": "pending",
    "held": "pending",
}
_SECONDS_PER_UNIT = {"weeks": 604_800, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_DURATION_PATTERN = (
    "^P(?:0+Y)?(?:0+M)?(?:(?<weeks>[0-9]+)W)?(?:(?<days>[0-9]+)D)?"
    "(?:T(?:(?<hours>[0-9]+)H)?(?:(?<minutes>[0-9]+)M)?(?:(?<seconds>[0-9.]+)S)?)?$"
)
_DURATION_FIELDS = ("wallduration", "cpuduration", "cpuduration_all", "cpuduration_user", "cpuduration_system")
# The attributes that distinguish the occurrences of an element. They extend its field name: `memory_physical_max`.
_QUALIFIERS_BY_TAG = {
    "CpuDuration": ["usageType"],
    "Memory": ["type", "metric"],
    "TimeInstant": ["type"],
    "GroupAttribute": ["type"],
}


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    for fields in keyed.from_texts(files, context, _parse_xml, "record"):
        yield "jobs", _parse_jobs(Rows(fields, context))


def _parse_xml(content: str, file: File) -> Iterator[keyed.Record]:
    return enumerate(map(_flatten_record, xml.iter_elements(content, file.name, "UsageRecord", "JobUsageRecord")))


def _flatten_record(record: Element) -> dict[str, str]:
    # Each file transfer has its own StartTime and EndTime, which would replace the job's.
    for transfers in record.findall("FileTransfers"):
        record.remove(transfers)
    fields = {}
    for element in record.iter():
        if not element.text:
            continue
        name = element.tag
        if name in _QUALIFIERS_BY_TAG:
            name = "_".join([name, *filter(None, map(element.get, _QUALIFIERS_BY_TAG[name]))])
        fields[name.lower()] = element.text + element.get("storageUnit", "")
    fields["host"] = ",".join(dict.fromkeys(host.text for host in record.iter("Host") if host.text))
    # ARC writes LocalUserId as `user:group`.
    user, _, group = fields.get("localuserid", "").partition(":")
    if group and _is_written_by_arc(record):
        return {"localgroup": group} | fields | {"localuserid": user}
    return fields


def _is_written_by_arc(record: Element) -> bool:
    identity = record.find("RecordIdentity")
    return identity is not None and identity.get("recordId", "").startswith("ur-")


def _parse_jobs(rows: Rows) -> pl.DataFrame:
    physical_memory_fields = (name for name in rows.fields.columns if name.startswith("memory_physical"))
    rows.fields = rows.fields.with_columns(
        # The maximum takes precedence over other metrics.
        memory_physical=rows.text(*sorted(physical_memory_fields, key=lambda name: "max" not in name)),
        submittime=rows.text("submittime", "timeinstant_ctime"),
    )
    parsed = {
        **{name: rows.value(_parse_duration, name) for name in _DURATION_FIELDS},
        **{name: rows.value(values.integer, name) for name in ("processors", "nodecount", "exitstatus")},
        "memory_physical": rows.value(values.parse_size, "memory_physical"),
    }
    start_time, end_time = rows.parse_interval("starttime", "endtime", parsed["wallduration"])
    status, exit_code = rows.text("status").str.to_lowercase(), pl.col("exitstatus")
    state = (
        pl.when(status == "completed")
        .then(infer_state(exit_code.fill_null(0), pl.lit(None)))
        .when(status.is_null())
        .then(infer_state(exit_code, pl.lit(None)))
        .otherwise(status.replace_strict(_STATE_BY_STATUS, default="unknown"))
    )
    user_and_system_time = pl.col("cpuduration_user") + pl.col("cpuduration_system").fill_null(0)
    return jobs(
        rows,
        "arc",
        parsed,
        cluster=rows.text("machinename"),
        job_id=rows.text("localjobid", "globaljobid"),
        name=rows.text("jobname"),
        user=rows.text("localuserid"),
        group=rows.text("localgroup"),
        account=rows.text("projectname", "groupattribute_projectname"),
        queue=rows.text("queue"),
        state=state,
        started=state != "pending",
        exit_code=exit_code,
        submit_time=rows.parse_timestamps("submittime")[0],
        start_time=start_time,
        end_time=end_time,
        duration="wallduration",
        used_cpu_time=pl.coalesce("cpuduration_all", "cpuduration", user_and_system_time),
        **build_memory_columns(pl.col("memory_physical"), pl.lit(0)),
        cores="processors",
        nodes="nodecount",
        node_list=rows.text("host"),
    )


def _parse_duration(text: pl.Series) -> pl.Series:
    """Parse an ISO 8601 duration, such as `P1DT30S`, as seconds."""
    components = text.str.extract_groups(_DURATION_PATTERN).struct.unnest().cast(pl.Float64, strict=False)
    total = pl.sum_horizontal(pl.col(unit) * seconds for unit, seconds in _SECONDS_PER_UNIT.items())
    return components.select(pl.when(pl.any_horizontal(pl.all().is_not_null())).then(total)).to_series()


def _is_usage_record(head: str) -> bool:
    return bool(re.search(r"<(?:\w+:)?(?:Job)?UsageRecords?[\s>]", head))


_SIGNATURE = starts_with(r"(?:<[?!][^>]*>\s*)*<(?:\w+:)?(?:Job)?UsageRecords?[\s>]")

FORMATS = [Format("arc-usage", "arc", _is_usage_record, read_files, signature=_SIGNATURE)]
