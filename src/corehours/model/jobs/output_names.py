"""Find the job id in the name of a job's output file."""

import os
import re
from pathlib import Path

from corehours.model.scheduler_facts import load_scheduler_facts


def parse_job_argument(job: str | int | os.PathLike[str]) -> tuple[str, list[str]]:
    """Return the id to query a scheduler for, and the ids that `job` may have. `job` is an id or an output file."""
    text = str(job).strip()
    for pattern in (pattern for facts in load_scheduler_facts().values() for pattern in facts.output_name_patterns):
        if match := re.search(pattern, Path(text).name):
            number, task = match.group("number", "task")
            return number, [f"{number}_{task}", f"{number}.{task}", f"{number}[{task}]"] if task else [number]
    return text, [text]
