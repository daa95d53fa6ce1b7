"""Read a command's rank, batch job and cores from the environment variables of launchers and schedulers.

A scheduler package may declare its variables by role in `environment.json`, and those take precedence. It is JSON
because every rank reads it, and must import neither `corehours.schedulers` nor another parser.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

type Environment = Mapping[str, str]

_DECLARATIONS = [
    json.loads(path.read_bytes()) for path in sorted(Path(__file__).parents[1].glob("schedulers/*/environment.json"))
]


def _list_variables(role: str) -> list[str]:
    return [variable for declaration in _DECLARATIONS for variable in declaration.get(role, ())]


def get_declared_value(environment: Environment, role: str) -> str | None:
    """Return the first non-empty value among the variables that schedulers declare for `role`."""
    return _get_text(environment, *_list_variables(role))


# Each launcher's variables for the rank, the rank count and the launch id. A scheduler's is last,
# as mpirun may run under it.
_LAUNCHER_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MPIRUN_ID"),
    ("PMI_RANK", "PMI_SIZE", "PMI_JOBID"),
    *zip(*map(_list_variables, ("rank", "rank_count", "launch_id")), strict=True),
)
RANK_VARIABLES = [variables[0] for variables in _LAUNCHER_VARIABLES]
_JOB_CORE_VARIABLES = (*_list_variables("job_cores"), "NSLOTS", "NCPUS", "PBS_NP", "LSB_DJOB_NUMPROC")


class Launch(NamedTuple):
    """The field names are keys in the header of a measurement file."""

    rank: int
    ranks: int
    launch: str | None  # an id that the ranks of one launch share
    cores: int | None  # of this rank; unknown outside a batch job or launcher, where nothing is allocated
    batch_job: str | None
    cluster: str | None
    account: str | None
    queue: str | None
    array_index: int | None  # of the batch job, if it is a task of a job array


def detect_launch(environment: Environment = os.environ) -> Launch:
    job_id = _detect_job_id(environment)
    launch = Launch(
        rank=0,
        ranks=1,
        launch=None,
        cores=_get_integer(environment, *_JOB_CORE_VARIABLES) if job_id else None,
        batch_job=job_id,
        cluster=get_declared_value(environment, "cluster"),
        account=get_declared_value(environment, "account"),
        queue=_get_text(environment, *_list_variables("queue"), "PBS_QUEUE", "LSB_QUEUE"),
        array_index=_detect_array_index(environment),
    )
    for rank_variable, rank_count_variable, id_variable in _LAUNCHER_VARIABLES:
        # A scheduler's interactive shell is rank 0, but a command that is typed into it runs alone.
        if rank_variable in _list_variables("rank") and get_declared_value(environment, "interactive_shell"):
            continue
        rank = _get_integer(environment, rank_variable)
        rank_count = _get_integer(environment, rank_count_variable)
        if rank is not None and rank_count and rank < rank_count:
            step_id = environment.get(id_variable)
            launch_id = f"{job_id or ''}/{step_id}" if step_id else None
            cores = _detect_rank_cores(environment, rank, rank_count)
            return launch._replace(rank=rank, ranks=rank_count, launch=launch_id, cores=cores)
    return launch


def _detect_rank_cores(environment: Environment, rank: int, rank_count: int) -> int | None:
    """Return the cores of one rank. Under PBS, LSF and Grid Engine, the ranks share those of the job."""
    if not _get_text(environment, "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID"):
        return _get_integer(environment, *_list_variables("rank_cores")) or 1
    job_cores = _get_integer(environment, "NSLOTS", "PBS_NP", "LSB_DJOB_NUMPROC") or _count_pbs_cores(environment)
    if not job_cores:
        return None
    share, remainder = divmod(job_cores, rank_count)
    return share + (rank < remainder)


def _count_pbs_cores(environment: Environment) -> int | None:
    """PBS lists each requested MPI process in the node file, and NCPUS is the number of cores of one."""
    process_cores = _get_integer(environment, "NCPUS")
    if not process_cores or not (node_file := environment.get("PBS_NODEFILE")):
        return process_cores
    try:
        return process_cores * len(Path(node_file).read_bytes().split())
    except OSError:
        return None


def _detect_job_id(environment: Environment) -> str | None:
    """Return the id of the enclosing batch job, in the format of its scheduler's accounting."""
    if job_id := environment.get("COREHOURS_JOB_ID"):  # set by the local scheduler
        return job_id
    array_id, index = (get_declared_value(environment, role) for role in ("array_id", "array_index"))
    if array_id and index:
        return f"{array_id}_{index}"
    if job_id := _get_text(environment, *_list_variables("job_id"), "PBS_JOBID"):
        return job_id
    if job_id := environment.get("LSB_JOBID"):
        index = environment.get("LSB_JOBINDEX", "0")
        return job_id if index == "0" else f"{job_id}[{index}]"
    if (job_id := environment.get("JOB_ID")) and (index := environment.get("SGE_TASK_ID")):
        return job_id if index == "undefined" else f"{job_id}.{index}"
    return None


def _detect_array_index(environment: Environment) -> int | None:
    if environment.get("COREHOURS_JOB_ID"):  # the variables are those of the job around the local scheduler
        return None
    index = _get_integer(environment, *_list_variables("array_index"), "PBS_ARRAY_INDEX", "PBS_ARRAYID", "SGE_TASK_ID")
    # LSF sets the index 0 outside an array.
    return index if index is not None else _get_integer(environment, "LSB_JOBINDEX") or None


def _get_text(environment: Environment, *variables: str) -> str | None:
    """Return the first non-empty value among `variables`."""
    return next(filter(None, map(environment.get, variables)), None)


def _get_integer(environment: Environment, *variables: str) -> int | None:
    text = _get_text(environment, *variables) or ""
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None
