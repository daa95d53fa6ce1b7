"""Which jobs count as measured, and the estimate for the others. Expected values are computed by hand."""

import json
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

from corehours import CorehoursWarning
from corehours.model.table_registry import conform_to_table
from support.samples import ORIGIN

HEADER = "JobID|User|Partition|State|Start|End|TotalCPU|NCPUS|NodeList|AllocTRES|ConsumedEnergyRaw"
SMALL = {"nodes": "cn[1-4]", "queues": ["cpu"], "cores": 10, "idle_watts": 100, "peak_watts": 300}
LARGE = {"nodes": "cn5", "queues": ["large"], "cores": 30, "idle_watts": 200, "peak_watts": 1000}
GPU = SMALL | {"nodes": "gpu1", "queues": ["gpu"], "gpus": 4, "gpu_idle_watts": 50, "gpu_peak_watts": 400}


def format_job(
    nodes, cores, start=0, end=1, *, cpu_hours=0, kwh=0, user="ada", queue="cpu", tres="", state="COMPLETED"
):
    """Return a record without its id. `start` and `end` are hours."""
    times = ["" if hour is None else f"2024-01-01T{hour:02}:00:00" for hour in (start, end)]
    return "|".join(map(str, [user, queue, state, *times, f"{cpu_hours}:00:00", cores, nodes, tres, int(kwh * 3.6e6)]))


@pytest.fixture
def load_jobs(load_lines, write_file):
    def load_jobs(*records, groups=()):
        site = {"clusters": {"orion": {"node_groups": list(groups)}}}
        site_path = write_file(json.dumps(site), name="site.yaml") if groups else None
        return load_lines(HEADER, *(f"{number}|{record}" for number, record in enumerate(records, 1)), site=site_path)

    return load_jobs


def list_energy(jobs):
    return jobs.select(pl.col("energy_kwh").round(9), "energy_basis").rows()


def test_measurement_counts_only_on_unshared_nodes_even_without_a_site_file(load_jobs):
    trace = load_jobs(
        format_job("cn[1-2]", 20, 0, 2, kwh=1),
        format_job("cn[1-3]", 6, 2, 5, kwh=2),  # starts when the first ends
        format_job("cn3", 2, 4, 6, user="bob"),
        format_job("cn4", 2, 0, 6, kwh=3),
    )
    assert list_energy(trace.filter(job="2").jobs()) == [(None, None)]
    assert list_energy(trace.jobs()) == [(1, "measured"), (None, None), (None, None), (3, "measured")]
    assert list_energy(trace.filter(user="ada", until="2024-01-01T03:00").jobs())[1] == (None, None)


def test_note_points_out_an_export_of_one_user(load_jobs, caplog):
    caplog.set_level("INFO", "corehours")
    load_jobs(format_job("cn1", 2, kwh=1), format_job("cn2", 2, kwh=1, user="bob")).usage()
    assert "only one user's jobs" not in caplog.text
    load_jobs(format_job("cn1", 2, kwh=1)).usage()
    assert "only one user's jobs" in caplog.text


def test_nodes_are_shared_only_within_a_cluster(load_lines):
    def list_bases(*clusters):
        records = (f"{number}|{format_job('cn1', 2, kwh=1)}|{name}" for number, name in enumerate(clusters, 1))
        return load_lines(f"{HEADER}|Cluster", *records).jobs()["energy_basis"].to_list()

    assert list_bases("east", "west") == ["measured", "measured"]
    assert list_bases("east", "") == [None, None]


def test_job_without_nodes_or_times_may_have_shared_any_node_that_is_not_whole(load_jobs):
    trace = load_jobs(
        format_job("cn1", 5, 0, 1, kwh=7),
        format_job("cn2", 10, 0, 1, kwh=7),
        format_job("", 1, 0, 1, queue="large"),
        format_job("cn3", 5, 1, 2, kwh=7),
        format_job("cn4", 5, 1, 2, kwh=7),
        format_job("cn4", 5, None, None),
        groups=[SMALL, LARGE],
    )
    expected = ["estimated", "measured", "estimated", "measured", "estimated", None]
    assert trace.jobs()["energy_basis"].to_list() == expected


@pytest.mark.parametrize("cause", ["hidden jobs", "query window"])
def test_only_whole_nodes_prove_a_measurement_where_other_jobs_are_not_visible(load_jobs, cause):
    trace = load_jobs(format_job("cn1", 5, 0, 2, kwh=7), format_job("cn[2-3]", 20, 0, 2, kwh=7), groups=[SMALL])
    tables = trace._selection.tables
    if cause == "hidden jobs":
        marker = conform_to_table(pl.LazyFrame({"resource": ["cpu"], "role": "provided"}), "capacity")
        tables = replace(tables, recorded={**tables.recorded, "capacity": marker})
    else:
        tables = replace(tables, window=(ORIGIN + timedelta(hours=1), ORIGIN + timedelta(hours=9)))
    assert list_energy(tables.jobs.collect()) == [(0.3, "estimated"), (7, "measured")]


def test_estimate_follows_the_formula(load_jobs):
    trace = load_jobs(
        format_job("cn1", 5, 0, 2, cpu_hours=4),  # 100 W x 0.5 x 2 h + 200 W x 4 h / 10
        format_job("cn2", 5, 0, 2),  # full load
        format_job("cn[4-5]", 40, cpu_hours=20),  # half the load on both nodes: 200 W + 600 W
        format_job("gpu1", 5, cpu_hours=5, tres="gres/gpu=2"),  # 150 W + 2 x 400 W
        format_job("gpu1", 5, cpu_hours=5),
        format_job("cn3", 10, cpu_hours=99),  # no more than the peak
        groups=[SMALL, LARGE, GPU],
    )
    assert list_energy(trace.jobs()) == [(kwh, "estimated") for kwh in (0.18, 0.3, 0.8, 0.95, 0.15, 0.3)]


def test_gpu_peak_is_no_mean_load_unless_it_is_zero(load_lines, write_file):
    lines = ["JobID|State|Start|Elapsed|NCPUS|NodeList|AllocTRES|TRESUsageInTot"]
    for job_id, peak in [(1, 20), (2, 0)]:
        times = f"COMPLETED|2024-01-0{job_id}T00:00:00|01:00:00|10|gpu1"
        lines += [f"{job_id}|{times}|gres/gpu=1|", f"{job_id}.batch|{times}||gres/gpuutil={peak}"]
    site = write_file(json.dumps({"clusters": {"orion": {"node_groups": [GPU]}}}), name="site.yaml")
    assert list_energy(load_lines(*lines, site=site).jobs()) == [(0.7, "estimated"), (0.35, "estimated")]


def test_running_job_is_estimated_at_full_load_and_pending_job_has_no_figure(load_lines, write_file):
    trace = load_lines(
        "JobID|State|Start|Elapsed|TotalCPU|NCPUS|NodeList|ConsumedEnergyRaw",
        "1|RUNNING|2024-01-01T00:00:00|01:00:00|00:01|10|cn1|500",
        "2|PENDING|Unknown|00:00:00|00:00|10|None assigned|0",
        site=write_file(json.dumps({"clusters": {"orion": {"node_groups": [SMALL]}}}), name="site.yaml"),
    )
    assert list_energy(trace.jobs()) == [(0.3, "estimated"), (None, None)]


def test_dated_groups_apply_to_their_part_of_a_job(load_jobs):
    change = "2024-01-01T01:00:00Z"
    groups = [SMALL | {"until": change}, SMALL | {"since": change, "peak_watts": 500}, LARGE | {"since": change}]
    trace = load_jobs(
        format_job("cn1", 10, 0, 3), format_job("cn5", 30, 0, 2), format_job("cn5", 30, 2, 3), groups=groups
    )
    assert list_energy(trace.jobs()) == [(1.3, "estimated"), (None, None), (1, "estimated")]


def test_job_without_a_node_list_is_estimated_only_if_its_queue_has_one_kind_of_node(load_jobs):
    records = [format_job("", 5, queue=queue) for queue in ("cpu", "large", "unlisted")]
    assert load_jobs(*records, groups=[SMALL, LARGE]).jobs()["energy_kwh"].to_list() == pytest.approx(
        [0.15, 1 / 6, None]
    )
    assert load_jobs(*records, groups=[SMALL]).jobs()["energy_kwh"].to_list() == pytest.approx([0.15] * 3)


@pytest.mark.parametrize(
    ("record", "hint"),
    [
        (format_job("cn9", 4), r"set `idle_watts` and `peak_watts` .* \(the largest ran on cn9\)"),
        (format_job("cn[4-5]", 4), "set `idle_watts` and `peak_watts`"),
        (format_job("cn[4,9]", 4), "must give the `cores` of all their nodes"),
        (format_job("cn2", 4, tres="gres/gpu=1"), "set `gpus`, `gpu_idle_watts` and `gpu_peak_watts`"),
        (format_job("gpu1", 4), "does not record how many GPUs"),
        (format_job("", 4, queue="large"), "set `idle_watts`|does not record their nodes"),
    ],
)
def test_total_states_the_hours_without_a_figure_and_the_missing_fact(load_jobs, record, hint):
    trace = load_jobs(format_job("cn1", 10), record, groups=[SMALL, {"nodes": "cn5", "cores": 30}, GPU])
    with pytest.warns(CorehoursWarning, match=f"no energy figure for 1 job with 4 core hours; .*(?:{hint})"):
        assert trace.usage(total=True)["energy_kwh"].item() == pytest.approx(0.3)
    assert trace.filter(job="1").usage(total=True)["energy_kwh"].item() == pytest.approx(0.3)


def test_query_that_does_not_name_energy_does_not_compute_it(load_jobs):
    trace = load_jobs(format_job("cn1", 10, kwh=1), groups=[SMALL])
    trace.sql("select user, cores from jobs")
    assert trace._selection.tables.energy._clusters is None
