"""The sources of a frame's columns. A new metric is a class that implements `Sampler`, and an entry in SAMPLERS."""

import time
from collections.abc import Sequence
from typing import ClassVar, Protocol

from corehours.measurement import procfs
from corehours.measurement.procfs import Process
from corehours.measurement.tree import ProcessTree

type Processes = dict[int, Process]

_PSS_CPU_BUDGET = 0.002  # the fraction of a core for reading proportional set sizes
_PSS_INITIAL_CREDIT = 0.03  # CPU seconds that are available from the start
_PSS_MAX_DEFERRALS = 10  # samples, for a tree in which new processes never stop appearing
_PSS_RELEASE_TOLERANCE = 0.02


class Sampler(Protocol):
    columns: ClassVar[tuple[str, ...]]
    # A frame holds the peak of a gauge within that frame, and the total of a counter since the command started.
    is_gauge: ClassVar[bool]
    decreasing_columns: ClassVar[tuple[str, ...]] = ()  # the counters from which a later sample may deduct
    # The CPU seconds that the sampler has spent under a budget of its own. They do not lengthen the sampling interval.
    budgeted_cpu_time: float = 0.0

    def read_values(self, tree: ProcessTree, processes: Processes) -> Sequence[float] | None:
        """Return a value for each column, or None if they are unavailable. `processes` includes zombies."""


class CpuSampler(Sampler):
    columns = ("cpu_time", "system_time")
    is_gauge = False

    def read_values(self, tree: ProcessTree, processes: Processes) -> Sequence[float]:
        cpu_time = tree.reaped_cpu_time + sum(process.cpu_time for process in processes.values())
        system_time = tree.reaped_system_time + sum(process.system_time for process in processes.values())
        return round(cpu_time, 6), round(system_time, 6)


class IoSampler(Sampler):
    columns = ("bytes_read", "bytes_write", "n_read", "n_write", "bytes_disk_read", "bytes_disk_write")
    is_gauge = False
    # The kernel counts a write when it dirties a page, and cancels it if the file is deleted before the writeback.
    decreasing_columns = ("bytes_disk_write",)

    def __init__(self) -> None:
        self._max_totals: list[int] = []  # a scan may miss a process

    def read_values(self, tree: ProcessTree, processes: Processes) -> Sequence[float] | None:
        totals = tree.read_reaped_io_counters()
        for pid in processes:
            for index, count in enumerate(procfs.parse_io_counters(procfs.read_file(pid, "io"))):
                totals[index] += count
        if not totals:
            return None
        self._max_totals = list(map(max, totals, self._max_totals or totals, strict=True))
        *counters, written_bytes, cancelled_bytes = self._max_totals
        return [*counters, max(written_bytes - cancelled_bytes, 0)]


class ProcessCountSampler(Sampler):
    columns = ("threads", "processes")
    is_gauge = True

    def read_values(self, tree: ProcessTree, processes: Processes) -> Sequence[float] | None:
        thread_counts = [process.thread_count for process in _drop_zombies(processes).values()]
        return (sum(thread_counts), len(thread_counts)) if thread_counts else None


class MemorySampler(Sampler):
    """The resident memory of all processes, with each shared page counted once.

    The exact value is the sum of the proportional set sizes (PSS), which takes milliseconds per gigabyte to read. So it
    is read as often as a CPU budget allows, and in between each process's growth in anonymous memory is added. An
    uncertain estimate errs low, so that it never creates a peak.
    """

    columns = ("memory",)
    is_gauge = True

    def __init__(self) -> None:
        # PSS minus anonymous memory, by pid and `is_forked`: after an exec, a process counts as a new one.
        self._offsets: dict[tuple[int, bool], int] = {}
        self._previous_processes: Processes = {}
        self._deferral_count = 0
        # The CPU credit for reading PSS has accumulated since this time.
        self._credit_start = time.monotonic() - _PSS_INITIAL_CREDIT / _PSS_CPU_BUDGET
        self._cpu_time_per_byte = 1e-11

    def read_values(self, tree: ProcessTree, processes: Processes) -> Sequence[float] | None:
        processes = _drop_zombies(processes)
        # A new process may be a vfork that still shares its parent's address space, so its PSS is not read yet.
        established = {pid: process for pid, process in processes.items() if (pid, process.is_forked) in self._offsets}
        self._offsets = {
            (pid, process.is_forked): self._get_offset(pid, process, processes) for pid, process in processes.items()
        }
        self._previous_processes = processes
        # A new process also holds a share of the others' pages, which would then count for none. So defer the read.
        self._deferral_count = self._deferral_count + 1 if len(established) < len(processes) else 0
        if len(established) > 1 and self._deferral_count % _PSS_MAX_DEFERRALS == 0:
            self._calibrate_within_budget(established, processes)
        if not processes:
            return None
        estimate = sum(
            max(process.anonymous_memory + self._offsets[pid, process.is_forked], 0)
            for pid, process in processes.items()
        )
        return [max(estimate, *(process.resident_memory for process in processes.values()))]

    def _get_offset(self, pid: int, process: Process, processes: Processes) -> int:
        """Return the stored offset or, for a new fork, minus the most memory that it may share with its parent."""
        if (offset := self._offsets.get((pid, process.is_forked))) is not None:
            return offset
        if not process.is_forked:
            return 0
        parent_sizes = [
            scan[process.parent_pid].anonymous_memory
            for scan in (processes, self._previous_processes)
            if process.parent_pid in scan
        ]
        return -min(process.anonymous_memory, max(parent_sizes, default=process.anonymous_memory))

    def _calibrate_within_budget(self, established: Processes, processes: Processes) -> None:
        """Calibrate the offsets if the accumulated CPU credit covers the predicted cost."""
        now = time.monotonic()
        resident_memory = sum(process.resident_memory for process in established.values())
        if (now - self._credit_start) * _PSS_CPU_BUDGET < resident_memory * self._cpu_time_per_byte:
            return
        start_cpu_time = time.thread_time()
        self._calibrate_offsets(established, processes)
        cost = time.thread_time() - start_cpu_time
        # Cap the accumulated credit, and then deduct the cost.
        max_credit = max(_PSS_INITIAL_CREDIT, cost)
        self._credit_start = max(self._credit_start, now - max_credit / _PSS_CPU_BUDGET) + cost / _PSS_CPU_BUDGET
        self._cpu_time_per_byte = cost / resident_memory
        self.budgeted_cpu_time += cost

    def _calibrate_offsets(self, established: Processes, processes: Processes) -> None:
        """Set the offsets of the `established` processes from their PSS, unless memory was released meanwhile."""
        pss_by_pid = {pid: pss for pid in established if (pss := procfs.read_pss(pid))}
        rescanned = {pid: process for pid in processes if (process := procfs.read_process(pid))}
        # A page that one process released during the reads was counted again, as a larger share of another process.
        released_memory = 0
        for pid, process in processes.items():
            remaining_memory = rescanned[pid].resident_memory if pid in rescanned else 0
            released_memory += max(process.resident_memory - remaining_memory, 0)
        if released_memory <= _PSS_RELEASE_TOLERANCE * sum(pss_by_pid.values()):
            for pid in pss_by_pid.keys() & rescanned.keys():
                self._offsets[pid, established[pid].is_forked] = pss_by_pid[pid] - rescanned[pid].anonymous_memory


def _drop_zombies(processes: Processes) -> Processes:
    return {pid: process for pid, process in processes.items() if process.resident_memory}


# In the order of a frame's columns.
SAMPLERS: list[type[Sampler]] = [CpuSampler, IoSampler, MemorySampler, ProcessCountSampler]
