"""A server that runs each `corehours` command in a forked child with resource limits, and reports its peak memory.

A child's peak memory starts at that of its parent. This parent is small and never runs a command itself, so the
measurement does not depend on earlier tests. Forking also saves importing the libraries for each command.
"""

import json
import os
import resource
import sys
import tempfile

import corehours.trace  # noqa: F401  # Polars starts its thread pool on first use, so forking is safe until then
from corehours.cli.main import run

MAX_CPU_SECONDS = 10
MAX_DATA_BYTES = 8 << 30  # threads reserve far more memory than they use, so this only stops a runaway


def run_limited(arguments, environment):
    with tempfile.TemporaryFile("w+") as stderr:
        pid = os.fork()
        if pid == 0:
            resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))
            os.environ.update(environment)
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            os.dup2(stderr.fileno(), sys.stderr.fileno())
            run(arguments)  # exits the child
        _, status, usage = os.wait4(pid, 0)
        stderr.seek(0)
        exit_status = os.waitstatus_to_exitcode(status)
        return {"exit_status": exit_status, "stderr": stderr.read(), "peak_bytes": usage.ru_maxrss * 1024}


if __name__ == "__main__":
    for request in sys.stdin:
        print(json.dumps(run_limited(**json.loads(request))), flush=True)
