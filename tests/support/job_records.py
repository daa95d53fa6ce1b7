"""Lines of sacct output for the tests of the analyses. Times are seconds after `samples.ORIGIN`."""

from support.samples import format_timestamp

JOB_HEADER = "JobID|User|Partition|State|Submit|Start|End|ElapsedRaw|NCPUS|NodeList"


def format_job(job_id, start, end, *, cores=1, elapsed=None, user="ada", queue="cpu", nodes="n1", state="COMPLETED"):
    """Return a line for JOB_HEADER, of a job that did not wait. A running job has an `elapsed` but no `end`."""
    start_time = format_timestamp(start)
    end_time = "Unknown" if end is None else format_timestamp(end)
    if elapsed is None:
        elapsed = end - start
    return f"{job_id}|{user}|{queue}|{state}|{start_time}|{start_time}|{end_time}|{elapsed}|{cores}|{nodes}"
