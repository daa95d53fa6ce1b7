"""A random centre in whose jobs pilots and measured commands ran, and a Kronos run beside it."""

import json
from random import Random

import polars as pl

from support.kronos_results import build_results, write_run_directory
from support.partitioned_sources import generate_jobs
from support.samples import CORPUS
from support.sessions import T0, SessionBuilder

MEASUREMENT_LINES = (CORPUS / "version-1.measured").read_text().splitlines()


def write_measurement(path, frame_count=3, **header_fields):
    """Write the first `frame_count` frames of the sample measurement, and its footer if those are all."""
    header = json.loads(MEASUREMENT_LINES[0]) | {"id": path.name, **header_fields}
    lines = MEASUREMENT_LINES[1:] if frame_count == 3 else MEASUREMENT_LINES[1 : 1 + frame_count]
    path.write_text("\n".join([json.dumps(header), *lines, ""]))
    return path


def write_nested_sources(directory, seed):
    """Return the jobs, and the paths of the other sources. Some pilots and commands are in none of the jobs."""
    random, jobs = Random(seed), generate_jobs(seed)
    hosts = jobs.filter(pl.col("duration") > 100).sample(12, seed=seed).rows(named=True)
    session, paths = SessionBuilder(directory / "session"), []
    for index, job in enumerate(hosts[:6]):
        start, uid = int(job["start_time"].timestamp()) - T0 + random.choice([5, 5, 400]), f"pilot.{index:04}"
        nodes = [random.choice([job["node_list"], job["node_list"], "localhost", "cn9"]).replace("[", "")[:9]]
        job_id = random.choice([None, None, job["job_id"]])
        session.add_pilot(uid, nodes, [start + time for time in (0, 5, 10, 90, 100)], job_id=job_id)
        session.add_task(f"task.{index}", start + 20, start + 20 + random.randrange(50), pilot=uid)
    for index, job in enumerate([*hosts[5:], hosts[5]]):
        started, batch_job = job["start_time"].timestamp() + random.randrange(50), random.choice([job["job_id"], "9"])
        paths.append(write_measurement(directory / f"measured{index}", started=started, batch_job=batch_job))
    kronos_jobs = []
    for _ in range(8):
        ranks = [{name: [random.randrange(4) for _ in range(5)] for name in ("durations", "flops")} for _ in range(3)]
        kronos_jobs.append((random.choice(["model/a", "model/b", "post"]), build_results(random.randrange(40), *ranks)))
    return [jobs, session.write_files(), *paths, write_run_directory(directory / "run", *kronos_jobs)]
