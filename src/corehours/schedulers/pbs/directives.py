"""Write a changed request in the syntax of PBS."""

from collections.abc import Iterator

from corehours.schedulers.directives import RequestChange, format_hours, format_memory


def iter_directives(request: RequestChange) -> Iterator[str]:
    if request.changes - {"walltime"}:
        memory = f":mem={format_memory(request.memory, 'B').lower()}" if request.memory else ""
        gpus = f":ngpus={request.gpus}" if request.gpus else ""
        yield f"# for MPI, append :mpiprocs={request.cores}"
        yield f"#PBS -l select={request.nodes}:ncpus={request.cores}{memory}{gpus}"
    if "walltime" in request.changes:
        yield f"#PBS -l walltime={format_hours(request.walltime)}:00"
