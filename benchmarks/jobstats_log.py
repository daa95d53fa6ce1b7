"""Generate sacct output in which every job has a Jobstats summary."""

import base64
import gzip
import json
import random
from collections.abc import Iterator

_DISTINCT_JOB_COUNT = 5000  # The reader caches no summary, so repetition only speeds up the generator.


def iter_lines(job_count: int, seed: int) -> Iterator[str]:
    """Yield a header and `job_count` jobs. A tenth have several nodes, and three tenths have GPUs."""
    generator = random.Random(seed)
    jobs = [_format_job(generator) for _ in range(min(job_count, _DISTINCT_JOB_COUNT))]
    yield "JobID|User|State|Start|ElapsedRaw|AllocTRES|AdminComment\n"
    for number in range(job_count):
        yield f"{number + 1}|u{number % 500}|COMPLETED|{1_767_225_600 + 30 * number}|{jobs[number % len(jobs)]}\n"


def _format_job(generator: random.Random) -> str:
    duration = generator.randrange(120, 86_400)
    node_count = generator.choices([1, 2, 4, 16], [90, 5, 4, 1])[0]
    gpus_per_node = generator.choices([0, 1, 4], [70, 20, 10])[0]
    first_node = generator.randrange(900)
    nodes = {
        f"cn{first_node + index:03}": _make_node(generator, duration, gpus_per_node) for index in range(node_count)
    }
    summary = {"nodes": nodes, "total_time": duration, "gpus": node_count * gpus_per_node}
    comment = base64.b64encode(gzip.compress(json.dumps(summary, separators=(",", ":")).encode(), mtime=0)).decode()
    return f"{duration}|cpu={32 * node_count},gres/gpu={summary['gpus']},node={node_count}|JS1:{comment}"


def _make_node(generator: random.Random, duration: int, gpu_count: int) -> dict[str, object]:
    node: dict[str, object] = {
        "total_memory": 128 << 30,
        "used_memory": generator.randrange(128 << 30),
        "total_time": round(generator.random() * 32 * duration, 1),
        "cpus": 32,
    }
    if gpu_count:
        node["gpu_total_memory"] = dict.fromkeys(range(gpu_count), 80 << 30)
        node["gpu_used_memory"] = {index: generator.randrange(80 << 30) for index in range(gpu_count)}
        node["gpu_utilization"] = {index: round(generator.random() * 100, 1) for index in range(gpu_count)}
    return node
