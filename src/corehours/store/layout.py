"""Recognize a store's directory, and scan its data files."""

import os
from collections.abc import Iterable
from pathlib import Path

import polars as pl

MARKER_FILE_NAME = "corehours-store.json"
COMMIT_DIRECTORY_NAME = "_commits"
DELTA_LOG_DIRECTORY_NAME = "_delta_log"
SESSION_INDEX_TABLE = "sessions"
STATISTICS_TABLE = "_statistics"  # derived from `jobs`, so it has no Delta log
FORMAT_1_STAGING_DIRECTORY_NAME = ".drafts"


def is_store(directory: Path) -> bool:
    """Return whether `directory` is a store. One that has lost its marker file is a damaged store."""
    if (directory / MARKER_FILE_NAME).is_file():
        return True
    log_directories = (directory / COMMIT_DIRECTORY_NAME, directory / "jobs" / DELTA_LOG_DIRECTORY_NAME)
    return (directory / ".lock").is_file() and any(path.is_dir() for path in log_directories)


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def scan_files(paths: Iterable[Path], schema: pl.Schema) -> pl.LazyFrame:
    """Scan Parquet files as one frame. A column of `schema` that a file lacks is null."""
    paths = list(paths)
    if not paths:
        return pl.LazyFrame(schema=schema)
    return pl.scan_parquet(paths, schema=schema, missing_columns="insert", glob=False, hive_partitioning=False)
