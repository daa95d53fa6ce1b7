"""The machine of the synthetic centre: its queues, node groups and outages. All times are Unix times."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

CLUSTER_NAME = "synthetic"
TIMEZONE = ZoneInfo("Europe/Berlin")
HOUR = 3600
DAY = 24 * HOUR


def parse_local_time(text: str) -> int:
    return int(datetime.fromisoformat(text).replace(tzinfo=TIMEZONE).timestamp())


def to_local_time(timestamp: int) -> datetime:
    return datetime.fromtimestamp(timestamp, TIMEZONE)


YEAR_START = parse_local_time("2026-01-01")
EXPORT_TIME = parse_local_time("2027-01-01")


@dataclass(frozen=True)
class Queue:
    """A partition of identical nodes. Quantities are per node, and GPU watts are per GPU."""

    name: str
    node_prefix: str
    cores: int
    memory_gib: int
    idle_watts: int
    peak_watts: int
    initial_node_count: int
    added_node_count: int = 0
    expansion_time: int = EXPORT_TIME
    gpus: int = 0
    gpu_idle_watts: int = 0
    gpu_peak_watts: int = 0

    @property
    def node_count(self) -> int:
        return self.initial_node_count + self.added_node_count

    def count_installed_nodes(self, timestamp: int) -> int:
        return self.node_count if timestamp >= self.expansion_time else self.initial_node_count

    def format_node_list(self, node_indices: list[int] | range) -> str:
        """Return the ascending `node_indices` as Slurm folds them, such as `cn[001-003,007]`."""
        members = set(node_indices)
        firsts = [index + 1 for index in node_indices if index - 1 not in members]
        lasts = [index + 1 for index in node_indices if index + 1 not in members]
        ranges = ",".join(
            f"{first:03}" if first == last else f"{first:03}-{last:03}"
            for first, last in zip(firsts, lasts, strict=True)
        )
        return self.node_prefix + (ranges if len(members) == 1 else f"[{ranges}]")


@dataclass(frozen=True)
class Outage:
    queue: Queue
    node_indices: range
    start_time: int
    end_time: int


COMPUTE = Queue(
    "compute",
    "cn",
    cores=64,
    memory_gib=256,
    idle_watts=190,
    peak_watts=620,
    initial_node_count=96,
    added_node_count=32,
    expansion_time=parse_local_time("2026-06-15"),
)
SHARED = Queue("shared", "sn", cores=64, memory_gib=512, idle_watts=210, peak_watts=650, initial_node_count=12)
GPU = Queue(
    "gpu",
    "gn",
    cores=48,
    memory_gib=384,
    idle_watts=240,
    peak_watts=560,
    initial_node_count=12,
    added_node_count=4,
    expansion_time=parse_local_time("2026-07-01"),
    gpus=4,
    gpu_idle_watts=55,
    gpu_peak_watts=400,
)
QUEUES = (COMPUTE, SHARED, GPU)

_MAINTENANCE = parse_local_time("2026-03-17T07:00"), parse_local_time("2026-03-19T16:00")
OUTAGES = (
    *(Outage(queue, range(queue.initial_node_count), *_MAINTENANCE) for queue in QUEUES),
    Outage(COMPUTE, range(32, 56), parse_local_time("2026-11-09T08:00"), parse_local_time("2026-11-16T14:00")),
)
