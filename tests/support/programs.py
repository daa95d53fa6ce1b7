"""Commands with a known resource usage, and helpers that measure them."""

import subprocess
import sys

import corehours
from support.labs import wait_until

MIB = 1 << 20
MEASURE_COMMAND = [sys.executable, "-m", "corehours", "measure"]
# Python code that reports its readiness with a newline, and then blocks until its standard input is closed.
PAUSE = r"os.write(1, b'\n'); os.read(0, 1)"


def build_python_command(code):
    return [sys.executable, "-S", "-c", f"import os, signal, sys, time\n{code}"]


def build_workload(cpu_time=0.0, resident_mib=0, written_mib=0, sleep_time=0.0):
    """Return a command that touches memory, writes 1 MiB per call, spins until it has used `cpu_time`, and sleeps."""
    return build_python_command(
        f"""data = b"x" * ({resident_mib} << 20)
descriptor = os.open("/dev/null", os.O_WRONLY)
for _ in range({written_mib}): os.write(descriptor, bytes(1 << 20))
while time.process_time() < {cpu_time}: pass
time.sleep({sleep_time})"""
    )


def start_measured(path, command, **options):
    """Start `command` under `corehours measure`, by default in a new session and with piped output."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True, **options}
    return subprocess.Popen([*MEASURE_COMMAND, "-o", path, "--", *command], **options)


def wait_for_frames(path, frame_count=2):
    """Wait until `path` has `frame_count` more frames. The first may have been sampled before this call."""
    wait_until(path.exists)
    expected_line_count = max(path.read_text().count("\n"), 1) + frame_count
    wait_until(lambda: path.read_text().count("\n") >= expected_line_count)


def run_measured(path, command, **options):
    return subprocess.run([*MEASURE_COMMAND, "-o", path, "--", *command], capture_output=True, **options)


def load_job(path):
    """Return the only job in `path`, with all its columns."""
    [job] = corehours.load(path, all_columns=True).jobs(all_columns=True).rows(named=True)
    return job
