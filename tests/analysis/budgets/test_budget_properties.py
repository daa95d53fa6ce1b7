"""A budget equals a computation hour by hour, for random jobs and allocations."""

import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

import corehours

pytestmark = pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")

FIRST_HOUR = datetime(2026, 2, 20, tzinfo=UTC)  # The clocks change on March 29.
HOUR_COUNT = 1500
PRICE_CHANGE_HOUR = 700
DEPARTMENT_CHANGE_HOUR = 450
HEADER = "JobID|User|Account|State|Submit|Start|End|ElapsedRaw|TimelimitRaw|NodeList|AllocTRES"


def format_hour(hour):
    return "" if hour is None else f"{FIRST_HOUR + timedelta(hours=hour):%FT%T+00:00}"


def generate_job(rng):
    start, length = rng.randrange(HOUR_COUNT - 300), rng.randint(1, 300)
    return SimpleNamespace(
        user=rng.choice("uv"),
        account=rng.choice("abc"),
        start=start,
        end=start + length,
        deadline=start + length + rng.choice([0, 7, 400]),
        cores=rng.choice([1, 4, 8]),
        gpus=rng.choice([0, 0, 2]),
    )


def generate_allocation(rng, index):
    attribute = rng.choice(["account", "account", "user", "department"])
    since = rng.randrange(HOUR_COUNT)
    return SimpleNamespace(
        attribute=attribute,
        owner=rng.choice({"account": "abcd", "user": "uv", "department": "XY"}[attribute]),
        since=rng.choice([since, since // 4, None]),
        until=since + rng.randrange(1, HOUR_COUNT) * 20 + index if index % 2 else since + 100 + index,
        amount=rng.choice([50, 700, 4000, 20_000]) + index + 0.37,
        unit=rng.choice(["core_hours", "gpu_hours", "cost", "energy_kwh"]),
    )


def compute_hourly_charge(job, allocation, hour, attribute_hour):
    department = "X" if job.account == "a" or (job.account == "b" and attribute_hour < DEPARTMENT_CHANGE_HOUR) else "Y"
    if {"account": job.account, "user": job.user, "department": department}[allocation.attribute] != allocation.owner:
        return 0
    if not (allocation.since or 0) <= hour < allocation.until:
        return 0
    return {
        "core_hours": job.cores,
        "gpu_hours": job.gpus,
        "cost": job.cores * (0.5 if hour < PRICE_CHANGE_HOUR else 2) + job.gpus * 3,
        "energy_kwh": job.cores / 1000 * 0.8 + job.gpus * 0.3,  # at full load
    }[allocation.unit]


def compute_expected(jobs, allocation, at):
    hourly = [0] * at
    committed = 0
    for job in jobs:
        for hour in range(job.start, min(job.end, at)):
            hourly[hour] += compute_hourly_charge(job, allocation, hour, hour)
        if job.start <= at < job.end:
            committed += sum(compute_hourly_charge(job, allocation, hour, at) for hour in range(at, job.deadline))
    used, now = sum(hourly), min(at, allocation.until)
    burn_start = now - 720 if allocation.since is None else max(now - 720, allocation.since)
    burn_rate = sum(hourly[max(burn_start, 0) : now]) / (now - burn_start) * 24 if burn_start < now else None
    exhaustion_hour, status = None, "ok"
    if used >= allocation.amount:
        hour = next(hour for hour in range(at) if sum(hourly[: hour + 1]) >= allocation.amount)
        exhaustion_hour, status = hour + (allocation.amount - sum(hourly[:hour])) / hourly[hour], "exhausted"
    elif burn_rate and at < allocation.until and (hours_left := (allocation.amount - used) / burn_rate * 24) < 876_000:
        exhaustion_hour = at + hours_left
        status = "at_risk" if exhaustion_hour < allocation.until else "ok"
    return {"used": used, "committed": committed, "burn_rate": burn_rate, "status": status}, exhaustion_hour


def load_trace(write_file, jobs, allocations):
    records = (
        f"{number}|{job.user}|{job.account}|COMPLETED|{format_hour(job.start)}|{format_hour(job.start)}|"
        f"{format_hour(job.end)}|{(job.end - job.start) * 3600}|{(job.deadline - job.start) * 60}|n1|"
        f"billing=1,cpu={job.cores},node=1{f',gres/gpu={job.gpus}' if job.gpus else ''}"
        for number, job in enumerate(jobs, 1)
    )
    change = format_hour(DEPARTMENT_CHANGE_HOUR)
    departments = ["a,X,,", f"b,X,,{change}", f"b,Y,{change},", "c,Y,,"]
    write_file("account,department,since,until", *departments, name="departments.csv")
    rows = (
        ",".join(row.owner if row.attribute == name else "" for name in ("account", "user", "department"))
        + f",{format_hour(row.since)},{format_hour(row.until)},{row.amount},{row.unit}"
        for row in allocations
    )
    write_file("account,user,department,since,until,amount,unit", *rows, name="allocations.csv")
    site = write_file(
        "timezone: Europe/Berlin",
        "attributes: [departments.csv]",
        "allocations: allocations.csv",
        "clusters:",
        "  orion:",
        "    node_groups:",
        "      - {nodes: n1, cores: 1000, gpus: 99, idle_watts: 200, peak_watts: 800, gpu_idle_watts: 50,",
        "         gpu_peak_watts: 300}",
        "    prices:",
        f"      - {{core_hour: 0.5, gpu_hour: 3, until: '{format_hour(PRICE_CHANGE_HOUR)}'}}",
        f"      - {{core_hour: 2, gpu_hour: 3, since: '{format_hour(PRICE_CHANGE_HOUR)}'}}",
        name="site.yaml",
    )
    return corehours.load(write_file(HEADER, *records), site=site)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_budget_equals_hourly_computation(seed, write_file):
    rng = random.Random(seed)
    jobs = [generate_job(rng) for _ in range(40)]
    allocations = {row.amount: row for row in (generate_allocation(rng, index) for index in range(24))}
    at = rng.choice([rng.randrange(300, HOUR_COUNT), rng.choice(jobs).start + 1, rng.choice(jobs).end])
    budget = load_trace(write_file, jobs, allocations.values()).budget(at=format_hour(at))
    assert sorted(budget["amount"]) == sorted(allocations)
    for row in budget.iter_rows(named=True):
        expected, expected_hour = compute_expected(jobs, allocations[row["amount"]], at)
        assert {name: row[name] for name in expected} == pytest.approx(expected), row
        assert row["remaining"] == pytest.approx(row["amount"] - expected["used"])
        exhaustion_hour = row["exhaustion_time"] and (row["exhaustion_time"] - FIRST_HOUR) / timedelta(hours=1)
        assert exhaustion_hour == pytest.approx(expected_hour, abs=1 / 3600), row
