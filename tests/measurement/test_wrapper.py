"""A command behaves the same with and without `corehours measure`."""

import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

from support.programs import MEASURE_COMMAND, build_python_command, load_job, run_measured, start_measured

pytestmark = pytest.mark.usefixtures("path")


def test_streams_arguments_and_exit_code_pass_through(path):
    data = bytes(range(256)) * 1000
    result = run_measured(path, ["sh", "-c", 'cat; printf %s "$1" >&2; exit 7', "sh", "--help $x"], input=data)
    assert (result.returncode, result.stdout, result.stderr) == (7, data, b"--help $x")
    job = load_job(path)
    assert (job["state"], job["exit_code"]) == ("failed", 7)


@pytest.mark.parametrize("parent", [[], ["nohup"]])
def test_environment_signal_dispositions_and_descriptors_are_unchanged(parent, path):
    environment = {"PATH": os.environ["PATH"], "UNUSUAL": "a=b\nc"}
    print_state = ["sh", "-c", "env; grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd"]
    plain, wrapped = (
        subprocess.run([*parent, *prefix, *print_state], env=environment, capture_output=True, stdin=subprocess.DEVNULL)
        for prefix in ([], [*MEASURE_COMMAND, "-o", path])
    )
    assert wrapped.stdout == plain.stdout != b""


def test_pipe_closes_when_command_closes_it(path):
    with start_measured(path, build_python_command("os.close(1); sys.stdin.read()"), stdin=subprocess.PIPE) as process:
        assert process.stdout.read() == b""
        assert process.poll() is None


def test_command_inherits_terminal(path):
    controller, terminal = pty.openpty()
    command = [*MEASURE_COMMAND, "-o", path, "sh", "-c", "test -t 0 -a -t 1"]
    exit_code = subprocess.call(command, stdin=terminal, stdout=terminal)
    os.close(controller)
    os.close(terminal)
    assert exit_code == 0


@pytest.mark.parametrize("signal_number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGINT])
def test_wrapper_dies_of_same_signal_as_command(signal_number, path):
    assert run_measured(path, ["sh", "-c", f"ulimit -c 0; kill -{int(signal_number)} $$"]).returncode == -signal_number
    job = load_job(path)
    assert (job["state"], job["exit_code"], job["signal"]) == ("failed", None, signal_number)


@pytest.mark.parametrize("unwritable_path", ["/dev/full", "/proc/nowhere/m", "/dev/null/m"])
def test_unwritable_file_does_not_fail_command(unwritable_path):
    result = run_measured(unwritable_path, ["sh", "-c", "sleep 0.2; echo done; exit 4"])
    assert (result.returncode, result.stdout) == (4, b"done\n")
    assert result.stderr.count(b"warning: cannot measure") == 1


def test_write_error_after_header_does_not_fail_command(path):
    command = shlex.join(map(str, [*MEASURE_COMMAND, "-o", path, "--every=10ms", "sleep", "0.6"]))
    result = subprocess.run(["sh", "-c", f"ulimit -f 2; exec {command}"], capture_output=True)
    assert (result.returncode, result.stderr.count(b"File too large")) == (0, 1)


def test_exec_failures_have_shell_exit_codes(path, write_file):
    script = write_file("echo plain")
    assert [run_measured(path, [program]).returncode for program in ("no-such-program", "", script)] == [127, 127, 126]
    script.chmod(0o755)
    assert run_measured(path, [script]).stdout == b"plain\n"


def test_wrapper_imports_neither_polars_nor_schedulers(path):
    command = [sys.executable, "-Ximporttime", *MEASURE_COMMAND[1:], "-o", path, "true"]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert "measurement.wrapper" in imports
    assert "polars" not in imports
    assert "corehours.schedulers" not in imports
