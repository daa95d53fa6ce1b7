"""Sample a command's GPUs in a process of its own, which appends its frames to the measurement file.

NVML takes up to seconds to start, and it can hang or crash on a faulty GPU. None of that may delay a signal, the other
samples or the exit, or kill the wrapper and with it the command.
"""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn
lazy import socket

from corehours.measurement import procfs
lazy from corehours.measurement import gpu_devices, gpu_selection

FRAME_TAG = "gpu"
# The values that follow FRAME_TAG in the line of one GPU's frame.
FRAME_COLUMNS = ("uuid", "start", "end", "load", "sm_activity", "energy", "used_memory", "total_memory")

_DRIVER_PATHS = ("/dev/nvidiactl", "/proc/driver/nvidia")
_SAMPLE_INTERVAL = 0.2  # NVML updates the load about this often
_DEFAULT_FRAME_DURATION = 1.0
_MIN_FRAME_DURATION = 0.2  # the energy counter advances in steps of up to 0.1 s
_CPU_BUDGET = 0.003  # the fraction of a core
_EXIT_TIMEOUT = 0.5  # for the last frame


def may_have_gpus() -> bool:
    """Return whether to look for GPUs. This loads nothing, so that a machine without any starts no slower."""
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return visible_devices.strip() not in ("", "-1", "NoDevFiles")
    return any(map(os.path.exists, _DRIVER_PATHS))


class GpuRecorder:
    """Starts the sampling process, which calls `write_line` for each frame. `start_time` is the command's."""

    def __init__(self, write_line: Callable[[object], None], start_time: float, frame_duration: float | None) -> None:
        self._write_line = write_line
        self._start_time = start_time
        self._frame_duration = max(frame_duration or _DEFAULT_FRAME_DURATION, _MIN_FRAME_DURATION)
        self._wrapper_pid = os.getpid()
        # The child sends a byte once it samples. End of file tells it to finish, and tells the wrapper that it has.
        self._socket, child_socket = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            self._socket.close()
            self._socket = child_socket
            self._run_child()
        child_socket.close()

    def stop_sampling(self) -> None:
        """Let the sampling process write its last frame, and kill it if it is still starting or does not respond."""
        try:
            self._socket.recv(1, socket.MSG_DONTWAIT)
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(_EXIT_TIMEOUT)
            self._socket.recv(1)
        except BlockingIOError, TimeoutError:  # It holds the socket, so the pid is still its own.
            os.kill(self.pid, signal.SIGKILL)
        except OSError:
            pass

    def _run_child(self) -> NoReturn:
        """Record frames and exit. The wrapper's signal mask stays in effect, so a job's signals do not end this."""
        try:
            # Keep no descriptor of the command's output open; a hung process would block its reader.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            self._record_frames()
        except Exception as error:
            self._write_line({"gpu_error": str(error) or type(error).__name__})
        finally:
            os._exit(0)

    def _record_frames(self) -> None:
        handles, is_constrained = gpu_devices.list_devices()
        allocated = gpu_selection.select_devices(list(handles), os.environ, is_constrained=is_constrained)
        # Without an allocation, a GPU counts from the frame in which the command is first seen on it.
        candidates = list(handles) if allocated is None else []
        frame_start = self._get_elapsed_time()
        samplers = [gpu_devices.DeviceSampler(device, handles[device], frame_start) for device in allocated or ()]
        self._socket.send(b"\0")
        cpu_time = time.process_time()
        delay = _SAMPLE_INTERVAL
        while samplers or candidates:
            is_last = self._wait_for_end(delay)
            elapsed = self._get_elapsed_time()
            if is_last and elapsed - frame_start < _MIN_FRAME_DURATION:
                return
            for sampler in samplers:
                sampler.take_sample(elapsed)
            if is_last or elapsed - frame_start >= self._frame_duration - _SAMPLE_INTERVAL / 2:
                frame_start = elapsed
                for sampler in samplers:
                    self._write_line([FRAME_TAG, *sampler.finish_frame()])
                if is_last:
                    return
                for device in [device for device in candidates if self._is_running_command(handles[device])]:
                    candidates.remove(device)
                    samplers.append(gpu_devices.DeviceSampler(device, handles[device], frame_start))
            cost = time.process_time() - cpu_time
            cpu_time += cost
            delay = max(_SAMPLE_INTERVAL, cost / _CPU_BUDGET)

    def _wait_for_end(self, timeout: float) -> bool:
        """Return whether the wrapper ends the sampling, or exits, within `timeout` seconds."""
        self._socket.settimeout(timeout)
        with suppress(TimeoutError):
            with suppress(ConnectionResetError):
                self._socket.recv(1)
            return True
        return False

    def _is_running_command(self, handle: gpu_devices.Handle) -> bool:
        """Return whether a descendant of the wrapper has a context on the device `handle`."""
        for pid in gpu_devices.list_compute_pids(handle):
            while pid > 1 and pid != self._wrapper_pid and (process := procfs.read_process(pid)):
                pid = process.parent_pid
            if pid == self._wrapper_pid:
                return True
        return False

    def _get_elapsed_time(self) -> float:
        return round(time.monotonic() - self._start_time, 6)
