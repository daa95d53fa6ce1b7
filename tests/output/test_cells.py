"""The units, precision and choice of columns in the formats for people."""

import json
import re
from datetime import UTC, datetime

import polars as pl
import pytest

from corehours.model.schema import COLUMNS, Kind
from corehours.output.cells import build_column_formats
from corehours.output.column_units import get_series_units, get_utilization_units
from corehours.output.display import Display
from support.report_sources import THREE_JOBS

NEW_YEAR = datetime(2025, 12, 31, 23, tzinfo=UTC)  # in Berlin


def format_columns(columns, **options):
    result = pl.DataFrame(columns)
    formats = build_column_formats(result, Display("Europe/Berlin", **options))
    return {column.heading: column.format_cells(result) for column in formats}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("cost", 2554.3847, "2,554.38 EUR"),
        ("cost", 0.00421, "0.0042 EUR"),
        ("cost", -1e-9, "0.00 EUR"),
        ("consumed_energy", 121_566_864.0, "122 MJ"),
        ("consumed_energy", 999.7, "1 kJ"),
        ("core_hours", 0.000212, "0.00021"),
        ("core_hours_change", 0.123, "+12.3%"),
        ("history", [1234.5, None], "1,234, -"),
        ("start_time", datetime(1970, 1, 2, 4, tzinfo=UTC), "+1d 04h"),
    ],
)
def test_kind_sets_unit_and_precision(name, value, expected):
    assert format_columns({name: [value]}, currency="EUR") == {name: [expected]}


def test_names_contain_the_units_that_cells_omit():
    symbols = {Kind.HOURS: "hours", Kind.ENERGY: "kwh", Kind.EMISSIONS: "kg"}
    assert [name for name, column in COLUMNS.items() if symbols.get(column.kind, "") not in name] == []


@pytest.mark.parametrize(
    ("columns", "resource", "expected"),
    [
        (
            {"provided": [25_531_222_432.0], "down": [1800.0]},
            "cpu",
            {"provided": "7,092,006 core-h", "down": "0.5 core-h"},
        ),
        ({"provided": [435.0]}, "gpu", {"provided": "435 GPU-s"}),
        ({"seconds": [72_000.0]}, "gpu", {"gpu_hours": "20"}),
        ({"time": [5.0], "busy": [72_000.0]}, "cpu", {"time": "5s", "busy": "72,000 cores"}),
    ],
)
def test_utilization_has_hours_for_totals_and_cores_over_time(columns, resource, expected):
    units = get_utilization_units(pl.DataFrame(columns), resource)
    assert format_columns(columns, units=units) == {heading: [text] for heading, text in expected.items()}


def test_column_of_a_query_is_not_rescaled_because_of_its_name():
    assert format_columns({"busy": [72_000.0], "time": [90_000.0]}) == {"busy": ["72,000"], "time": ["1d 01h"]}


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("flops", ["2.5 kflop", "2.5 kflop/s"]),
        ("kb_write", ["2.4 MiB", "2.4 MiB/s"]),
        ("cpu_time", ["41m 40s", "2,500 cores"]),
        ("custom", ["2,500", "2,500/s"]),
    ],
)
def test_series_has_the_unit_of_its_metric(metric, expected):
    cells = format_columns({"value": [2500.0], "rate": [2500.0]}, units=get_series_units(metric))
    assert [*cells["value"], *cells["rate"]] == expected


def test_slow_event_rate_is_per_day_and_long_offsets_are_dates():
    columns = {"time": [0.0, 90_000.0], "rate": [0.0, 4 / 86_400]}
    assert format_columns(columns, units={"rate": "events/s"}, origin=NEW_YEAR) == {
        "time": ["2026-01-01 00:00:00", "2026-01-02 01:00:00"],
        "rate": ["0/d", "4/d"],
    }


def test_offsets_and_null_columns_are_hidden_unless_requested():
    columns = {"time": [-3382.0], "timestamp": [NEW_YEAR], "down": [None], "start": [0.0], "end": [9e6]}
    assert format_columns(columns) == {"timestamp": ["2026-01-01"]}
    assert format_columns(columns, requested_columns=["down", "time"]) == {"down": ["-"], "time": ["-56m 22s"]}


def test_narrow_terminal_keeps_cost_and_the_basis_of_energy(run_cli, write_file, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    site = write_file(
        "currency: EUR",
        "clusters: {c: {pue: 1, carbon_intensity: 1, prices: [{core_hour: 2}],",
        "  node_groups: [{nodes: n1, cores: 8, idle_watts: 1, peak_watts: 2}]}}",
        name="site.yaml",
    )
    jobs = (f"{user}|{user}|2026-01-01T00:00:00|2026-01-02T00:00:00|8|n1|01:00:00|FAILED" for user in (1, 2))
    source = write_file("JobID|User|Start|End|NCPUS|NodeList|TotalCPU|State", *jobs)
    heading = run_cli("usage", source, "--site", site, "--every=quarter").stdout.splitlines()[0].split()
    assert heading[:8] == ["period", "user", "jobs", "core_hours", "cost", "energy_kwh", "measured", "emissions_kg"]


def test_markdown_has_units_and_time_zones(run_cli, write_file):
    source = write_file("JobID|Start|End|ReqMem", "1|2026-07-01T12:00:00|2026-07-01T14:05:00|2G")
    columns = "--columns=start_time,duration,requested_memory,user"
    assert run_cli("jobs", source, "--timezone=Europe/Berlin", columns, "--output=markdown").stdout.splitlines() == [
        "| start_time | duration | requested_memory | user |",
        "| --- | ---: | ---: | --- |",
        "| 2026-07-01 12:00:00 CEST | 2h 05m | 2 GiB |  |",
    ]


def test_summary_has_the_same_results_in_each_format(run_cli, write_file, tmp_path):
    source = write_file(*THREE_JOBS)
    results = json.loads(run_cli("summary", source, "--capacity=14", "--output=json").stdout)
    assert results["usage"] == run_cli("usage", source, "--output=json").rows
    assert run_cli("summary", source, "--capacity=14", "-o", tmp_path / "summary.csv").exit_status == 0
    tables = pl.read_csv(tmp_path / "summary.csv")["table"].to_list()
    assert tables == [name for name, rows in results.items() for _ in rows]
    markdown = run_cli("summary", source, "--capacity=14", "--output=markdown").stdout
    assert re.findall("(?m)^## (.*)", markdown) == ["Jobs by state", "Usage by user", "Utilization", "Waste"]
    assert "| idle | 28 | 50.0% |" in markdown


@pytest.mark.parametrize("output_format", ["table", "markdown", "json"])
def test_source_without_dates_has_none_in_its_description(output_format, run_cli, write_file):
    source = write_file("#time,event,comp,thread,uid,state,msg", "5.0,exec_start,agent,main,task.0,,", name="a.prof")
    exit_status, stdout, _ = run_cli("info", source, "--format=radical", "--output", output_format)
    assert (exit_status, "radical" in stdout, "1970-" in stdout) == (0, True, False)


@pytest.mark.parametrize("output_format", ["table", "markdown"])
def test_query_may_give_any_name_to_any_column(output_format, run_cli, write_file):
    query = 'SELECT wait AS "^a$", 5 AS attribute, 1 AS period_name, 2.5 AS period, user AS account FROM jobs'
    exit_status, stdout, _ = run_cli("sql", query, write_file(*THREE_JOBS), "--output", output_format)
    assert (exit_status, stdout.count("2.5")) == (0, 3)
