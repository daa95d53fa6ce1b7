"""Write a changed request in the syntax of Grid Engine."""

from collections.abc import Iterator

from corehours.schedulers.directives import RequestChange, format_hours, format_memory


def iter_directives(request: RequestChange) -> Iterator[str]:
    if request.is_resized:
        yield "# in place of smp, keep the parallel environment of your script"
        yield f"#$ -pe smp {request.nodes * request.cores}"
    if request.restated_memory:
        yield f"#$ -l h_vmem={format_memory(request.restated_memory / request.cores)}"
    if "gpus" in request.changes:
        yield f"#$ -l gpu={request.gpus}"
    if "walltime" in request.changes:
        yield f"#$ -l h_rt={format_hours(request.walltime)}:00"
