"""Find the limits on this process's memory: `ulimit -v`, `ulimit -d`, and those of its control groups."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_RESOURCES = {"`ulimit -v`": resource.RLIMIT_AS, "`ulimit -d`": resource.RLIMIT_DATA}


class MemoryLimit(NamedTuple):
    name: str
    byte_count: int
    events_path: Path | None = None  # the file in which a control group counts the processes that it killed

    def read_kill_count(self) -> int:
        with suppress(OSError, KeyError):
            if self.events_path:
                return int(dict(map(str.split, self.events_path.read_text().splitlines()))["oom_kill"])
        return 0


def get_process_limits() -> list[MemoryLimit]:
    """Return the limits at which an allocation fails. They count virtual address space, not resident memory."""
    limits = (MemoryLimit(name, resource.getrlimit(number)[0]) for name, number in _RESOURCES.items())
    return [limit for limit in limits if limit.byte_count != resource.RLIM_INFINITY]


def read_cgroup_limits(root: Path = Path("/")) -> Iterator[MemoryLimit]:
    """Yield the limits below the physical memory, of version 1 or 2. At these, the kernel kills a process."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for _, controllers, group_name in memberships:
        if not controllers:
            mount, limit_name, events_name = root / "sys/fs/cgroup", "memory.max", "memory.events"
        elif controllers == "memory":
            mount, limit_name, events_name = (
                root / "sys/fs/cgroup/memory",
                "memory.limit_in_bytes",
                "memory.oom_control",
            )
        else:
            continue
        group = Path(group_name.lstrip("/"))
        # Version 1 counts a kill only in the process's own group. A container sees that group at the mount point.
        events_path = None
        for directory in (mount / ancestor for ancestor in (group, *group.parents)):
            with suppress(OSError, ValueError):  # "max" is no limit.
                text = (directory / limit_name).read_text()
                events_path = events_path or directory / events_name
                if int(text) < physical_bytes:
                    yield MemoryLimit("the control group's limit", int(text), events_path)
