"""Read the state of a process from Linux's /proc. psutil reads the same files, at several times the cost."""

import os
import time
from typing import NamedTuple

_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PF_FORKNOEXEC = 0x40


class Process(NamedTuple):
    """Times are in seconds, and include the children that the process has reaped. Memory is in bytes."""

    parent_pid: int
    cpu_time: float
    system_time: float
    thread_count: int
    is_forked: bool  # it has not called exec, so it started with its parent's pages
    resident_memory: int  # 0 for a zombie
    anonymous_memory: int


def read_file(pid: int | str, name: str) -> bytes:
    """Return /proc/`pid`/`name`, or no bytes if the process has exited or access is denied."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 8192)
        finally:
            os.close(descriptor)
    except FileNotFoundError, ProcessLookupError, PermissionError:
        return b""


def list_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208


def read_process(pid: int) -> Process | None:
    """Return None if `pid` no longer exists."""
    # The fields follow the program name, which is in parentheses and may contain any character.
    stat = read_file(pid, "stat").rpartition(b") ")[2].split()
    statm = read_file(pid, "statm").split()
    if not stat or not statm:
        return None
    try:
        # This is the clock id of clock_getcpuclockid(3). `stat` rounds to 10 ms, too coarse for a short frame's rate.
        cpu_time = time.clock_gettime(~pid << 3 | 2)
    except OSError:
        return None
    system_ticks, child_user_ticks, child_system_ticks = map(int, stat[12:15])
    resident_pages, file_pages = map(int, statm[1:3])
    return Process(
        parent_pid=int(stat[1]),
        cpu_time=cpu_time + (child_user_ticks + child_system_ticks) / _TICKS_PER_SECOND,
        system_time=(system_ticks + child_system_ticks) / _TICKS_PER_SECOND,
        thread_count=int(stat[17]),
        is_forked=bool(int(stat[6]) & _PF_FORKNOEXEC),
        resident_memory=resident_pages * _PAGE_SIZE,
        anonymous_memory=(resident_pages - file_pages) * _PAGE_SIZE,
    )


def read_self_resident_memory() -> int:
    return int(read_file("self", "statm").split()[1]) * _PAGE_SIZE


def parse_io_counters(content: bytes) -> list[int]:
    """Return rchar, wchar, syscr, syscw, read_bytes, write_bytes and cancelled_write_bytes, if `content` has them."""
    return [int(value) for value in content.split()[1:14:2]]


def read_pss(pid: int) -> int | None:
    """Return the proportional set size: resident bytes, with each shared page divided among the processes that map it.

    This is slow, because the kernel walks every page.
    """
    fields = read_file(pid, "smaps_rollup").partition(b"\nPss:")[2].split(maxsplit=1)
    return int(fields[0]) * 1024 if fields else None


def is_signal_pending(pid: int, signal_number: int) -> bool:
    fields = read_file(pid, "status").partition(b"\nShdPnd:")[2].split(maxsplit=1)
    return bool(fields and int(fields[0], 16) >> (signal_number - 1) & 1)
