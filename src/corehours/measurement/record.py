"""Write a measurement file: JSON lines, written as they are sampled, so that a kill loses at most one frame.

The first line describes the command and names the columns. Each frame is an array of those columns. The last line has
the exit status. Several ranks write a directory with one such file each. Version 2 adds the lines of `gpu_recorder`.
"""

import errno
import grp
import json
import os
import pwd
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from corehours.measurement.destination import FORMAT_NAME, create_file
from corehours.measurement.gpu_recorder import GpuRecorder, may_have_gpus
from corehours.measurement.launch import Launch, detect_launch, get_declared_value
from corehours.measurement.samplers import SAMPLERS, IoSampler
from corehours.measurement.tree import ProcessTree

VERSION = 2
_VERSION_WITHOUT_GPUS = 1
# The columns that every file starts with. Those of an additional sampler follow them.
IO_COLUMNS = IoSampler.columns
GAUGE_COLUMNS = ("memory", "threads", "processes")
COLUMNS = ("time", "cpu_time", "system_time", *IO_COLUMNS, *GAUGE_COLUMNS)


class _Interval(NamedTuple):
    """An interval in seconds that starts short and grows, so that a short command has a time series too."""

    minimum: float
    maximum: float

    def get_duration(self, elapsed: float) -> float:
        return min(max(elapsed / 10, self.minimum), self.maximum)


_SAMPLE_INTERVAL = _Interval(0.01, 0.1)  # the resolution at which memory peaks are seen
_DEFAULT_FRAME_INTERVAL = _Interval(0.1, 1.0)
# The fraction of a core for sampling. It is higher in the first second, or a short command would hardly be sampled.
_CPU_BUDGET = 0.004
_FIRST_SECOND_CPU_BUDGET = 0.05


class Recorder:
    """Sample `tree`, and write its measurement to `path`. `start_time` is the command's, on the monotonic clock."""

    def __init__(
        self, path: Path, command: Sequence[str], tree: ProcessTree, start_time: float, frame_duration: float | None
    ) -> None:
        self._tree = tree
        self._start_time = start_time
        self._frame_interval = _Interval(frame_duration, frame_duration) if frame_duration else _DEFAULT_FRAME_INTERVAL
        self._samplers = [sampler_class() for sampler_class in SAMPLERS]
        self._columns = [column for sampler in self._samplers for column in sampler.columns]
        self._decreasing_columns = {*sampler.decreasing_columns for sampler in self._samplers}
        self._latest_values: dict[str, float] = {}
        self._frame_values: dict[str, float] = {}
        self._frame_start = 0.0
        if path.is_file() and any(os.path.isfile(argument) and path.samefile(argument) for argument in command):  # noqa: PTH113
            raise OSError(errno.EEXIST, "the file is an argument of the command")
        launch = detect_launch()
        self._descriptor = create_file(path, launch)
        self._frame_duration = frame_duration
        self._records_gpus = may_have_gpus()
        self._gpu_recorder: GpuRecorder | None = None
        self._write_header(command, launch)
        self._sampling_cpu_time = time.thread_time()

    def start_gpu_sampling(self) -> None:
        """Fork the process that samples the GPUs, if there may be any. It inherits the open descriptors."""
        if self._records_gpus:
            self._gpu_recorder = GpuRecorder(self._write_line, self._start_time, self._frame_duration)
            self._tree.exclude_process(self._gpu_recorder.pid)

    def take_sample(self) -> float:
        """Sample the tree, write a frame if one is due, and return the seconds until the next sample."""
        elapsed = self._update_values()
        frame_duration = self._frame_interval.get_duration(elapsed)
        if elapsed - self._frame_start >= frame_duration - _SAMPLE_INTERVAL.minimum / 2:
            self._write_frame(elapsed)
        sampling_cpu_time = time.thread_time() - sum(sampler.budgeted_cpu_time for sampler in self._samplers)
        cost = sampling_cpu_time - self._sampling_cpu_time
        self._sampling_cpu_time = sampling_cpu_time
        min_delay = cost / (_CPU_BUDGET if elapsed > 1 else _FIRST_SECOND_CPU_BUDGET)
        time_to_frame_end = self._frame_start + frame_duration - elapsed
        return max(min(_SAMPLE_INTERVAL.get_duration(elapsed), time_to_frame_end), min_delay)

    def finish_file(self, wait_status: int) -> None:
        """Write the last frame and the command's `wait_status`, and close the file."""
        self._write_frame(self._update_values())
        if self._gpu_recorder:
            self._gpu_recorder.stop_sampling()
        return_code = os.waitstatus_to_exitcode(wait_status)
        self._write_line(
            {
                "exit_code": return_code if return_code >= 0 else None,
                "signal": -return_code if return_code < 0 else None,
                "largest_process": self._tree.max_process_memory,
                **self._tree.reaped_counts,
            }
        )
        os.close(self._descriptor)

    def _get_elapsed_time(self) -> float:
        return time.monotonic() - self._start_time

    def _update_values(self) -> float:
        """Add one sample to the current frame, and return its time since the start of the command."""
        elapsed = self._get_elapsed_time()
        processes = self._tree.scan_processes()
        for sampler in self._samplers:
            # Without new values, as for a gauge after the command has exited, the previous ones still apply.
            if values := sampler.read_values(self._tree, processes):
                self._latest_values.update(zip(sampler.columns, values, strict=True))
        # The maximum is the peak of a gauge. It also keeps a counter from decreasing when a scan misses a process.
        for column, value in self._latest_values.items():
            minimum = 0 if column in self._decreasing_columns else self._frame_values.get(column, 0)
            self._frame_values[column] = max(minimum, value)
        return elapsed

    def _write_header(self, command: Sequence[str], launch: Launch) -> None:
        self._write_line(
            {
                "format": FORMAT_NAME,
                "version": VERSION if self._records_gpus else _VERSION_WITHOUT_GPUS,
                "id": os.urandom(16).hex(),
                "command": list(command),
                "started": round(time.time() - self._get_elapsed_time(), 6),
                "host": get_declared_value(os.environ, "host") or os.uname().nodename,
                **_get_owner(),
                **launch._asdict(),
                "columns": ["time", *self._columns],
            }
        )

    def _write_frame(self, elapsed: float) -> None:
        self._write_line([round(elapsed, 6), *map(self._frame_values.get, self._columns)])
        self._frame_start = elapsed
        for sampler in self._samplers:
            if sampler.is_gauge:
                for column in sampler.columns:
                    self._frame_values.pop(column, None)

    def _write_line(self, value: object) -> None:
        line = f"{json.dumps(value, separators=(',', ':'), ensure_ascii=False)}\n".encode(errors="replace")
        while line:
            line = line[os.write(self._descriptor, line) :]


def _get_owner() -> dict[str, str]:
    """Return this process's user and group, by name if they have one and otherwise by number."""
    owner = {"user": str(os.getuid()), "group": str(os.getgid())}
    with suppress(KeyError):
        owner["user"] = pwd.getpwuid(os.getuid()).pw_name
        owner["group"] = grp.getgrgid(os.getgid()).gr_name
    return owner
