"""Write a changed request in the syntax of HTCondor."""

from collections.abc import Iterator

from corehours.schedulers.directives import RequestChange, format_memory


def iter_directives(request: RequestChange) -> Iterator[str]:
    if "cores" in request.changes:
        yield f"request_cpus = {request.cores}"
    if request.restated_memory:
        yield f"request_memory = {format_memory(request.restated_memory, 'B')}"
    if "gpus" in request.changes:
        yield f"request_gpus = {request.gpus}"
