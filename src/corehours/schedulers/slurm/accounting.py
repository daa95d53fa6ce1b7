"""Query sacct for every job attempt in an interval, one bounded window at a time."""

import re
import secrets
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import batched

from corehours.errors import SchedulerError, UsageError, format_unknown_name, warn
from corehours.schedulers import commands
from corehours.schedulers.query import Query, is_present
from corehours.schedulers.slurm import client
lazy from corehours.readers.io.files import File

_MAX_WINDOW = timedelta(days=7)
_MIN_WINDOW = timedelta(minutes=10)
_MAX_IDS_PER_COMMAND = 1000
_SIZE_LIMIT_ERROR = re.compile("(?i)too (?:wide|large)|exceeds size limit")
_DEFAULT_FORMAT = (
    "JobID,Cluster,JobName,User,Group,Account,Partition,State,ExitCode,Submit,Start,End,ElapsedRaw,TimelimitRaw,"
    "TotalCPU,NCPUS,NNodes,ReqCPUS,ReqMem,NTasks,MaxRSS,AveRSS,MaxVMSize,NodeList,ReqTRES,AllocTRES,TRESUsageInTot,"
    "AdminComment,Comment,Reason,QOS,Eligible,ConsumedEnergyRaw"
)


def fetch_accounting(query: Query) -> Iterator[File]:
    if query.cluster:
        _require_known_cluster(query.cluster)
    if query.jobs:
        yield from fetch_requested_jobs(query)
        return
    # A query by time omits the jobs that were never eligible to run: held jobs and the pending tasks of an array.
    # It also omits the steps outside the interval, with their CPU time and memory. A query by id has both.
    job_ids = {
        *_list_pending_jobs(query),
        *_list_running_jobs(query, query.since),
        *_list_running_jobs(query, query.until),
    }
    yield from _fetch_jobs(query, job_ids)
    start = query.since
    while start < query.until:
        end = min(start + _MAX_WINDOW, query.until)
        yield from _fetch_window(query, start, end)
        start = end


def fetch_requested_jobs(query: Query) -> Iterator[File]:
    """Yield the records of `query.jobs`. An id that sacct does not know is no error."""
    for job_id in query.jobs:
        if not re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", job_id):
            raise UsageError(f"{job_id!r} is not a Slurm job id, such as 123, 123_4 or 123+1")
    # Query the entire array, because sacct does not find a pending array task by its index.
    return _fetch_jobs(query, {job_id.partition("_")[0] for job_id in query.jobs})


def fetch_version() -> str | None:
    """Return the output of `sacct --version`, or None if a site's wrapper rejects that option."""
    try:
        return " ".join(client.read_lines(["sacct", "--version"]))
    except SchedulerError:
        return None


def _require_known_cluster(cluster: str) -> None:
    """Raise SchedulerError if the database does not have `cluster`, for which sacct would just print no jobs."""
    try:
        names = client.read_lines(["sacctmgr", "-nP", "show", "cluster", "withdeleted", "format=cluster"])
    except SchedulerError:
        names = []
    if names:
        if not {*cluster.lower().split(",")} <= {"all", *names}:
            raise SchedulerError(format_unknown_name("cluster", cluster, names))
        return
    # sinfo looks the name up in the database too. Its other errors do not show that the name is wrong.
    try:
        client.read_lines(["sinfo", *client.build_cluster_options(cluster), "--noheader", "--format=%R"])
    except SchedulerError as error:
        if re.search("No cluster .* known by database", str(error)):
            raise


def _fetch_window(query: Query, start: datetime, end: datetime) -> Iterator[File]:
    """Yield the jobs between `start` and `end`, halving the window if the site limits its length or response size."""
    window_options = _build_window_options(start, end)
    try:
        yield from _run_sacct(query, *window_options, "--state=CANCELLED")
        yield from _run_sacct(query, *window_options)
    except SchedulerError as error:
        if end - start <= _MIN_WINDOW or not _SIZE_LIMIT_ERROR.search(str(error)):
            raise
        middle = start + timedelta(seconds=(end - start).total_seconds() // 2)
        yield from _fetch_window(query, start, middle)
        yield from _fetch_window(query, middle, end)


def _fetch_jobs(query: Query, job_ids: set[str]) -> Iterator[File]:
    for batch in batched(sorted(job_ids), _MAX_IDS_PER_COMMAND, strict=False):
        yield from _fetch_job_batch(query, batch)


def _fetch_job_batch(query: Query, job_ids: tuple[str, ...]) -> Iterator[File]:
    """Yield the records of `job_ids`, halving the list if the site limits the response size."""
    try:
        yield from _run_sacct(query, f"--jobs={','.join(job_ids)}")
    except SchedulerError as error:
        if len(job_ids) == 1 or not _SIZE_LIMIT_ERROR.search(str(error)):
            raise
        middle = len(job_ids) // 2
        yield from _fetch_job_batch(query, job_ids[:middle])
        yield from _fetch_job_batch(query, job_ids[middle:])


def _run_sacct(query: Query, *options: str) -> Iterator[File]:
    # A job name can contain any character, but not a random number that is generated only now.
    delimiter = f"\x1f{secrets.randbelow(10**6):06d}\x1f"
    fields = "ALL" if query.all_columns else _DEFAULT_FORMAT
    output_options = ["--noconvert", "--parsable2", f"--delimiter={delimiter}", f"--format={fields}"]
    return commands.answer([*_build_sacct_command(query), *output_options, *options], client.build_environment())


def _list_running_jobs(query: Query, timestamp: datetime) -> list[str]:
    """Return the ids of the jobs that ran at `timestamp`; none for the present, since no step is later than that."""
    if is_present(timestamp):
        return []
    output_options = ["--allocations", "--noheader", "--parsable2", "--format=JobIDRaw"]
    filter_options = [*_build_window_options(timestamp, timestamp), "--state=RUNNING"]
    lines = client.read_lines([*_build_sacct_command(query), *output_options, *filter_options])
    return [line for line in lines if line.isdecimal()]


def _list_pending_jobs(query: Query) -> list[str]:
    scope_options = [*_build_user_options(query), *client.build_cluster_options(query.cluster)]
    try:
        lines = client.read_lines(["squeue", *scope_options, "--all", "--noheader", "--states=PENDING", "--format=%F"])
    except SchedulerError as error:
        warn(f"held jobs may be missing: {error}")
        return []
    return [line for line in lines if line.isdecimal()]


def _build_sacct_command(query: Query) -> list[str]:
    user_options = _build_user_options(query) or ["--allusers"]
    # A job id is unique within a federation, and its job may have run on any member.
    cluster_options = [] if query.jobs and not query.cluster else client.build_cluster_options(query.cluster)
    return ["sacct", *user_options, *cluster_options, "--duplicates"]


def _build_user_options(query: Query) -> list[str]:
    return [f"--user={','.join(query.users)}"] if query.users else []


def _build_window_options(start: datetime, end: datetime) -> list[str]:
    # Add a second, so that the response includes the jobs of the second `end` itself.
    end += timedelta(seconds=1)
    return [f"--starttime={client.format_timestamp(start)}", f"--endtime={client.format_timestamp(end)}"]
