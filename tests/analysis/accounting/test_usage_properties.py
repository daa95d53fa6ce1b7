"""Hours, cost, energy and emissions equal a computation hour by hour, so they add up over any partition."""

import random
import statistics
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

import corehours

pytestmark = pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")

TIMEZONE = ZoneInfo("Europe/Berlin")
FIRST_HOUR = datetime(2026, 3, 27, tzinfo=UTC)  # The clocks change on March 29, and the quarter ends on March 31.
HOUR_COUNT = 160
NODE_COUNT = 12
AMOUNTS = ("core_hours", "gpu_hours", "node_hours", "cost", "unpriced_core_hours", "energy_kwh", "emissions_kg")
HEADER = "JobID|Account|Partition|QOS|State|Submit|Eligible|Start|End|ElapsedRaw|TotalCPU|NodeList|AllocTRES"
PERIOD_FORMATS = {"day": "%F", "week": "%G-W%V", "month": "%Y-%m"}


def to_timestamp(hour):
    return FIRST_HOUR + timedelta(hours=hour)


def format_hour(hour):
    return f"{to_timestamp(hour):%FT%T+00:00}"


def generate_job(rng, number):
    start = rng.randrange(HOUR_COUNT - 40)
    length = rng.randint(1, 40)
    nodes = sorted(rng.sample(range(1, NODE_COUNT + 1), rng.choice([1, 1, 2, 5, 11])))
    return SimpleNamespace(
        number=number,
        account=rng.choice("abc"),
        queue=rng.choice(["cpu", "gpu", "new"]),
        qos=rng.choice(["normal", "high"]),
        state=rng.choice(["COMPLETED", "FAILED", "CANCELLED"]),
        queue_wait=rng.randrange(5),
        start=start,
        end=start + length,
        duration=rng.choice([length, rng.randint(1, length)]),  # A suspended job ran for less than its interval.
        load=rng.choice([0.5, 1]),
        nodes=nodes,
        cores=len(nodes) * rng.choice([1, 3, 8]),
        gpus=rng.choice([0, len(nodes)]),
    )


def format_job(job):
    times = map(format_hour, (job.start - 9, job.start - job.queue_wait, job.start, job.end))
    cpu_hours, cpu_minutes = divmod(round(job.cores * job.duration * job.load * 60), 60)
    return (
        f"{job.number}|{job.account}|{job.queue}|{job.qos}|{job.state}|{'|'.join(times)}|{job.duration * 3600}|"
        f"{cpu_hours // 24}-{cpu_hours % 24:02d}:{cpu_minutes:02d}:00|{','.join(f'n{node}' for node in job.nodes)}|"
        f"cpu={job.cores},gres/gpu={job.gpus},node={len(job.nodes)}"
    )


def write_scenario(directory, seed):
    rng = random.Random(seed)
    jobs = [generate_job(rng, number) for number in range(1, 31)]
    price_hour, move_hour, return_hour = sorted(rng.sample(range(20, 120), 3))
    intensities = [rng.randrange(50, 500) for _ in range(HOUR_COUNT)]
    files = {
        "sacct.txt": [HEADER, *map(format_job, jobs)],
        "carbon.csv": ["time,carbon_intensity", *(f"{format_hour(i)},{value}" for i, value in enumerate(intensities))],
        "projects.csv": [
            "account,department,since,until",
            f"a,x,,{format_hour(move_hour)}",
            f"a,y,{format_hour(move_hour)},{format_hour(return_hour)}",
            f"a,x,{format_hour(return_hour)},",
            "b,y,,",
        ],
        "site.yaml": [
            f"timezone: {TIMEZONE.key}",
            "attributes: [projects.csv]",
            "clusters:",
            "  orion:",
            "    pue: 1.5",
            "    carbon_intensity: carbon.csv",
            "    node_groups:",
            f"      - {{nodes: 'n[1-{NODE_COUNT}]', cores: 100, idle_watts: 100, peak_watts: 300, gpus: 8,",
            "         gpu_idle_watts: 10, gpu_peak_watts: 50}",
            "    prices:",
            f"      - {{queue: cpu, core_hour: 2, until: {format_hour(price_hour)}}}",
            f"      - {{queue: cpu, core_hour: 3, since: {format_hour(price_hour)}}}",
            f"      - {{queue: cpu, qos: high, node_hour: 70, since: {format_hour(move_hour)}}}",
            "      - {queue: gpu, core_hour: 1, gpu_hour: 11}",
            f"      - {{queue: new, core_hour: 5, since: {format_hour(return_hour)}}}",
        ],
    }
    for name, lines in files.items():
        (directory / name).write_text("\n".join(lines) + "\n")
    trace = corehours.load(directory / "sacct.txt", site=directory / "site.yaml")
    return SimpleNamespace(
        trace=trace,
        jobs=jobs,
        price_hour=price_hour,
        move_hour=move_hour,
        return_hour=return_hour,
        intensities=intensities,
    )


def compute_hourly_cost(scenario, job, hour):
    if job.queue == "gpu":
        return job.cores + 11 * job.gpus
    if job.queue == "new":
        return 5 * job.cores if hour >= scenario.return_hour else None
    if job.qos == "high" and hour >= scenario.move_hour:
        return 70 * len(job.nodes)
    return job.cores * (2 if hour < scenario.price_hour else 3)


def list_node_hours(scenario):
    """Yield the groups and the amounts of each job on each of its nodes in each hour."""
    for job in scenario.jobs:
        share = job.duration / (job.end - job.start) / len(job.nodes)
        kilowatts = (job.cores * (100 + 200 * job.load) / 100 + 50 * job.gpus) / 1000
        for hour in range(job.start, job.end):
            cost = compute_hourly_cost(scenario, job, hour)
            amounts = (job.cores, job.gpus, len(job.nodes), cost, job.cores if cost is None else 0, kilowatts)
            amounts += (kilowatts * 1.5 * scenario.intensities[hour] / 1000,)
            department = {"a": "y" if scenario.move_hour <= hour < scenario.return_hour else "x", "b": "y"}
            for node in job.nodes:
                yield SimpleNamespace(
                    job=job,
                    hour=hour,
                    groups=vars(job) | {"node": f"n{node}", "department": department.get(job.account)},
                    amounts=[None if amount is None else amount * share for amount in amounts],
                )


def summarize_group(parts, by):
    jobs = list({part.job.number: part.job for part in parts}.values())
    expected = {"jobs": len(jobs), "failure_rate": sum(job.state == "FAILED" for job in jobs) / len(jobs)}
    for name, values in zip(AMOUNTS, zip(*(part.amounts for part in parts), strict=True), strict=True):
        known_values = [value for value in values if value is not None]
        expected[name] = sum(known_values) if known_values else None
    waits = [job.queue_wait * 3600 for job in jobs]
    if "node" not in by and len(waits) > 1:
        expected["median_queue_wait"] = statistics.median(waits)
        expected["p90_wait"] = statistics.quantiles(waits, n=10, method="inclusive")[-1]
        expected["median_wait"] = 9 * 3600
    return expected


def choose_grouping(rng):
    return rng.sample(["department", "node", "qos", "queue"], rng.randint(0, 3)), rng.choice([None, *PERIOD_FORMATS])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_usage_equals_the_sum_over_each_hour_and_node(tmp_path, seed):
    scenario = write_scenario(tmp_path, seed)
    node_hours = list(list_node_hours(scenario))
    rng = random.Random(seed)
    for by, every in [(["node"], None), (["department"], None), *(choose_grouping(rng) for _ in range(8))]:
        trace, parts = scenario.trace, node_hours
        if rng.random() < 0.5:
            since, until = rng.randrange(60), rng.randrange(61, HOUR_COUNT)
            trace = trace.filter(since=to_timestamp(since), until=to_timestamp(until))
            parts = [part for part in parts if since <= part.hour < until]
        if rng.random() < 0.3:
            trace = trace.filter(node="n[3-7]")
            parts = [part for part in parts if part.groups["node"] in ("n3", "n4", "n5", "n6", "n7")]
        if rng.random() < 0.3:
            trace = trace.filter(where="department = 'y'")
            parts = [part for part in parts if part.groups["department"] == "y"]
        parts_by_group = defaultdict(list)
        for part in parts:
            period_name = every and to_timestamp(part.hour).astimezone(TIMEZONE).strftime(PERIOD_FORMATS[every])
            parts_by_group[period_name, *(part.groups[name] for name in by)].append(part)

        rows = trace.usage(by or None, total=not by, every=every).to_dicts()
        rows_by_group = {(row.get("period_name"), *(row[name] for name in by)): row for row in rows}
        assert len(rows) == len(parts_by_group)
        for group, group_parts in parts_by_group.items():
            expected = summarize_group(group_parts, by)
            assert {name: rows_by_group[group][name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_sums_of_jobs_in_sql_and_of_any_bins_equal_the_total(tmp_path):
    trace = write_scenario(tmp_path, 0).trace.filter(since=12_345, until=333_333.5, node="n[2-9]")
    names = ["core_hours", "cost", "unpriced_core_hours", "energy_kwh"]
    total = trace.usage(total=True).select(*names, "emissions_kg").row(0)
    assert trace.sql(f"SELECT {', '.join(names)} FROM jobs").sum().row(0) == pytest.approx(total[:-1])
    bins = trace.usage("department,size_class,node", every=7777)
    assert bins.select(*names, "emissions_kg").sum().row(0) == pytest.approx(total)
