"""Read ARC's diag files. Each describes one job in `Key=value` lines, whose values include their units."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath

import polars as pl

from corehours.readers import Format, TableBatch, keyed, values
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File
from corehours.readers.jobs import build_memory_columns, infer_state, jobs
from corehours.readers.rows import Rows

_MEMORY_FIELDS = ("maxresidentmemory", "averageresidentmemory", "averagetotalmemory")


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    for fields in keyed.from_texts(files, context, _parse_text):
        yield "jobs", _parse_jobs(Rows(fields, context))


def _parse_text(content: str, file: File) -> Iterator[keyed.Record]:
    pairs = [(key, value.rstrip()) for key, value in re.findall(r"(?m)^(\w+)=(.*)", content)]
    # The job script writes lower-case keys. Those of GNU time and of the batch system take precedence.
    fields = {key.lower(): value for key, value in sorted(pairs, key=lambda pair: not pair[0].islower())}
    # The two CPU times must come from the same writer, because the writers use different units.
    if any(key == "UserTime" for key, _ in pairs):
        fields["kerneltime"] = dict(pairs).get("KernelTime", "")
    for name in ("lrmsstarttime", "lrmsendtime"):
        fields[name] = re.sub(r"^(....)(..)(..)(..)(..)(..)Z$", r"\1-\2-\3T\4:\5:\6Z", fields.get(name, ""))
    hosts = [value for key, value in pairs if key == "nodename"]
    signal_match = re.search(r"Command terminated by signal ([0-9]+)", content)
    derived_fields = {
        "id": _derive_job_id(PurePath(file.name)),
        "nodename": ",".join(dict.fromkeys(hosts)),
        "processors": fields.get("processors") or len(hosts) or None,
        "exitcode": fields.get("exitcode", fields.get("returncode")),
        "signal": signal_match[1] if signal_match else None,
    }
    yield 0, fields | derived_fields


def _derive_job_id(path: PurePath) -> str:
    if path.name == "diag":
        # ARC 7 has a directory per job, and splits the id across the last four directory names.
        return "".join(path.parts[-5:-1])
    return re.sub(r"(?i)^job\.|\.diag(?:\.\w+)?$", "", path.name)


def _parse_jobs(rows: Rows) -> pl.DataFrame:
    parsed = {
        **{name: rows.value(values.seconds, name) for name in ("walltime", "usertime", "kerneltime")},
        **{name: rows.value(values.parse_size, name) for name in _MEMORY_FIELDS},
        **{name: rows.value(values.integer, name) for name in ("processors", "exitcode", "signal")},
    }
    start_time, end_time = rows.parse_interval("lrmsstarttime", "lrmsendtime", None)
    # After a signal, GNU time exits with 128 plus its number, but reports an exit code of 0.
    exit_code = pl.col("exitcode").fill_null(0)
    signal = pl.when((exit_code == 0) | (exit_code == 128 + pl.col("signal"))).then("signal")
    resident_memory = values.mask_non_positive(pl.col("maxresidentmemory")).fill_null(pl.col("averageresidentmemory"))
    return jobs(
        rows,
        "arc",
        parsed,
        job_id=rows.text("id"),
        state=infer_state(pl.col("exitcode"), signal),
        started=pl.lit(True),
        exit_code="exitcode",
        signal=signal,
        start_time=start_time,
        end_time=end_time,
        duration="walltime",
        used_cpu_time=_derive_cpu_time(rows),
        **build_memory_columns(resident_memory, pl.col("averagetotalmemory")),
        cores="processors",
        nodes=rows.text("nodename").str.count_matches(",") + 1,
        node_list=rows.text("nodename"),
    )


def _derive_cpu_time(rows: Rows) -> pl.Expr:
    """Return user plus kernel time in seconds.

    Times from a control group have no unit: they are milliseconds, or seconds on a kernel before 4.7. They are read as
    milliseconds if, as seconds, they would be over twice the job's core time.
    """
    cpu_time = pl.col("usertime") + pl.col("kerneltime").fill_null(0)
    lacks_unit = pl.lit(rows.value(lambda text: ~text.str.ends_with("s"), "usertime"))
    exceeds_core_time = cpu_time > 2 * (pl.col("walltime") + 1) * pl.col("processors")
    return pl.when(lacks_unit & exceeds_core_time).then(cpu_time / 1000).otherwise(cpu_time).round(6)


def _is_diag_file(head: str) -> bool:
    keys = re.findall(r"(?m)^(WallTime|UserTime|KernelTime|nodename|exitcode|Processors|runtimeenvironments)=", head)
    return len(set(keys)) > 1


def _has_signature(file: File) -> bool:
    """Any list of variables resembles a diag file, so require ARC's file name or its units."""
    if re.search(r"[./]diag(?:\.\w+)?$", file.name):
        return True
    return bool(re.match(r"(?:\w+=.*\n|Command .*\n|\n)*?WallTime=[0-9.]+s\n", file.head))


FORMATS = [Format("arc-diag", "arc", _is_diag_file, read_files, signature=_has_signature)]
