"""Input beyond a limit is rejected quickly and in bounded memory."""

import gzip
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from compression import zstd

import pytest

from support.samples import GIB, MONTH_END, ROOT

MAX_PEAK_BYTES = GIB
HEADER = b"JobID|State|Elapsed|NCPUS|Start|NodeList\n"
DRY_RUN = "bench run {} --scheduler local --dry-run"


@pytest.fixture(scope="module")
def run_limited():
    """Run a command with limits on its CPU time and memory, and return its exit status, stderr and peak memory."""
    with subprocess.Popen(
        [sys.executable, "-m", "support.limited_commands"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT / "tests",
        env=os.environ | {"POLARS_MAX_THREADS": "2"},
    ) as server:

        def run_limited(arguments):
            print(json.dumps({"arguments": arguments, "environment": dict(os.environ)}), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield run_limited


def make_long_line():
    return zstd.compress(HEADER + b"1" * (65 << 20))


def make_nested_archives():
    data = HEADER
    for _ in range(9):
        data = gzip.compress(data)
    return data


def make_tar_with_huge_member():
    """Return only the header of the member, so that it must be rejected before anything is extracted."""
    member = tarfile.TarInfo("jobs.txt")
    member.size = 2 * GIB
    return gzip.compress(member.tobuf())


def make_zip_with_large_members():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index in range(3):
            archive.writestr(f"{index}.txt", HEADER)
            archive.infolist()[-1].file_size = GIB // 2
    return buffer.getvalue()


def make_sge_arrays():
    job = "<job_list><JB_job_number>1</JB_job_number><tasks>1-999999:1</tasks></job_list>"
    return f"<job_info><queue_info>{job * 11}</queue_info></job_info>".encode()


def make_sacct_job(job_id="1", nodes="n1"):
    return HEADER + f"{job_id}|FAILED|00:01|1|2024-01-01T00:00:00|{nodes}\n".encode()


def make_many_fields():
    return ("ClusterId = 1\nJobStatus = 4\n" + "".join(f"A{index} = 1\n" for index in range(2001))).encode()


def make_definition(extra_yaml):
    return f"name: x\nrun: 'true'\n{extra_yaml}\n".encode()


def make_many_cases():
    return make_definition("parameters:\n" + "".join(f"  p{index}: {list(range(10))}\n" for index in range(12)))


# Each case is a function that returns the input, a command, and a pattern for the expected error.
LIMITS = {
    "line length": (make_long_line, "jobs {}", "line 2: .*limit of 64 MiB"),
    "archive nesting": (make_nested_archives, "jobs {}", "nested more than 8 deep"),
    "JSON nesting": (lambda: b'{"jobs": [' + b"[" * 500_000, "jobs {}", "invalid JSON"),
    "tar size": (make_tar_with_huge_member, "jobs {}", "expands to over 1"),
    "zip size": (make_zip_with_large_members, "jobs {}", "expands to over 1"),
    "Slurm array tasks": (lambda: make_sacct_job(job_id="1_[1-999999999]"), "jobs {}", "10,000,000 array tasks"),
    "Grid Engine array tasks": (make_sge_arrays, "jobs {}", "job 11: .*10,000,000 array tasks"),
    "fields": (make_many_fields, "jobs {} --all-columns", "2,000 different fields"),
    "nodes of a job": (lambda: make_sacct_job(nodes="n[1-999999999]"), "usage {} --node n1", "10,000,000 nodes"),
    "nodes in an argument": (bytes, "nodes expand n[1-999999999]", "limit.* 1,000,000"),
    "bins": (MONTH_END.read_bytes, "usage {} --every 1ms", "limit.* 10,000,000"),
    "cases": (make_many_cases, DRY_RUN, "limit.* 1,000,000"),
    "definition size": (lambda: make_definition("#" * (9 << 20)), DRY_RUN, "8 MiB"),
    "YAML nesting": (lambda: make_definition("parameters: " + "[" * 60 + "]" * 60), DRY_RUN, "nest.* 50 "),
}


@pytest.mark.slow
@pytest.mark.parametrize(("make_input", "command", "expected_error"), LIMITS.values(), ids=LIMITS)
def test_input_beyond_limit_is_rejected(make_input, command, expected_error, write_file, run_limited):
    file = write_file(make_input(), name="input.yaml" if command == DRY_RUN else "input")
    result = run_limited([argument.format(file) for argument in command.split()])
    assert result["exit_status"] == 2, result["stderr"]
    assert re.search(expected_error, result["stderr"])
    assert result["peak_bytes"] <= MAX_PEAK_BYTES
