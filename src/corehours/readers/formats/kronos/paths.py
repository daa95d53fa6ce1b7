"""The layout of a Kronos run directory: `job-N/` for each job, nested for the parts of a composite job."""

import re
from functools import lru_cache
from typing import NamedTuple

# The lookbehind follows the literal, because `re` searches much faster for a pattern that starts with one.
_JOB_DIRECTORY = re.compile(r"job-(?<![^/]job-)[0-9]{1,18}(?:/job-[0-9]{1,18})*\Z")
_NUMBER = re.compile("[0-9]+")


class JobPath(NamedTuple):
    run_directory: str
    job_id: str


def parse_job_path(file_name: str) -> JobPath | None:
    """Return the run and the job that `file_name` belongs to, or None if it is not directly in a job directory."""
    return _parse_directory(file_name.rpartition("/")[0])


@lru_cache(maxsize=1 << 16)  # Reading a run looks up each job's directory about ten times.
def _parse_directory(directory: str) -> JobPath | None:
    match = _JOB_DIRECTORY.search(directory)
    return JobPath(directory[: match.start()].rstrip("/") or ".", match[0]) if match else None


def get_run_directory(file_name: str) -> str:
    """Return the run directory of `file_name`. A file outside a job directory is a run by itself."""
    job_path = parse_job_path(file_name)
    return job_path.run_directory if job_path else file_name


def get_sort_key(path: str) -> list[str]:
    """Return a key that sorts job-10 after job-9, and a composite job before its parts."""
    return [
        _NUMBER.sub(lambda number: number[0].zfill(18), component) if component.startswith("job-") else ""
        for component in path.split("/")
    ]
