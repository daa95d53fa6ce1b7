"""Read the output of `arcstat -l`, which has `Label: value` lines under each job's URL."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from corehours.readers import Format, TableBatch, keyed, values
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File
from corehours.readers.jobs import infer_state, jobs
from corehours.readers.pasted_text import PasteCleaner
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with

_PASTE_CLEANER = PasteCleaner(r"Job: \w+://", user_text=" (?:Name|Owner|Stdout|Stderr): .*")
_STATE_BY_NAME = {
    "Failed": "failed",
    "Killed": "cancelled",
    **dict.fromkeys(["Running", "Finishing"], "running"),
    **dict.fromkeys(["Accepted", "Preparing", "Submitting", "Hold", "Queuing"], "pending"),
}
_SECONDS_PER_UNIT = {
    "year": 31_536_000,
    "month": 2_592_000,
    "week": 604_800,
    "day": 86_400,
    "hour": 3600,
    "minute": 60,
    "second": 1,
}


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    for fields in keyed.from_texts(files, context, _parse_text):
        yield "jobs", _parse_jobs(Rows(fields, context))


def _parse_text(content: str, _file: File) -> Iterator[keyed.Record]:
    text = _PASTE_CLEANER.clean_text(content)
    return keyed.parse_sections(text, f"(?m)^{_PASTE_CLEANER.anchor}", "(?m)^ State: ", _parse_job_section)


def _parse_job_section(section: str) -> dict[str, str]:
    pairs = re.findall(r"(?m)^[ \t]+([A-Z][\w ]*): (.*)", section)
    return {label.lower().replace(" ", "_"): value.strip() for label, value in pairs} | {"id": section.split()[1]}


def _parse_jobs(rows: Rows) -> pl.DataFrame:
    """Return the jobs of `rows`. Used Memory is omitted, because its unit depends on the service."""
    rows.require("state", "the state")
    parsed = {
        **{name: rows.value(_parse_duration, name) for name in ("used_cpu_time", "used_wall_time")},
        **{name: rows.value(values.integer, name) for name in ("requested_slots", "exit_code")},
    }
    state_name = rows.text("state").str.extract(r"^(\w+)")
    exit_code, slots = pl.col("exit_code"), pl.col("requested_slots")
    state = (
        pl.when(state_name == "Finished")
        .then(infer_state(exit_code.fill_null(0), pl.lit(None)))
        .otherwise(state_name.replace_strict(_STATE_BY_NAME, default="unknown"))
    )
    return jobs(
        rows,
        "arc",
        parsed,
        job_id=rows.text("id"),
        name=rows.text("name"),
        user=rows.text("owner"),
        queue=rows.text("queue"),
        state=state,
        started=state != "pending",
        exit_code=exit_code,
        submit_time=rows.parse_timestamps("submitted")[0],
        end_time=rows.parse_timestamps("end_time")[0],
        # Used Wall Time is summed over the slots.
        duration=pl.col("used_wall_time") / values.mask_non_positive(slots).fill_null(1),
        used_cpu_time="used_cpu_time",
        cores=slots,
        stdout_path=rows.text("stdout"),
        stderr_path=rows.text("stderr"),
    )


def _parse_duration(text: pl.Series) -> pl.Series:
    """Parse `1 day 2 hours (3 hours per slot)`, or a plain number, as seconds. The parenthesis is ignored."""
    duration = values.TEXT.str.replace(r" *\(.*", "")
    terms = [
        duration.str.extract(f"([0-9]+) {unit}").cast(pl.Float64) * seconds
        for unit, seconds in _SECONDS_PER_UNIT.items()
    ]
    total = pl.when(pl.any_horizontal(term.is_not_null() for term in terms)).then(pl.sum_horizontal(terms))
    return values.evaluate_expression(text, total.fill_null(duration.cast(pl.Float64, strict=False)))


FORMATS = [
    Format("arcstat", "arc", _PASTE_CLEANER.matches_head, read_files, signature=starts_with(_PASTE_CLEANER.anchor))
]
