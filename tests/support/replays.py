"""Write the files that `bench replay` runs."""

import json


def write_workload(directory, *jobs, capacity=None):
    """Write a workload whose jobs have one core, offset 0 and hardly any duration or load by default."""
    defaults = {"offset": 0, "cores": 1, "duration": 0.05, "cpu_share": 0}
    lines = ["format: corehours-workload", "version: 1", f"capacity: {capacity or ''}", "jobs:"]
    lines += (f"  - {json.dumps(defaults | job)}" for job in jobs)
    path = directory / "mix.yaml"
    path.write_text("\n".join([*lines, ""]))
    return path


def write_schedule(directory, *jobs, **keys):
    """Write a Kronos schedule whose jobs have one rank and one small kernel, unless they say otherwise."""
    defaults = {"metadata": {}, "num_procs": 1, "frames": [[{"name": "cpu", "flops": 1000}]]}
    document = {"tag": "KRONOS-KSCHEDULE-MAGIC", "version": 3, "created": "2026-01-01T00:00:00Z"}
    path = directory / "run.kschedule"
    path.write_text(json.dumps(document | {"jobs": [defaults | job for job in jobs]} | keys))
    return path


def read_submissions(run):
    """Return the time and the task id of each submitted job of the replay `run`, from its journal."""
    events = map(json.loads, (run.directory / "corehours-run.jsonl").read_text().splitlines())
    submissions = [(event["time"], event["jobs"][0][0]) for event in events if event.get("event") == "submitting"]
    return [(time, task_id) for time, task_id in submissions if task_id]
