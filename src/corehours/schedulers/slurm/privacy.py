"""Find out whether `PrivateData=jobs` hides other users' jobs. sacct omits them without any message."""

import os
import pwd
from contextlib import suppress
from datetime import timedelta

from corehours.errors import SchedulerError
from corehours.schedulers.query import Query
from corehours.schedulers.slurm import client

_SAMPLE_DURATION = timedelta(days=1)


def can_see_all_jobs(query: Query) -> bool:
    """Return whether sacct shows this user the jobs of all users. Without evidence for that, return False."""
    if os.geteuid() == 0:
        return True
    user = pwd.getpwuid(os.geteuid()).pw_name
    # slurmdbd's setting is the one that applies to sacct, and only sacctmgr shows it.
    if setting := _read_private_data("sacctmgr"):
        return "jobs" not in setting or _is_operator(user)
    # An account's coordinator sees some other users even under PrivateData, so the controller's setting counts too.
    return "jobs" not in _read_private_data("scontrol") and _lists_other_users(query, user)


def _read_private_data(program: str) -> str:
    with suppress(SchedulerError):
        return client.read_setting(program, "PrivateData")
    return ""


def _is_operator(user: str) -> bool:
    with suppress(SchedulerError):
        levels = client.read_lines(["sacctmgr", "-nP", "show", "user", f"name={user}", "format=adminlevel"])
        return not {"Administrator", "Operator"}.isdisjoint(levels)
    return False


def _lists_other_users(query: Query, user: str) -> bool:
    """Return whether sacct lists a job of anyone but `user` near the end of `query`."""
    command = [
        "sacct",
        "--allusers",
        *client.build_cluster_options(query.cluster),
        "--allocations",
        "--noheader",
        "--parsable2",
        "--format=User",
        f"--starttime={client.format_timestamp(query.until - _SAMPLE_DURATION)}",
        f"--endtime={client.format_timestamp(query.until)}",
    ]
    with suppress(SchedulerError):
        return any(name != user for name in client.read_lines(command))
    return False
