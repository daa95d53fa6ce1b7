"""Write a changed request in the syntax of Slurm."""

from collections.abc import Iterator

from corehours.schedulers.directives import RequestChange, format_hours, format_memory


def iter_directives(request: RequestChange) -> Iterator[str]:
    # The record does not show how the cores were divided among tasks.
    if request.is_resized and request.nodes == 1:
        yield "#SBATCH --nodes=1"
        yield f"#SBATCH --cpus-per-task={request.cores}  # for MPI, --ntasks={request.cores} instead"
    elif request.is_resized:
        yield f"#SBATCH --nodes={request.nodes}"
        yield f"#SBATCH --ntasks-per-node={request.cores}  # if each task has one CPU"
    if request.restated_memory:
        yield f"#SBATCH --mem={format_memory(request.restated_memory)}"
    if request.restates_gpus:
        yield f"#SBATCH --gres={f'gpu:{request.gpus}' if request.gpus else 'none'}"
    if "walltime" in request.changes:
        yield f"#SBATCH --time={format_hours(request.walltime)}:00"
