"""Write a changed request in the syntax of LSF."""

from collections.abc import Iterator

from corehours.schedulers.directives import RequestChange, format_hours, format_memory


def iter_directives(request: RequestChange) -> Iterator[str]:
    if request.is_resized:
        yield f"#BSUB -n {request.nodes * request.cores}"
        yield f'#BSUB -R "span[ptile={request.cores}]"'
    if request.restated_memory:
        yield f'#BSUB -R "rusage[mem={format_memory(request.restated_memory, "B")}/host]"'
    if request.restates_gpus:
        yield f'#BSUB -gpu "num={request.gpus}"' if request.gpus else "# remove the option -gpu"
    if "walltime" in request.changes:
        yield f"#BSUB -W {format_hours(request.walltime)}"
