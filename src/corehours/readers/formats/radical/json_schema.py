"""The structure of a session's JSON files. Field names are JSON keys; each struct has those of all versions."""

import msgspec
from msgspec import Raw, Struct

Identifier = str | int | None


class Slot(Struct, gc=False):
    """One core or GPU, and the fraction of it that a rank occupies."""

    index: int
    occupation: float | None = 1.0


class Rank(Struct, gc=False):
    node_index: Identifier = None
    node_id: Identifier = None
    uid: Identifier = None  # of the node
    node_name: str | None = None
    name: str | None = None  # of the node
    cores: list[Slot | int] | None = None
    gpus: list[Slot | int] | None = None
    core_map: list[list[int]] | None = None
    gpu_map: list[list[int]] | None = None


class LegacySlots(Struct, gc=False):
    ranks: list[Rank] | None = None
    nodes: list[Rank | tuple[str, Identifier, list[list[int]], list[list[int]]]] | None = None
    task_slots: list[str] | None = None  # each is `NODE:CORE`


class Description(Struct, gc=False):
    """What the user requested for a pilot or task."""

    uid: str | None = None
    name: str | None = None
    job_name: str | None = None
    mode: str | None = None
    project: str | None = None
    queue: str | None = None
    cores: float | None = None
    gpus: float | None = None
    cpu_processes: float | None = None
    cpu_threads: float | None = None
    gpu_processes: float | None = None
    ranks: float | None = None
    cores_per_rank: float | None = None
    gpus_per_rank: float | None = None
    services: list[Description | str] | None = None  # of a pilot; in old versions, command lines


class Node(Struct, gc=False):
    index: Identifier = None
    node_id: Identifier = None
    name: str | None = None
    node_name: str | None = None


# An object, a list `[name, ..., id]`, or only the name.
NodeEntry = Node | list[Identifier] | str


class ResourceDetails(Struct):
    """A pilot's nodes. Some versions nest them in `rm_info`."""

    cores_per_node: int | None = None
    gpus_per_node: int | None = None
    node_list: list[NodeEntry] | None = None
    agent_nodes: dict[str, NodeEntry] | list[NodeEntry] | None = None
    agent_node_list: list[NodeEntry] | None = None
    service_node_list: list[NodeEntry] | None = None
    rm_info: ResourceDetails | None = None


class Record(Struct, gc=False):
    """One pilot or task."""

    uid: str | None = None
    legacy_uid: str | None = msgspec.field(default=None, name="_id")
    pilot: str | None = None
    session: str | None = None
    state: str | None = None
    job_id: Identifier = None
    exit_code: int | str | None = None
    description: Description | None = None
    slots: list[Rank] | LegacySlots | None = None
    opaque_slots: LegacySlots | None = None
    resource_details: ResourceDetails | None = None


class Document(Struct):
    """One file. Its records are decoded separately, so that an invalid one does not affect the others."""

    pilot: list[Raw] | str | None = None
    pilots: list[Raw] | dict[str, Raw] | None = None
    unit: list[Raw] | None = None
    task: list[Raw] | None = None
    tasks: list[Raw] | dict[str, Raw] | None = None
