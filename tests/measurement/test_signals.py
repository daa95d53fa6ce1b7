"""The forwarding of signals to a measured command."""

import os
import signal
import subprocess
import time

from support.programs import build_python_command, load_job, start_measured

PRINT_SIGNALS = """signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("ready", flush=True)
while (number := signal.sigwait(signal.valid_signals())) != signal.SIGTERM: print(number.name, flush=True)"""
# Longer than the forwarder's grace period, within which it merges equal signals.
SIGNAL_INTERVAL = 0.15


def test_signal_to_wrapper_or_process_group_arrives_once(path):
    with start_measured(path, build_python_command(PRINT_SIGNALS)) as process:
        assert process.stdout.readline() == b"ready\n"
        for send_signal in (os.kill, os.killpg, os.killpg, os.kill):
            for signal_number in (signal.SIGINT, signal.SIGUSR1):
                time.sleep(SIGNAL_INTERVAL)
                send_signal(process.pid, signal_number)
                assert process.stdout.readline().decode().strip() == signal_number.name
        time.sleep(SIGNAL_INTERVAL)
        process.terminate()
        assert (process.stdout.read(), process.wait()) == (b"", 0)


def test_wrapper_stops_and_continues_with_command(path):
    command = build_python_command("print(flush=True); sys.stdin.read()")
    with start_measured(path, command, stdin=subprocess.PIPE, start_new_session=False, process_group=0) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        os.killpg(process.pid, signal.SIGCONT)
        process.communicate(timeout=20)
    assert load_job(path)["state"] == "completed"
