"""The synthetic jobs that every replayed file is converted to. `synthetic.c` defines the kernels."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Kernel(NamedTuple):
    """One line of a kernel file. The amounts are those of the whole job."""

    name: str
    operations: float = 0
    size: float = 0  # in bytes
    option: float = 0


@dataclass(kw_only=True)
class SyntheticJob:
    offset: float
    rank_count: int  # each rank has one core
    kernels: list[Kernel]
    planned: dict[str, float]  # `duration`, and the metrics of `job.sh` that the file specifies
    gpus: int = 0  # requested, but not used
    label: str | None = None
    name: str | None = None
    dependencies: list[int] = field(default_factory=list)  # the indexes of the jobs that must have completed
    time_limit: float | None = None
    requested_memory: float | None = None  # in bytes, for all ranks

    @property
    def uses_mpi(self) -> bool:
        return any(kernel.name.startswith("mpi-") for kernel in self.kernels)


def build_transfer_kernel(name: str, operation_count: float, kibibytes: float, option: float) -> Kernel:
    """Return a kernel that transfers `kibibytes` in whole operations, of which there is at least one."""
    return Kernel(name, max(round(operation_count), 1), round(kibibytes * 1024), option)
