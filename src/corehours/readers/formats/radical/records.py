"""Read a session's JSON records: the names of its pilots and tasks, and the cores and GPUs that each had."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec
import polars as pl

from corehours.readers import json_documents
from corehours.readers.context import ReadContext
from corehours.readers.formats.radical.json_schema import (
    Description,
    Document,
    LegacySlots,
    Node,
    NodeEntry,
    Rank,
    Record,
    ResourceDetails,
)
from corehours.readers.io.files import File

ENTITY_SCHEMA = {
    "uid": pl.String(),
    "type": pl.String(),
    "name": pl.String(),
    "pilot": pl.String(),
    "state": pl.String(),
    "job_id": pl.String(),
    "account": pl.String(),
    "queue": pl.String(),
    "record": pl.String(),  # the raw JSON, only with `all_columns`
    "exit_code": pl.Int64(),
    "requested_cpu": pl.Float64(),
    "requested_gpu": pl.Float64(),
}
PLACEMENT_SCHEMA = {
    "uid": pl.String(),
    "resource": pl.String(),
    "node_id": pl.String(),
    "node": pl.String(),
    "amount": pl.Float64(),
    "slots": pl.String(),  # comma-separated, because Polars is slow to convert a Python list in each row
    "reserved": pl.Boolean(),
}
PlacementRow = tuple[str, str, str | None, str | None, float, str | None, bool]

# Every other mode is a `raptor.task`.
_TASK_TYPE_BY_MODE = {
    "": "task",
    "task.executable": "task",
    "executable": "task",
    "task.service": "service",
    "agent.service": "service",
    "raptor.master": "raptor.master",
    "raptor.worker": "raptor.worker",
}
_RECORD_DECODER = msgspec.json.Decoder(Record, strict=False)


@dataclass
class Records:
    """The content of one JSON file, as rows of ENTITY_SCHEMA and PLACEMENT_SCHEMA."""

    entities: list[tuple[Any, ...]] = field(default_factory=list)
    placements: list[PlacementRow] = field(default_factory=list)
    session_id: str | None = None


def read_records(file: File, context: ReadContext) -> Records:
    """Read `file`. An invalid file or record is reported and skipped: the session's events do not depend on it."""
    records = Records()
    try:
        document = json_documents.decode_file(file, Document)
    except ValueError as error:
        context.diagnostics.add_file_error(file.name, None, str(error))
        return records
    for record_number, (entity_type, raw_record) in enumerate(_iter_raw_records(document), 1):
        raw_json = bytes(raw_record).decode(errors="replace") if context.options.all_columns else None
        try:
            _add_record(records, entity_type, _RECORD_DECODER.decode(raw_record), raw_json)
        except (ValueError, IndexError) as error:
            context.diagnostics.add_file_error(file.name, record_number, f"{error}, so the record is skipped")
    return records


def _iter_raw_records(document: Document) -> Iterator[tuple[str, msgspec.Raw]]:
    """Yield each record with its entity type."""
    collections = [
        ("pilot", document.pilot),
        ("pilot", document.pilots),
        ("unit", document.unit),
        ("task", document.task),
        ("task", document.tasks),
    ]
    for entity_type, collection in collections:
        for raw_record in _get_items(collection):
            yield entity_type, raw_record


def _get_items[T](collection: list[T] | dict[str, T] | str | None) -> Iterable[T]:
    """Return the items of a JSON array or the values of an object. Any other value has none."""
    if isinstance(collection, dict):
        return collection.values()
    return collection if isinstance(collection, list) else ()


def _add_record(records: Records, entity_type: str, record: Record, raw_json: str | None) -> None:
    uid = record.uid or record.legacy_uid
    if not uid:
        raise ValueError("the uid is missing")
    description = record.description or Description()
    if entity_type == "task":
        entity_type = _TASK_TYPE_BY_MODE.get(description.mode or "", "raptor.task")
    # Each generator is exhausted first, so that an invalid record adds no rows.
    if entity_type == "pilot":
        records.placements += list(_iter_pilot_placements(uid, record.resource_details, description))
        records.session_id = record.session
        for service in _iter_services(uid, description):
            _add_record(records, "service", service, None)
    elif entity_type != "raptor.task":  # A raptor task runs on the cores of a worker.
        records.placements += list(_iter_task_placements(uid, record.slots or record.opaque_slots or []))
    has_exit_code = isinstance(record.exit_code, int) and abs(record.exit_code) < 2**32
    records.entities.append(
        (
            uid,
            entity_type,
            description.name or description.job_name,
            record.pilot,
            record.state,
            None if record.job_id is None else str(record.job_id),
            description.project,
            description.queue,
            raw_json,
            record.exit_code if has_exit_code else None,
            *_count_requested_resources(description),
        )
    )


def _iter_services(pilot_uid: str, pilot_description: Description) -> Iterator[Record]:
    """Yield a record for each service that a pilot's agent starts. It numbers those without a uid in order."""
    numbers = count()
    for service in pilot_description.services or ():
        if isinstance(service, Description):
            uid = service.uid or f"service.{next(numbers):04}"
            # The runtime's default is one rank.
            ranks = service.ranks or (None if service.cpu_processes else 1)
            yield Record(uid=uid, pilot=pilot_uid, description=msgspec.structs.replace(service, ranks=ranks))


def _count_requested_resources(description: Description) -> tuple[float | None, float | None]:
    """Return the requested numbers of cores and GPUs."""
    if ranks := description.ranks:
        return ranks * (description.cores_per_rank or 1), ranks * (description.gpus_per_rank or 0)
    if description.cpu_processes:
        return description.cpu_processes * (description.cpu_threads or 1), description.gpu_processes
    return description.cores or None, description.gpus


def _iter_pilot_placements(
    uid: str, details: ResourceDetails | None, description: Description
) -> Iterator[PlacementRow]:
    """Yield the cores and GPUs of each of the pilot's nodes or, if those are not recorded, the requested totals."""
    if details and details.rm_info:
        details = details.rm_info
    if not details or not details.node_list or not details.cores_per_node:
        for resource, amount in (("cpu", description.cores), ("gpu", description.gpus)):
            if amount:
                yield uid, resource, None, None, amount, None, False
        return
    reserved_nodes = [
        *_get_items(details.agent_nodes),
        *_get_items(details.agent_node_list),
        *_get_items(details.service_node_list),
    ]
    for is_reserved, nodes in ((False, details.node_list), (True, reserved_nodes)):
        for node in nodes:
            node_id, node_name = _get_node_id_and_name(node)
            yield uid, "cpu", node_id, node_name, details.cores_per_node, None, is_reserved
            yield uid, "gpu", node_id, node_name, details.gpus_per_node or 0, None, is_reserved


def _get_node_id_and_name(node: NodeEntry) -> tuple[str, str | None]:
    if isinstance(node, Node):
        return str(node.node_id if node.index is None else node.index), node.name or node.node_name
    if isinstance(node, str):
        return node, node
    return str(node[-1]), str(node[0])


def _iter_task_placements(uid: str, ranks: list[Rank] | LegacySlots) -> Iterator[PlacementRow]:
    """Yield one row for each node and resource, summed over the task's ranks on that node."""
    indices: dict[tuple[str, str, str | None], list[int]] = defaultdict(list)
    amounts: dict[tuple[str, str, str | None], float] = defaultdict(float)
    for rank in ranks if isinstance(ranks, list) else _iter_legacy_ranks(ranks):
        node_name = rank.node_name or rank.name
        recorded_ids = (node_id for node_id in (rank.node_index, rank.node_id, rank.uid) if node_id is not None)
        node_id = str(next(recorded_ids, node_name))
        for resource, slots, slot_map in (("cpu", rank.cores, rank.core_map), ("gpu", rank.gpus, rank.gpu_map)):
            key = (resource, node_id, node_name)
            for slot in slots or [index for group in slot_map or () for index in group]:
                indices[key].append(slot if isinstance(slot, int) else slot.index)
                amounts[key] += 1 if isinstance(slot, int) or slot.occupation is None else slot.occupation
    for key, slot_indices in indices.items():
        yield uid, *key, amounts[key], ",".join(map(str, slot_indices)), False


def _iter_legacy_ranks(slots: LegacySlots) -> Iterator[Rank]:
    for rank in slots.ranks or slots.nodes or ():
        if isinstance(rank, Rank):
            yield rank
        else:
            node_name, node_id, core_map, gpu_map = rank
            yield Rank(name=node_name, uid=node_id, core_map=core_map, gpu_map=gpu_map)
    for slot in slots.task_slots or ():
        node_name, _, core = slot.rpartition(":")
        yield Rank(name=node_name, cores=[int(core)])
