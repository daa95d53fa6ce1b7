"""Random mutations of a file's bytes, and a load that captures errors and warnings."""

import warnings
from typing import NamedTuple

import corehours
from corehours import CorehoursError, CorehoursWarning

JUNK_VALUES = [
    *(b"\n", b"\n\n", b"\0" * 9, b"\xff", b"9" * 25, b"1e999", "\ufeff".encode()),
    *(bytes([character]) for character in b'-" :|;,=[<{}\\'),
]


def _choose_offset(data, rng):
    """Return a random offset, biased towards the start of a line, which often identifies the record."""
    offset = rng.randrange(len(data))
    return data.rfind(b"\n", 0, offset) + 1 + rng.randrange(8) if rng.random() < 0.3 else offset


def insert_junk(data, rng):
    offset = _choose_offset(data, rng)
    return data[:offset] + rng.choice(JUNK_VALUES) + data[offset:]


def overwrite_bytes(data, rng):
    offset = _choose_offset(data, rng)
    return data[:offset] + rng.choice(JUNK_VALUES) + data[offset + rng.randrange(1, 6) :]


def overwrite_repeatedly(data, rng):
    for _ in range(rng.choice([5, 40])):
        data = overwrite_bytes(data, rng)
    return data


def insert_long_run(data, rng):
    """Insert 100,000 copies of one byte, which stall a regular expression that backtracks."""
    offset = _choose_offset(data, rng)
    return data[:offset] + bytes([rng.choice(b" \n\t9a,")]) * 100_000 + data[offset:]


def delete_newline(data, rng):
    offset = data.find(b"\n", rng.randrange(len(data)), -1)
    return data if offset < 0 else data[:offset] + data[offset + 1 :]


def truncate_line(data, rng):
    """Delete the end of a line and its newline, as when a full disk interrupts a write and the next one is appended."""
    offset = rng.randrange(len(data))
    line_end = data.find(b"\n", offset, -1)
    line_prefix = data[data.rfind(b"\n", 0, offset) + 1 : offset]
    return data if line_end < 0 or not line_prefix.strip() else data[:offset] + data[line_end + 1 :]


def truncate_file(data, rng):
    """Truncate within a line. The loss of complete lines cannot be detected."""
    return data[: rng.randrange(1, len(data))].rstrip()[:-1].rstrip()


MUTATIONS = [
    insert_long_run,
    insert_junk,
    overwrite_bytes,
    delete_newline,
    truncate_line,
    truncate_file,
    overwrite_repeatedly,
]


class LoadResult(NamedTuple):
    tables: dict | None  # the jobs, entities and results; None if the load raised an error
    messages: list[str]  # the warnings, or the error

    @property
    def row_counts(self):
        return self.tables and {name: table.height for name, table in self.tables.items()}


def load_source(source):
    """Load and analyse `source`. Exceptions and warnings that corehours does not define propagate."""
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", CorehoursWarning)
        try:
            trace = corehours.load(source, timezone="UTC")
            tables = {"jobs": trace.jobs(), "entities": trace.entities(), "results": trace.table("results")}
            trace.usage(total=True)
        except CorehoursError as error:
            return LoadResult(None, [str(error)])
    return LoadResult(tables, [str(warning.message) for warning in caught_warnings])
