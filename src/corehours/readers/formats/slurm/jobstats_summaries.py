"""Decode the summary that Jobstats stores in AdminComment, and reduce it to one row."""

import zlib
from binascii import a2b_base64
from typing import Annotated

import msgspec
import polars as pl

PREFIX = "JS1:"
# Slurm limits AdminComment to 64 KiB, which holds about 1 MiB of JSON.
MAX_DECOMPRESSED_BYTES = 8 << 20
# A node is unused below this many busy cores. The job's own bookkeeping takes a little CPU time on every node.
_UNUSED_NODE_CORES = 0.01
_MAX_CPU_EXCESS = 1.1  # the factor by which sampled CPU time may exceed what the node's CPUs can deliver
_GZIP_WINDOW_BITS = 31

_Amount = Annotated[float, msgspec.Meta(ge=0, le=2**53)]
_Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]

ROW_SCHEMA = pl.Schema(
    {
        "duration": pl.Float64,
        "nodes": pl.Int64,
        "gpus": pl.Int64,
        "used_cpu_time": pl.Float64,
        "max_used_memory": pl.Int64,
        "load_count": pl.Int64,  # the GPUs that have a load
        "gpu_efficiency": pl.Float64,
        "unused_gpus": pl.Int64,
        "gpu_memory_count": pl.Int64,  # the GPUs that have a peak memory
        "max_used_gpu_memory": pl.Int64,
        "gpu_memory": pl.Int64,
        "unused_nodes": pl.Int64,
        "node_usage": pl.String,
    }
)
type Row = tuple[float | str | None, ...]


class _Node(msgspec.Struct, gc=False):
    """The field names are Jobstats' keys. A key is missing if its exporter was down."""

    total_time: _Amount | None = None  # CPU seconds
    cpus: _Amount | None = None
    used_memory: _Amount | None = None
    total_memory: _Amount | None = None
    # These are keyed by the GPU's minor number.
    gpu_utilization: dict[str, _Percent] | None = None
    gpu_used_memory: dict[str, _Amount] | None = None
    gpu_total_memory: dict[str, _Amount] | None = None


class _Summary(msgspec.Struct, gc=False):
    nodes: dict[str, _Node]
    total_time: _Amount  # elapsed seconds
    gpus: _Amount | None = None


_DECODER = msgspec.json.Decoder(_Summary)


def parse_summary(comment: str) -> Row:
    """Return the values of ROW_SCHEMA for `comment`. Raise ValueError with the cause if it is invalid."""
    decompressor = zlib.decompressobj(_GZIP_WINDOW_BITS)
    try:
        content = decompressor.decompress(a2b_base64(comment[len(PREFIX) :]), MAX_DECOMPRESSED_BYTES)
    except (ValueError, zlib.error) as error:
        raise ValueError("it is truncated, or not base64 of gzip data") from error
    if not decompressor.eof:
        is_too_large = len(content) == MAX_DECOMPRESSED_BYTES
        raise ValueError(f"it is over {MAX_DECOMPRESSED_BYTES >> 20} MiB" if is_too_large else "it is truncated")
    try:
        return _reduce_summary(_DECODER.decode(content))
    except RecursionError as error:
        raise ValueError("its JSON is nested too deeply") from error


def _reduce_summary(summary: _Summary) -> Row:
    """Return the values of ROW_SCHEMA. A sum over the nodes is None unless each node has a value."""
    duration = summary.total_time
    cpu_time: float | None = 0.0
    memory: float | None = 0.0
    unused_node_count = gpu_memory_count = 0
    loads: list[float] = []
    max_gpu_memory = gpu_capacity = None
    for name, node in summary.nodes.items():
        if node.gpu_utilization:
            loads += node.gpu_utilization.values()
        if node.total_time is None:
            cpu_time = None
        elif cpu_time is not None:
            if node.cpus and node.total_time > node.cpus * duration * _MAX_CPU_EXCESS:
                raise ValueError(f"{name[:60]!r} has more CPU time than {node.cpus:g} CPUs have in {duration:g} s")
            cpu_time += node.total_time
            if node.total_time < duration * _UNUSED_NODE_CORES:
                unused_node_count += not any((node.gpu_utilization or {}).values())
        memory = None if memory is None or node.used_memory is None else memory + node.used_memory
        for minor_number, used_memory in node.gpu_used_memory.items() if node.gpu_used_memory else ():
            gpu_memory_count += 1
            if max_gpu_memory is None or used_memory > max_gpu_memory:
                max_gpu_memory = used_memory
                gpu_capacity = (node.gpu_total_memory or {}).get(minor_number)
    return (
        duration,
        len(summary.nodes),
        summary.gpus,
        cpu_time,
        memory or None,
        len(loads),
        sum(loads) / len(loads) / 100 if loads else None,
        loads.count(0) if loads else None,
        gpu_memory_count,
        max_gpu_memory,
        gpu_capacity,
        None if cpu_time is None else unused_node_count,
        _format_node_usage(summary.nodes) if len(summary.nodes) > 1 else None,
    )


def _format_node_usage(nodes: dict[str, _Node]) -> str:
    """Return the value of the column `node_usage`."""
    entries = [
        {
            "node": name,
            "cores": int(node.cpus) if node.cpus else None,
            "used_cpu_time": node.total_time,
            "max_used_memory": None if node.used_memory is None else int(node.used_memory),
            "allocated_memory": int(node.total_memory) if node.total_memory else None,
            "gpu_efficiency": sum(loads.values()) / len(loads) / 100 if (loads := node.gpu_utilization) else None,
        }
        for name, node in sorted(nodes.items())
    ]
    return msgspec.json.encode(entries).decode()
