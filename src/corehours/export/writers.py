"""The registry of export formats. To add a single-file format, write a module and list it in STREAM_WRITERS."""

from collections.abc import Callable
from typing import IO

from corehours.errors import require_known
from corehours.output.target import OutputTarget
lazy from corehours.export import kprofile, perfetto, swf, ubench
lazy from corehours.model.selection import Selection

# The lambdas defer the imports, so that the command line can list the formats without importing Polars.
STREAM_WRITERS: dict[str, Callable[[Selection, IO[bytes]], None]] = {
    "swf": lambda selection, stream: swf.write_swf(selection, stream),
    "kprofile": lambda selection, stream: kprofile.write_kprofile(selection, stream),
    "perfetto": lambda selection, stream: perfetto.write_perfetto(selection, stream),
}
FORMATS = (*STREAM_WRITERS, "ubench")


def export_selection(selection: Selection, file: str, export_format: str) -> None:
    """Write `selection` to `file`, or to standard output if `file` is `-`. For `ubench`, `file` is a directory."""
    require_known("export format", [export_format], FORMATS)
    if export_format == "ubench":
        ubench.write_directory(selection, file)
        return
    with OutputTarget.from_options(export_format, file).open_stream() as stream:
        STREAM_WRITERS[export_format](selection, stream)
