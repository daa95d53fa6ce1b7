"""Inputs that several tests share."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

ROOT = Path(__file__).parents[2]
CORPUS = ROOT / "tests" / "corpus"
LAB = CORPUS / "slurm-lab"
MONTH_END = CORPUS / "usage" / "month-end.txt"
ORIGIN = datetime(2024, 1, 1, tzinfo=UTC)
GIB = 1 << 30


def format_timestamp(seconds):
    """Format the time `seconds` after ORIGIN as sacct prints it."""
    return f"{ORIGIN + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}"


def select_rows(frame, columns):
    """Return the rows of `frame` as tuples of `columns`, which are names separated by spaces."""
    return frame.select(columns.split()).rows()
