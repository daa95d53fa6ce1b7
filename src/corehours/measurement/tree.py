"""Track all descendants of this process, including orphans, and the resource usage of those that it has reaped."""

import os
import resource

from corehours.measurement import procfs
from corehours.measurement.procfs import Process

# The keys in the last line of a measurement file, and their fields in `struct rusage`.
_RUSAGE_FIELDS = {
    "minor_page_faults": "ru_minflt",
    "major_page_faults": "ru_majflt",
    "voluntary_context_switches": "ru_nvcsw",
    "involuntary_context_switches": "ru_nivcsw",
    "file_system_inputs": "ru_inblock",
    "file_system_outputs": "ru_oublock",
}


class ProcessTree:
    """The kernel adds a process's usage to the parent that reaps it, so the totals include even the shortest one."""

    def __init__(self) -> None:
        self._root_pid = os.getpid()
        self._member_pids: list[int] = []
        self._excluded_pids = procfs.list_pids()
        self._excluded_io_counters = _read_child_io_counters()
        # A command starts as a fork of this process, so a peak below this size says nothing about the command.
        self._root_memory = procfs.read_self_resident_memory()
        self.reaped_cpu_time = 0.0
        self.reaped_system_time = 0.0
        self.reaped_counts = dict.fromkeys(_RUSAGE_FIELDS, 0)
        self.max_process_memory: int | None = None

    def exclude_process(self, pid: int) -> None:
        self._excluded_pids.add(pid)

    def reap_child(self, pid: int) -> int:
        """Wait for the child `pid`, add its usage to the totals unless it is excluded, and return its wait status."""
        if pid in self._excluded_pids:
            return self._reap_excluded_child(pid)
        _, status, usage = os.wait4(pid, 0)
        self._add_usage(usage)
        return status

    def _reap_excluded_child(self, pid: int) -> int:
        counters_before = _read_child_io_counters()
        _, status = os.waitpid(pid, 0)
        counters = zip(self._excluded_io_counters, counters_before, _read_child_io_counters(), strict=False)
        self._excluded_io_counters = [excluded + after - before for excluded, before, after in counters]
        self._excluded_pids.remove(pid)
        return status

    def _add_usage(self, usage: resource.struct_rusage) -> None:
        self.reaped_cpu_time += usage.ru_utime + usage.ru_stime
        self.reaped_system_time += usage.ru_stime
        for key, field in _RUSAGE_FIELDS.items():
            self.reaped_counts[key] += getattr(usage, field)
        if usage.ru_maxrss * 1024 > (self.max_process_memory or self._root_memory):
            self.max_process_memory = usage.ru_maxrss * 1024

    def read_reaped_io_counters(self) -> list[int]:
        """Return the I/O counters of the reaped members, or an empty list if the kernel does not count I/O."""
        counters = zip(_read_child_io_counters(), self._excluded_io_counters, strict=False)
        return [total - excluded for total, excluded in counters]

    def scan_processes(self) -> dict[int, Process]:
        """Return the current members by pid, parents first.

        In that order, a child that is reaped during the scan is missed once, and never counted twice. An unrelated
        process is read only once, which keeps the scan cheap on a crowded node.
        """
        all_pids = procfs.list_pids()
        self._excluded_pids &= all_pids
        members = {pid: process for pid in self._member_pids if (process := procfs.read_process(pid))}
        new_pids = sorted(all_pids - self._excluded_pids - members.keys())
        candidates = {pid: process for pid in new_pids if (process := procfs.read_process(pid))}
        while child_pids := [
            pid
            for pid, process in candidates.items()
            if process.parent_pid in members or process.parent_pid == self._root_pid
        ]:
            members |= {pid: candidates.pop(pid) for pid in child_pids}
        # Any other candidate may be an orphan of this tree whose parent has just exited, so it is read again.
        self._excluded_pids |= {
            pid
            for pid, process in candidates.items()
            if not process.parent_pid or process.parent_pid in self._excluded_pids
        }
        self._member_pids = list(members)
        return members


def _read_child_io_counters() -> list[int]:
    """Return the I/O counters of all reaped children: those of this process, minus those of its only thread."""
    thread_content = procfs.read_file("thread-self", "io")
    process_counters = procfs.parse_io_counters(procfs.read_file("self", "io"))
    # The first of these two reads is counted in the result of the second.
    first_read = (len(thread_content), 0, 1, 0, 0, 0, 0)
    counters = zip(process_counters, procfs.parse_io_counters(thread_content), first_read, strict=False)
    return [total - thread - overhead for total, thread, overhead in counters]
