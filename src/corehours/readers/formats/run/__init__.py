"""The journal of a benchmark run, from which its jobs and results are built, and the counters of a replay."""

import re
from collections.abc import Iterable, Iterator
from posixpath import dirname

import polars as pl

from corehours.errors import format_count
from corehours.model.table_registry import TABLES
from corehours.readers import Format, TableBatch, json_documents
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File
lazy from corehours.journal import rows
lazy from corehours.journal.state import RunState
lazy from corehours.model.row_frames import build_typed_frame
lazy from corehours.readers.formats.run.counters import CounterCollector

_COUNTER_FILE_PATTERN = r"(?:^|/)measured/case-[0-9]+\.counters$"
_MEMBER_PATTERN = re.compile(rf"(?:^|/)corehours-run\.jsonl$|{_COUNTER_FILE_PATTERN}")


def _matches_head(head: str) -> bool:
    return bool(re.match(r'\s*\{.*?"format"\s*:\s*"corehours-run"', head))


def _read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    source_map = context.source_map
    for file in files:
        if re.search(_COUNTER_FILE_PATTERN, file.name):
            context.get_collector(CounterCollector).add_file(file)
            continue
        header_line, _, event_lines = json_documents.read_content(file).lstrip().partition(b"\n")
        state = RunState(file.name, header_line)
        state.apply_lines(event_lines)
        polled_state = context.options.run_states.get(state.header.id)
        if polled_state and state.has_open_jobs:
            state = polled_state
        source = dirname(file.name) if file.is_member else file.name
        source_map.group_files(source, "run", [file.name])
        source_map.add_file(source, "job")
        if state.header.plan.is_replay:
            context.get_collector(CounterCollector).add_run(file.name, source, state)
        if unfinished_count := len(state.tasks) - len(state.results):
            context.diagnostics.add_warning(
                f"{source} is not finished: {format_count(unfinished_count, 'task')} without a result so far"
            )
        for table, frame in _build_tables(state, context).items():
            yield table, frame.with_columns(position=pl.lit(source_map.position, pl.Int64))
        source_map.position += 1


def _build_tables(state: RunState, context: ReadContext) -> dict[str, pl.DataFrame]:
    assert context.options.format_job_id, "reading a run journal requires the option `format_job_id`"
    format_job_id = context.options.format_job_id
    result_columns = [name for name in TABLES["results"].columns if name != "source"]
    return {
        "jobs": build_typed_frame(rows.list_job_rows(state, format_job_id), rows.JOB_COLUMNS),
        "results": build_typed_frame(rows.list_result_rows(state, format_job_id), result_columns),
    }


FORMATS = [Format("run", "run", _matches_head, _read_files, member_pattern=_MEMBER_PATTERN)]
