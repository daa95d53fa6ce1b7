"""The parser toolkit, and the file formats that are built on it."""

from corehours.readers.format import Format, TableBatch

__all__ = ["Format", "TableBatch"]
