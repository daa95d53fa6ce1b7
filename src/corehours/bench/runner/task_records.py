"""Read the record file in which task.sh stores the timestamps, host and exit status of a task."""

import re
from pathlib import Path

from corehours.bench.planning import quantities

type TaskRecord = dict[str, str]


def read_record(submission_directory: Path, task_id: int) -> TaskRecord | None:
    """Return the keys that a task has written so far, plus `cpu_time`; or None if it has not started."""
    try:
        text = (submission_directory / f"{task_id}.record").read_text("utf-8", "replace")
    except FileNotFoundError:
        return None
    record = {key: value.strip() for key, value in re.findall(r"(?m)^([a-z]+) (.*)\n", text) if value.strip()}
    if not record:  # the disk was full
        return None
    # `times` runs before and after the command. It prints the user and system time of the shell, then of its children.
    times = re.findall(r"([0-9]+)m([0-9.,]+)s", text)
    if len(times) == 8:
        durations = [int(minutes) * 60 + float(seconds.replace(",", ".")) for minutes, seconds in times]
        record["cpu_time"] = f"{sum(durations[6:]) - sum(durations[2:4]):.6f}"
    return record


def get_number(record: TaskRecord, key: str) -> float | None:
    """Parse a value. A shell writes its locale's decimal separator, and some versions of `date` do not expand %N."""
    return quantities.parse_number(re.sub(r"\.%?N$", "", record.get(key, "")).replace(",", "."))
