"""Map the position of a record to its file and line, and a file to its source."""

from collections.abc import Collection, Iterable
from pathlib import Path

import polars as pl

from corehours.model.tables import Machine

_FILE_SCHEMA = {"first_position": pl.Int64(), "source": pl.String(), "unit": pl.String(), "skipped_lines": pl.Int64()}


class SourceMap:
    """Numbers records consecutively across all files, so that one integer `position` identifies a file and a line."""

    def __init__(self) -> None:
        self.position = 0  # of the next record; readers advance it
        self.formats: dict[str, str] = {}  # the format name of each source
        self.skipped_files: dict[str, str] = {}  # the error message for each member file that no format accepts
        self.store_directories: list[Path] = []  # the stores that were found below a directory source
        self.machines: dict[str, Machine] = {}  # by source, for those whose header describes the machine
        self._files: list[tuple[int, str, str, int]] = []
        self._source_by_file: dict[str, str] = {}

    def add_file(self, file_name: str, unit: str = "line", skipped_lines: int = 0) -> None:
        """Start a file at the current position, which is its first record after `skipped_lines`.

        `unit` is what one position counts in this file, such as "line" or "job".
        """
        self._files.append((self.position, file_name, unit, skipped_lines))

    def group_files(self, source: str, format_name: str, file_names: Iterable[str]) -> None:
        """Record that `file_names` together form one `source`."""
        for file_name in file_names:
            self.formats.pop(file_name, None)
            self._source_by_file[file_name] = source
        self.formats[source] = format_name

    def get_machine(self, sources: Collection[str]) -> Machine:
        """Return what holds for all of `sources`. Several logs may be from different machines, so they have no size."""
        machines = [self.machines.get(source, Machine()) for source in sources]
        timezones = {machine.timezone for machine in machines}
        return Machine(
            cores=machines[0].cores if len(machines) == 1 else None,
            timezone=timezones.pop() if len(timezones) == 1 else None,
        )

    def get_source(self, file_name: str) -> str:
        """Return the source that `file_name` was grouped into, or else `file_name` itself."""
        return self._source_by_file.get(file_name, file_name)

    def get_file_names(self, positions: pl.Series) -> pl.Series:
        return self._lookup_files(positions, "source").to_series()

    def locate_positions(self, positions: pl.Series) -> pl.DataFrame:
        """Return the file name (`source`), the `unit` and the 1-based `line` of each position."""
        line = positions - pl.col("first_position") + pl.col("skipped_lines") + 1
        return self._lookup_files(positions, *_FILE_SCHEMA).select("source", "unit", line=line)

    def format_location(self, position: int) -> str:
        """Return a prefix for a message, such as "jobs.txt, line 7"."""
        file_name, unit, line = self.locate_positions(pl.Series([position])).row(0)
        return f"{file_name}, {unit} {line}"

    def _lookup_files(self, positions: pl.Series, *columns: str) -> pl.DataFrame:
        files = pl.DataFrame(self._files if len(positions) else [], _FILE_SCHEMA, orient="row")
        return files.select(columns)[files["first_position"].search_sorted(positions, side="right") - 1]
