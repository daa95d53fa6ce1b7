"""The CPU time, I/O and memory that `corehours measure` reports for real processes."""

import shlex
import subprocess

import pytest

import corehours
from support.programs import (
    MIB,
    PAUSE,
    build_python_command,
    build_workload,
    load_job,
    run_measured,
    start_measured,
    wait_for_frames,
)

pytestmark = pytest.mark.slow


def test_known_workload_is_measured_accurately(path):
    workload = build_workload(cpu_time=0.6, resident_mib=200, written_mib=50, sleep_time=0.3)
    assert corehours.measure(workload, path) == 0
    job = load_job(path)
    assert (job["state"], job["exit_code"], job["nodes"]) == ("completed", 0, 1)
    assert job["used_cpu_time"] == pytest.approx(0.62, abs=0.06)
    assert job["measure_user_time"] + job["measure_system_time"] == pytest.approx(job["used_cpu_time"])
    assert 200 * MIB < job["max_used_memory"] < 220 * MIB
    assert (job["measure_bytes_write"], job["measure_n_write"]) == (50 * MIB, 50)
    assert job["measure_minor_page_faults"] > 100
    trace = corehours.load(path)
    assert trace.series("kb_write", nbins=7)["value"].sum() == pytest.approx(50 * 1024)
    assert trace.series("cpu_time")["value"].sum() == pytest.approx(job["used_cpu_time"])
    assert trace.series("cpu_time")["rate"].max() < 1.2
    assert trace.series("threads")["value"].max() == 1


def test_short_lived_children_match_kernel_totals(path):
    script = f"for i in $(seq 30); do {shlex.join(build_workload(cpu_time=0.02, written_mib=1))}; done"
    code = f"""usage = os.wait4(os.spawnlp(os.P_NOWAIT, 'sh', 'sh', '-c', {script!r}), 0)[2]
print(usage.ru_utime + usage.ru_stime + time.process_time())"""
    kernel_cpu_time = float(run_measured(path, build_python_command(code)).stdout)
    job = load_job(path)
    assert job["used_cpu_time"] == pytest.approx(kernel_cpu_time, rel=0.02)
    assert job["measure_bytes_write"] == pytest.approx(30 * MIB, abs=1000)


def test_orphans_are_counted(path):
    run_measured(path, ["sh", "-c", f"({shlex.join(build_workload(cpu_time=0.2, written_mib=2))} &) | cat"])
    job = load_job(path)
    assert job["used_cpu_time"] > 0.2
    assert job["measure_bytes_write"] == 2 * MIB


def measure_paused_processes(path, command, process_count):
    """Measure `command`, and keep `process_count` of its processes in PAUSE until they have been sampled together."""
    with start_measured(path, command, stdin=subprocess.PIPE) as process:
        assert process.stdout.read(process_count) == b"\n" * process_count
        wait_for_frames(path, frame_count=4)
        process.communicate(timeout=60)


def test_peak_memory_sums_process_tree(path):
    concurrent = shlex.join(build_python_command(f"data = b'x' * (100 << 20); {PAUSE}"))
    subsequent = shlex.join(build_workload(resident_mib=100, sleep_time=0.2))
    # Without the redirection, a background command would read /dev/null.
    script = f"exec 3<&0; for _ in 1 2 3; do {concurrent} <&3 & done; wait; {subsequent}"
    measure_paused_processes(path, ["sh", "-c", script], process_count=3)
    job = load_job(path)
    assert 300 * MIB < job["max_used_memory"] < 340 * MIB
    assert job["measure_largest_process"] < 120 * MIB


def test_shared_pages_are_counted_once(path):
    code = f"""shared = b"x" * (200 << 20)
for _ in range(3):
    if not os.fork():
        private = b"y" * (30 << 20); {PAUSE}; os._exit(0)
for _ in range(3): os.wait()"""
    measure_paused_processes(path, build_python_command(code), process_count=3)
    # The exact value is 290 MiB. On a loaded machine the sampler has no CPU budget to read it, and errs low.
    assert 230 * MIB < load_job(path)["max_used_memory"] < 315 * MIB


def test_command_as_one_string_is_rejected(path):
    with pytest.raises(corehours.UsageError, match="list of arguments"):
        corehours.measure("make check", path)
