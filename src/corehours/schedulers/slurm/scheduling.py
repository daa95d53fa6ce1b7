"""Query the settings that `simulate` models: backfilling, priority weights, and limits on running jobs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from corehours.model.scheduling import RunningLimit, Scheduling
from corehours.schedulers.slurm import client

type _Settings = dict[str, str]


class _Qos(NamedTuple):
    """The field names are those of sacctmgr."""

    name: str
    priority: str
    grptres: str
    grpjobs: str
    maxtrespu: str
    maxjobspu: str
    maxtrespa: str
    maxjobspa: str


class _Association(NamedTuple):
    """The field names are those of sacctmgr."""

    account: str
    user: str
    partition: str
    parentname: str
    share: str
    grptres: str
    grpjobs: str
    maxjobs: str


def fetch_scheduling(cluster: str | None) -> dict[str, Scheduling]:
    """Return the current settings of `cluster`, or of the local one, by its name."""
    config = client.read_config(cluster)
    lines = client.read_lines([*client.build_scontrol_command(cluster), "--oneliner", "--all", "show", "partition"])
    partitions = [dict(re.findall(r"(?<!\S)(\w+)=(\S*)", line)) for line in lines if line.startswith("PartitionName=")]
    name = config.get("ClusterName", cluster or "")
    qos_list = [_Qos(*row) for row in _list_records("qos", _Qos._fields)]
    associations = [_Association(*row) for row in _list_records("assoc", _Association._fields, f"cluster={name}")]
    scheduling = _convert_priority(config, partitions, qos_list, associations)._replace(policy="fcfs")
    if config.get("SchedulerType") == "sched/backfill":
        match = re.search(r"\bbf_max_job_test=([0-9]+)", config.get("SchedulerParameters", ""))
        # Slurm reserves for many jobs, but only within a window and a time budget. That lies between EASY and
        # conservative backfilling, and EASY is simulated much faster.
        scheduling = scheduling._replace(policy="easy", reservation_depth=int(match[1]) or None if match else None)
    if {"limits", "safe"} & set(config.get("AccountingStorageEnforce", "").split(",")):
        limits = (*_iter_qos_limits(qos_list, partitions), *_iter_association_limits(associations))
        scheduling = scheduling._replace(limits=tuple(limit for limit in limits if limit.max_cores or limit.max_jobs))
    return {name: scheduling}


def _list_records(kind: str, fields: tuple[str, ...], *conditions: str) -> list[list[str]]:
    return client.read_rows(["sacctmgr", "-nP", "show", kind, *conditions, f"format={','.join(fields)}"], len(fields))


def _parse_count(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 0


def _parse_cores(tres: str) -> int | None:
    match = re.search(r"(?:^|,)cpu=([0-9.]+)([KM]?)(?:,|$)", tres)
    return round(float(match[1]) * {"": 1, "K": 2**10, "M": 2**20}[match[2]]) if match else None


def _convert_priority(
    config: _Settings, partitions: list[_Settings], qos_list: list[_Qos], associations: list[_Association]
) -> Scheduling:
    def get_weight(factor: str) -> int:
        is_multifactor = config.get("PriorityType") == "priority/multifactor"
        return _parse_count(config.get(f"PriorityWeight{factor}")) if is_multifactor else 0

    def weigh_factors(factors: dict[str, int], weight: int, flag: str) -> dict[str, float]:
        is_normalized = not {"NO_NORMAL_ALL", flag} & set(config.get("PriorityFlags", "").split(","))
        divisor = max(1, *factors.values(), 1) if is_normalized else 1
        return {name: round(weight * factor / divisor, 3) for name, factor in factors.items()}

    factors = {row["PartitionName"]: _parse_count(row.get("PriorityJobFactor")) for row in partitions}
    queue_priorities = weigh_factors(factors, get_weight("Partition"), "NO_NORMAL_PART")
    factors = {qos.name: _parse_count(qos.priority) for qos in qos_list}
    qos_priorities = weigh_factors(factors, get_weight("QOS"), "NO_NORMAL_QOS")
    # A higher tier takes precedence over all factors.
    tier_step = 1 + sum(map(get_weight, ("Age", "JobSize", "FairShare")))
    tier_step += sum(int(max(priorities.values(), default=0)) + 1 for priorities in (queue_priorities, qos_priorities))
    tiers = {row["PartitionName"]: _parse_count(row.get("PriorityTier")) for row in partitions}
    for name, tier in tiers.items():
        queue_priorities[name] += sorted(set(tiers.values())).index(tier) * tier_step
    size_sign = -1 if config.get("PriorityFavorSmall", "").lower() == "yes" else 1
    scheduling = Scheduling(
        age_weight=get_weight("Age") or None,
        max_age=client.parse_period(config.get("PriorityMaxAge", "")) if get_weight("Age") else None,
        size_weight=size_sign * get_weight("JobSize") or None,
        queue_priorities={name: value for name, value in queue_priorities.items() if value} or None,
        qos_priorities={name: value for name, value in qos_priorities.items() if value} or None,
    )
    if weight := get_weight("FairShare"):
        shares = _compute_shares(associations)
        scheduling = scheduling._replace(
            fair_share_weight=weight,
            fair_share_by="account" if len(shares) > 1 else "user",
            half_life=client.parse_period(config.get("PriorityDecayHalfLife", "")) or 0,
            shares=shares if len(set(shares.values())) > 1 else None,
        )
    return scheduling._replace(priority="multifactor" if scheduling.has_weights else "fifo")


def _list_lineages(associations: list[_Association]) -> dict[str, list[str]]:
    """Return each account followed by its ancestors, without the root."""
    parents = {row.account: row.parentname for row in associations if not row.user and row.parentname}
    lineages = {account: [account] for account in parents}
    for lineage in lineages.values():
        while parents[lineage[-1]] in parents and len(lineage) <= len(parents):
            lineage.append(parents[lineage[-1]])
    return lineages


def _compute_shares(associations: list[_Association]) -> dict[str, float]:
    """Return the percentage of the machine for each account with users. Siblings divide their parent's share."""
    accounts = {row.account: row for row in associations if not row.user and row.parentname}
    # `parent` instead of a number defers to the parent's share.
    raw_shares = {name: int(row.share) if row.share.isdecimal() else 1 for name, row in accounts.items()}
    sibling_totals = dict.fromkeys((row.parentname for row in accounts.values()), 0)
    for name, row in accounts.items():
        sibling_totals[row.parentname] += raw_shares[name]
    shares, accounts_with_users = {}, {row.account for row in associations if row.user}
    for account, lineage in _list_lineages(associations).items():
        if account in accounts_with_users:
            share = 100.0
            for name in lineage:
                share *= raw_shares[name] / max(sibling_totals[accounts[name].parentname], 1)
            shares[account] = float(f"{share:.4g}")
    return shares


def _iter_qos_limits(qos_list: list[_Qos], partitions: list[_Settings]) -> Iterator[RunningLimit]:
    for qos in qos_list:
        queues = tuple(row["PartitionName"] for row in partitions if row.get("QoS") == qos.name)
        scopes = {"qos": (qos.name,), "queue": queues}  # A partition's QOS limits all its jobs.
        for selectors in ({key: names} for key, names in scopes.items() if names):
            for per, tres, jobs in (
                ((), qos.grptres, qos.grpjobs),
                (("user",), qos.maxtrespu, qos.maxjobspu),
                (("account",), qos.maxtrespa, qos.maxjobspa),
            ):
                yield RunningLimit(selectors, per, _parse_cores(tres), _parse_count(jobs) or None)


def _iter_association_limits(associations: list[_Association]) -> Iterator[RunningLimit]:
    """Yield the limits of accounts, which include their descendants, and of users. sacctmgr shows inherited MaxJobs."""
    members: dict[str, list[str]] = {}
    for account, lineage in _list_lineages(associations).items():
        for ancestor in lineage:
            members.setdefault(ancestor, []).append(account)
    inherited_maxima = {row.account: _parse_count(row.maxjobs) for row in associations if not row.user}
    for row in associations:
        cores, group_jobs, user_jobs = _parse_cores(row.grptres), _parse_count(row.grpjobs), _parse_count(row.maxjobs)
        if row.user:
            names = {"user": row.user, "account": row.account, "queue": row.partition}
            max_jobs = min(filter(None, (group_jobs, user_jobs)), default=0)
            is_inherited = max_jobs in (0, inherited_maxima.get(row.account))
            selectors = {key: (name,) for key, name in names.items() if name}
            yield RunningLimit(selectors, (), cores, None if is_inherited else max_jobs)
        elif row.account in members:
            yield RunningLimit({"account": tuple(members[row.account])}, (), cores, group_jobs or None)
            yield RunningLimit({"account": (row.account,)}, ("user",), None, user_jobs or None)
