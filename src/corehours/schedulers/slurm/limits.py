"""Query the accounts' limits (GrpTRESMins), the usage that Slurm counts against them, and the QOS usage factors."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import polars as pl

from corehours.errors import SchedulerError, warn
from corehours.model.table_registry import TABLES
from corehours.model.time_axis import resolve_timezone
from corehours.schedulers.query import Query
from corehours.schedulers.slurm import client

_UNIT_BY_TRES = {"cpu": "core_hours", "gres/gpu": "gpu_hours", "node": "node_hours", "billing": "billing_hours"}
_RESET_PERIODS = {"DAILY": "day", "WEEKLY": "week", "MONTHLY": "month", "QUARTERLY": "quarter", "YEARLY": "year"}

type _Row = dict[str, Any]


class _Account(NamedTuple):
    cluster: str
    name: str
    parent: str | None
    limit_hours: dict[str, float]  # by unit
    used_hours: dict[str, float]


def fetch_settings(query: Query) -> dict[str, pl.DataFrame]:
    """Return the current rows of `accounts`, `account_limits`, `account_usage` and `usage_factors`, by table.

    A table that cannot be read is omitted, with a warning.
    """
    rows_by_table: dict[str, list[_Row]] = {}
    try:
        rows_by_table |= _fetch_account_rows(query)
    except SchedulerError as error:
        warn(f"cannot query the accounts' limits: {error}")
    try:
        clusters = {row["cluster"] for row in rows_by_table.get("accounts", [])} or {query.cluster}
        rows_by_table["usage_factors"] = list(_fetch_usage_factors(clusters))
    except SchedulerError as error:
        warn(f"cannot query the QOS usage factors: {error}")
    return {table: pl.DataFrame(rows, TABLES[table].recorded_schema) for table, rows in rows_by_table.items()}


def _fetch_account_rows(query: Query) -> dict[str, list[_Row]]:
    accounts = list(_fetch_accounts(query))
    timestamp = datetime.now(UTC).replace(microsecond=0)
    # Slurm does not enforce a limit of the root association.
    limited_accounts = [account for account in accounts if account.limit_hours and account.name != "root"]
    policies = {
        cluster: _fetch_usage_policy(cluster if query.cluster else None)
        for cluster in {account.cluster for account in limited_accounts}
    }
    limits, counters = [], []
    for account in limited_accounts:
        if (policy := policies[account.cluster]) is None:
            continue
        for unit, amount in account.limit_hours.items():
            key = {"cluster": account.cluster, "account": account.name, "unit": unit}
            limits.append(key | {"amount": amount} | policy)
            day = timestamp.replace(hour=0, minute=0, second=0)
            counters.append(key | {"period": day, "timestamp": timestamp, "used": account.used_hours.get(unit)})
    hierarchy = [
        {"cluster": account.cluster, "account": account.name, "parent_account": account.parent} for account in accounts
    ]
    return {"accounts": hierarchy, "account_limits": limits, "account_usage": counters}


def _fetch_accounts(query: Query) -> Iterator[_Account]:
    """Yield the accounts that sshare shows. It lists the tree in preorder, and indents each level by one space."""
    command = ["sshare", "--noheader", "--parsable2", "--format=Cluster,Account,User,GrpTRESMins,GrpTRESRaw"]
    cluster_options = [f"--clusters={query.cluster}"] if query.cluster else []
    ancestors: list[str] = []
    for cluster, indented_name, user, limits, usage in client.read_rows([*command, *cluster_options], 5):
        if user:
            continue
        name = indented_name.lstrip(" ")
        del ancestors[len(indented_name) - len(name) :]
        parent = ancestors[-1] if ancestors else None
        yield _Account(cluster, name, parent, _parse_tres_minutes(limits), _parse_tres_minutes(usage))
        ancestors.append(name)


def _parse_tres_minutes(text: str) -> dict[str, float]:
    """Convert `cpu=600,gres/gpu=60` to hours by unit. A TRES that `usage` does not sum gets the unit `TRES_hours`."""
    pairs = re.findall(r"([^,=]+)=([0-9]+)(?=,|$)", text)
    return {_UNIT_BY_TRES.get(tres, f"{tres}_hours"): int(minutes) / 60 for tres, minutes in pairs}


def _fetch_usage_policy(cluster: str | None) -> _Row | None:
    """Return the reset period and the half-life of usage, or None if Slurm neither counts usage nor enforces limits."""
    settings = client.read_config(cluster)
    if settings.get("PriorityType") == "priority/basic":
        return None
    reset_period = _RESET_PERIODS.get(settings.get("PriorityUsageResetPeriod", "").upper())
    half_life = client.parse_period(settings.get("PriorityDecayHalfLife", ""))
    # The controller resets usage at its local midnight, whatever time zone the results are shown in.
    timezone = resolve_timezone(None) if reset_period else None
    return {"reset_period": reset_period, "reset_timezone": timezone, "decay_half_life": half_life}


def _fetch_usage_factors(clusters: set[str | None]) -> Iterator[_Row]:
    """Yield each QOS once for each of `clusters`, because a store may hold clusters with separate databases."""
    for qos, factor in client.read_rows(["sacctmgr", "-nP", "show", "qos", "format=name,usagefactor"], 2):
        usage_factor = float(factor) if re.fullmatch(r"[0-9]+(?:\.[0-9]*)?", factor) else 1.0
        yield from ({"cluster": cluster, "qos": qos, "usage_factor": usage_factor} for cluster in clusters)
