"""Divide each job into equal chunks that fit on the nodes of its queue, and find the jobs that cannot fit at all."""

from typing import NamedTuple

import numpy as np

from corehours.simulation.inputs import Floats, Integers, Jobs, Machine

MEMORY_UNIT = 2**20  # The loop counts whole mebibytes, so that its sums are exact.


class Chunks(NamedTuple):
    """For each job, its `chunk_count` and the resources of one chunk. The count is 0 if the job cannot fit."""

    chunk_count: Floats
    cores: Floats
    memory: Floats
    gpus: Floats


def build_node_resources(machine: Machine) -> Floats:
    """Return a row with the cores, memory and GPUs of each node."""
    return np.column_stack([machine.cores, np.floor(machine.memory / MEMORY_UNIT), machine.gpus]).astype(np.float64)


def divide_jobs(jobs: Jobs, queue: Integers, machine: Machine, usable_machine: Machine) -> Chunks:
    """Return the chunks of `jobs`. A job that fits on `machine` but not on `usable_machine` is reduced to fit."""
    cores = jobs.cores.astype(np.float64)
    if machine.is_pool:
        zeros = np.zeros(len(jobs))
        chunks = Chunks(cores, np.ones(len(jobs)), zeros, zeros)
    else:
        chunks = _divide_among_nodes(jobs, queue, machine)
    chunk_count = np.where(chunks.chunk_count <= _count_slots(chunks, queue, machine), chunks.chunk_count, 0.0)
    if usable_machine is not machine:
        chunk_count = np.minimum(chunk_count, _count_slots(chunks, queue, usable_machine))
    return chunks._replace(chunk_count=chunk_count)


def _divide_among_nodes(jobs: Jobs, queue: Integers, machine: Machine) -> Chunks:
    """Make a chunk for each node if cores and GPUs divide evenly, and otherwise for each GPU, or else each core."""
    zeros = np.zeros(len(jobs), np.int64)
    cores = np.maximum(jobs.cores, 1)
    nodes = zeros if jobs.nodes is None else jobs.nodes
    gpus = zeros if jobs.gpus is None else jobs.gpus
    resources = build_node_resources(machine)
    queue_maxima = np.array([resources[is_member].max(axis=0, initial=0) for is_member in machine.queue_nodes])
    max_cores, max_memory, max_gpus = (maxima[queue] for maxima in queue_maxima.T)
    divisor = np.maximum(nodes, 1)
    is_even = (nodes > 0) & (cores % divisor == 0) & (gpus % divisor == 0)
    is_even &= (cores <= nodes * max_cores) & (gpus <= divisor * max_gpus)
    count = np.where(is_even, nodes, np.where(gpus > 0, gpus, cores)).astype(np.float64)
    chunk_cores = np.maximum(np.floor(cores / count), 1)
    memory = zeros if jobs.memory is None else jobs.memory
    # The job did run, so it had no more memory than its nodes, whatever its request says.
    memory = np.minimum(memory / MEMORY_UNIT, np.where(nodes > 0, divisor, count) * max_memory)
    return Chunks(np.where(jobs.cores > 0, count, 0.0), chunk_cores, np.floor(memory / count), gpus / count)


def _count_slots(chunks: Chunks, queue: Integers, machine: Machine) -> Floats:
    """Return for each job how many of its chunks fit on the empty nodes of its queue, but no more than it has."""
    if machine.is_pool:
        pool_cores: Integers = machine.cores[0] * machine.queue_nodes[queue, 0]
        return np.asarray(np.minimum(chunks.chunk_count, pool_cores), np.float64)
    node_types, node_type = np.unique(build_node_resources(machine), axis=0, return_inverse=True)
    missing_count = chunks.chunk_count.copy()
    jobs = np.arange(len(queue))
    for index in np.argsort(-np.bincount(node_type.ravel())):
        cores, memory, gpus = node_types[index]
        with np.errstate(divide="ignore", invalid="ignore"):
            slots = np.fmin(cores / chunks.cores[jobs], np.fmin(memory / chunks.memory[jobs], gpus / chunks.gpus[jobs]))
        node_counts = machine.queue_nodes[:, node_type.ravel() == index].sum(axis=1)
        missing_count[jobs] -= np.floor(slots) * node_counts[queue[jobs]]
        jobs = jobs[missing_count[jobs] > 0]
    return chunks.chunk_count - np.maximum(missing_count, 0)
