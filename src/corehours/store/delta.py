"""Delta Lake logs. They are derived from the commits for other tools, and are the only log of a format 1 store.

The actions are read and written here, because the package `deltalake` cannot commit a deletion vector.
"""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl
lazy from deltalake import DeltaTable
lazy from deltalake.exceptions import DeltaError

from corehours.store import layout
from corehours.store.commits import DamagedStoreError, DataFile, DeletionVector, StoreState, TableState

JOB_NUMBER = "job_number"  # the column whose range each file of `jobs` records
CHECKPOINT_INTERVAL = 100

_BASIC_PROTOCOL = {"minReaderVersion": 1, "minWriterVersion": 2}
_VECTOR_PROTOCOL = {"minReaderVersion": 3, "minWriterVersion": 7} | dict.fromkeys(
    ("readerFeatures", "writerFeatures"), ("deletionVectors",)
)

type Action = dict[str, Any]


@dataclass
class _Log:
    """The result of replaying the actions of a log."""

    version: int = -1
    table_id: str = field(default_factory=lambda: str(uuid4()))
    reader_version: int | None = None
    table: TableState = field(default_factory=TableState)
    removed_names: set[str] = field(default_factory=set)
    cursors: dict[str, int] = field(default_factory=dict)
    newest_add_ms: int = 0

    def apply_action(self, action: Action) -> None:
        if add := action.get("add"):
            self.table.files[add["path"]] = _parse_file(add)
            self.newest_add_ms = max(self.newest_add_ms, add["modificationTime"])
        elif remove := action.get("remove"):
            self.removed_names.add(remove["path"])
            # A file is identified by its path together with its deletion vector.
            if (file := self.table.files.get(remove["path"])) and file.deletion_vector == _parse_vector(remove):
                del self.table.files[remove["path"]]
        elif metadata := action.get("metaData"):
            self.table_id = metadata["id"]
            fields = json.loads(metadata["schemaString"])["fields"]
            self.table.columns = {field["name"]: _parse_type(field["type"]) for field in fields}
        elif protocol := action.get("protocol"):
            self.reader_version = protocol["minReaderVersion"]
        elif cursor := action.get("txn"):
            self.cursors[cursor["appId"]] = cursor["version"]


def publish_table(table_directory: Path, state: TableState, staging_directory: Path) -> None:
    """Make the Delta log of a table list the files of `state`."""
    log, now_ms = _read_log(table_directory), int(time.time() * 1000)
    published, actions = log.table.files, list[Action]()
    protocol = _VECTOR_PROTOCOL if any(file.deletion_vector for file in state.files.values()) else _BASIC_PROTOCOL
    if protocol["minReaderVersion"] != log.reader_version:
        actions.append({"protocol": protocol})
    if log.version < 0 or state.columns.keys() - log.table.columns.keys():
        actions.append({"metaData": _format_metadata(log.table_id, log.table.columns | state.columns)})
    # Removals come first, so that a truncated commit leaves a file unlisted, which `read_table` detects.
    actions += (
        {"remove": {"path": name, "dataChange": True, "deletionTimestamp": now_ms, **_format_vector(file)}}
        for name, file in _subtract_files(published, state.files)
    )
    actions += ({"add": _format_file(name, file, now_ms)} for name, file in _subtract_files(state.files, published))
    if not actions:
        return
    actions.insert(0, {"commitInfo": {"timestamp": now_ms, "operation": "WRITE"}})
    staging_path, version = staging_directory / f"{uuid4().hex}.json", log.version + 1
    layout.write_durably(staging_path, "\n".join(map(json.dumps, actions)).encode())
    log_directory = table_directory / layout.DELTA_LOG_DIRECTORY_NAME
    log_directory.mkdir(parents=True, exist_ok=True)
    (log_directory / f"{version:020d}.json").hardlink_to(staging_path)
    if version and version % CHECKPOINT_INTERVAL == 0:
        table = DeltaTable(table_directory.resolve())
        table.create_checkpoint()
        table.cleanup_metadata()


def measure_log_files(table_directory: Path) -> dict[str, int]:
    """Return the size of each log file that a Delta reader needs, by its path in the store."""
    paths = _list_log_files(table_directory)
    last_checkpoint = max((path.name for path in paths if path.suffix == ".parquet"), default="")
    return {
        f"{table_directory.name}/{layout.DELTA_LOG_DIRECTORY_NAME}/{path.name}": path.stat().st_size
        for path in paths
        if path.name >= last_checkpoint
    }


def lists_files(table_directory: Path, state: TableState) -> bool:
    """Return whether the Delta log of a table has the files of `state`, after validating each file of the log."""
    log = _read_log(table_directory)
    try:
        if log.version >= 0:
            DeltaTable(table_directory.resolve())
    except (DeltaError, OSError) as error:
        cause = f"cannot be read ({str(error).splitlines()[0]})"
        raise DamagedStoreError(table_directory / layout.DELTA_LOG_DIRECTORY_NAME, cause) from error
    return not any([*_subtract_files(log.table.files, state.files), *_subtract_files(state.files, log.table.files)])


def read_table(table_directory: Path, state: StoreState, *, is_format_1: bool) -> None:
    """Add the files and cursors in the Delta log of a table to `state`, unless part of the log has been lost."""
    log = _read_log(table_directory)
    files, log_directory = log.table.files, table_directory / layout.DELTA_LOG_DIRECTORY_NAME
    removed_names = log.removed_names - files.keys()
    # A killed import leaves its staging directory, and may leave files that it never logged.
    was_killed = log.version >= 0 and (table_directory.parent / layout.FORMAT_1_STAGING_DIRECTORY_NAME).exists()
    for path in table_directory.glob("*.parquet"):
        is_logged = path.name in files or path.name in removed_names
        if not (is_logged or was_killed) and path.stat().st_mtime * 1000 > log.newest_add_ms:
            raise DamagedStoreError(log_directory, f"has no record of {path.name}")
    # In format 1, no two files have the same job number.
    ranges = sorted((file.first, file.last) for file in files.values() if is_format_1 and file.first is not None)
    if any((following[0] or 0) <= (preceding[1] or 0) for preceding, following in pairwise(ranges)):
        raise DamagedStoreError(log_directory, "lists a replaced file")
    if log.version >= 0:
        state.tables[table_directory.name] = log.table
        state.retired_files |= {f"{table_directory.name}/{name}": 1 for name in removed_names}
        state.cursors |= log.cursors


def _list_log_files(table_directory: Path) -> list[Path]:
    """Return the commits and checkpoints in order. A checkpoint precedes the commit of its version."""
    paths = (table_directory / layout.DELTA_LOG_DIRECTORY_NAME).glob("[0-9]*")
    return sorted((path for path in paths if path.suffix in (".json", ".parquet")), key=lambda path: path.name)


def _read_log(table_directory: Path) -> _Log:
    log, paths = _Log(), _list_log_files(table_directory)
    checkpoint = max((path for path in paths if path.suffix == ".parquet"), default=None)
    for path in paths:
        if path.suffix == ".parquet" and path != checkpoint:
            continue
        version = int(path.name.partition(".")[0])
        if path == checkpoint:
            log.table = TableState()
        elif version > log.version + 1 and (checkpoint is None or path > checkpoint):
            raise DamagedStoreError(path.with_name(f"{log.version + 1:020d}.json"), "is missing")
        try:
            for action in _read_actions(path):
                log.apply_action(action)
        except (ValueError, KeyError, TypeError, AttributeError, pl.exceptions.PolarsError) as error:
            raise DamagedStoreError(path, "is truncated or invalid") from error
        log.version = version
    if paths and not (log.table.columns and log.reader_version):
        raise DamagedStoreError(checkpoint or paths[0], "is truncated")
    return log


def _read_actions(path: Path) -> list[Action]:
    """Return the actions of a commit or a checkpoint. Delta Lake itself accepts a truncated commit."""
    if path.suffix == ".parquet":
        return pl.read_parquet(path, glob=False).to_dicts()
    # A complete file has no final line break.
    actions = [json.loads(line) for line in path.read_bytes().split(b"\n")]
    if len(actions) == 1 and actions[0].get("commitInfo", {}).get("operation") == "WRITE":
        raise DamagedStoreError(path, "is truncated")
    return actions


def _subtract_files(files: dict[str, DataFile], other_files: dict[str, DataFile]) -> Iterator[tuple[str, DataFile]]:
    for name, file in files.items():
        if name not in other_files or other_files[name].deletion_vector != file.deletion_vector:
            yield name, file


def _format_metadata(table_id: str, columns: dict[str, str]) -> Action:
    fields = [{"name": name, "type": _format_type(columns[name]), "nullable": True, "metadata": {}} for name in columns]
    return {
        "id": table_id,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": [],
        "configuration": {"delta.dataSkippingStatsColumns": JOB_NUMBER} if JOB_NUMBER in columns else {},
    }


def _format_type(type_name: str) -> str | Action:
    element_name = type_name.removeprefix("list of ")
    if element_name == type_name:
        return type_name
    return {"type": "array", "elementType": _format_type(element_name), "containsNull": True}


def _parse_type(delta_type: str | Action) -> str:
    return delta_type if isinstance(delta_type, str) else f"list of {_parse_type(delta_type['elementType'])}"


def _format_file(name: str, file: DataFile, now_ms: int) -> Action:
    statistics: Action = {"numRecords": file.row_count}
    if file.first is not None:
        bounds = {"minValues": file.first, "maxValues": file.last, "nullCount": 0}
        statistics |= {name: {JOB_NUMBER: value} for name, value in bounds.items()}
    if file.deletion_vector:
        statistics["tightBounds"] = False
    action = {"path": name, "partitionValues": {}, "size": file.size, "modificationTime": now_ms, "dataChange": True}
    return action | {"stats": json.dumps(statistics)} | _format_vector(file)


def _parse_file(action: Action) -> DataFile:
    statistics = json.loads(action["stats"])
    first, last = (statistics.get(name, {}).get(JOB_NUMBER) for name in ("minValues", "maxValues"))
    return DataFile(action["size"], statistics["numRecords"], first, last, deletion_vector=_parse_vector(action))


def _format_vector(file: DataFile) -> Action:
    if (vector := file.deletion_vector) is None:
        return {}
    descriptor = {"pathOrInlineDv": vector.text, "sizeInBytes": vector.size, "cardinality": vector.row_count}
    return {"deletionVector": {"storageType": "i", **descriptor}}


def _parse_vector(action: Action) -> DeletionVector | None:
    if not (descriptor := action.get("deletionVector")) or not descriptor["pathOrInlineDv"]:
        return None
    return DeletionVector(descriptor["pathOrInlineDv"], descriptor["sizeInBytes"], descriptor["cardinality"])
