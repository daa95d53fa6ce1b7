"""Generate the example files, and write them to a directory."""

import os
from importlib.resources import files
from pathlib import Path
from random import Random

from corehours.common.atomic_write import replace_atomically
from corehours.errors import UsageError
from corehours.examples.cluster import QUEUES
from corehours.examples.sacct_log import format_sacct_log
from corehours.examples.scheduler import schedule_jobs
from corehours.examples.site_files import format_site_files
from corehours.examples.workload import draw_jobs


def write_examples(directory: str | os.PathLike[str], *, seed: int = 0, force: bool = False) -> list[Path]:
    """Write a synthetic year of a computing centre, its site file and the example benchmarks to `directory`.

    The same `seed` gives the same files. If a file exists with other content, nothing is written, unless `force`
    allows replacing it. Return the paths of all example files.
    """
    output_directory = Path(directory).expanduser()
    contents = {output_directory / name: text.encode() for name, text in _generate_files(seed).items()}
    outdated_paths = [path for path in contents if not (path.is_file() and path.read_bytes() == contents[path])]
    conflicts = [str(path) for path in outdated_paths if path.exists(follow_symlinks=False)]
    if conflicts and not force:
        raise UsageError(
            f"these files exist with other content: {', '.join(conflicts)}; "
            "choose another directory, or replace them with `force=`"
        )
    for path in outdated_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(path) as staging_path:
            staging_path.write_bytes(contents[path])
    return list(contents)


def _generate_files(seed: int) -> dict[str, str]:
    random = Random(seed)
    jobs = []
    for queue in QUEUES:
        queue_jobs = list(draw_jobs(queue, random))
        schedule_jobs(queue, queue_jobs)
        jobs += queue_jobs
    resources = files("corehours.examples")
    benchmark_files = sorted((resources / "benchmarks").iterdir(), key=lambda file: file.name)
    return {
        "README.md": (resources / "README.md").read_text("utf-8"),
        "sacct.txt": format_sacct_log(jobs),
        **format_site_files(jobs, random),
        **{f"benchmarks/{file.name}": file.read_text("utf-8") for file in benchmark_files},
    }
