"""Attributes as columns of jobs."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corehours
from corehours.analysis.accounting.usage_amounts import AMOUNTS
from corehours.model.anonymization import anonymize_selection
from corehours.model.schema import TIMESTAMP
from corehours.model.site import ALLOCATION_UNITS, ATTRIBUTE_SCHEMA, Attribute
from support.samples import select_rows
from support.site_files import load_site_jobs, write_site

SITE = """
    timezone: Europe/Berlin
    attributes: [projects.csv, users.csv]
    allocations: grants.csv
    clusters:
      orion:
        node_groups: [{nodes: "cn[01-02],gpu01", cores: 8}]
        prices: [{core_hour: 1}, {account: ocean, core_hour: 2}]
"""
TABLES = {
    "projects": "account,department,since,until\nclimate,Geology,,\nclimate,Geology,2026,\nocean,Geology,,2026-04\n"
    "ocean,Physics,2026-04,\nunused,Zoology,,\n",
    "users": "user,career\nada,postdoc\nada,postdoc\nbob,\n",
    "grants": "account,department,amount,unit\nocean,,100,core_hours\n,Physics,50,cost\ndormant,,1,cost\n",
}


@pytest.fixture
def trace(tmp_path):
    return load_site_jobs(write_site(tmp_path, SITE, **TABLES))


def test_job_has_the_values_at_its_start(trace):
    expected = [("1", "Geology", "postdoc"), ("2", "Geology", None), ("3", None, None)]
    assert select_rows(trace.jobs(), "job_id department career") == expected
    assert trace.sql("SELECT job_id, department, career FROM jobs").rows() == expected
    assert trace.filter(where="career = 'postdoc'").jobs()["job_id"].to_list() == ["1"]


@pytest.mark.slow
def test_totals_split_a_job_at_a_change(trace):
    expected = {"Geology": 4 * 10 + 8 * 6, "Physics": 8 * 4, None: 2}
    assert dict(select_rows(trace.usage("department"), "department core_hours")) == pytest.approx(expected)
    busy = trace.utilization(by="department").filter(pl.col("activity") != "idle")
    assert dict(busy.select("department", pl.col("seconds") / 3600).rows()) == pytest.approx(expected)
    physics = trace.filter(where="department = 'Physics' AND duration > 30000")
    assert select_rows(physics.utilization(summary=True), "busy other") == [(32 * 3600, 90 * 3600)]


@pytest.mark.slow
def test_perfetto_slices_have_attributes(trace, tmp_path):
    trace.export(tmp_path / "trace.json", to="perfetto")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["career"] for event in events if event["ph"] == "X"] == ["postdoc", None, None]


def test_anonymized_trace_has_equal_figures_and_no_names(trace):
    selected = trace.filter(where="department = 'Physics'")
    anonymized = corehours.Trace(anonymize_selection(selected._selection))
    [(account, department, *amounts)] = select_rows(
        anonymized.usage("account,department"), "account department core_hours cost"
    )
    assert amounts == pytest.approx([32, 64])
    site = anonymized._selection.tables.site
    assert {account, department} < set(site.allocations["owner"])
    frames = [site.allocations, site.prices, site.capacity, *(attribute.rows for attribute in site.attributes.values())]
    text = str([frame.rows() for frame in frames]) + str(anonymized._selection.arguments)
    for name in ("Geology", "Physics", "Zoology", "postdoc", "ocean", "unused", "dormant", "ada", "site.yaml"):
        assert name not in text


@pytest.mark.parametrize(("listed", "recorded"), [("7", "007"), ("Qcd", "qcd")])
def test_name_that_a_spreadsheet_changed_is_an_error(tmp_path, listed, recorded):
    site = write_site(tmp_path, "attributes: p.csv", p=f"account,pi\n{listed},Curie")
    log = tmp_path / "sacct.txt"
    log.write_text(log.read_text().replace("qcd", recorded))
    with pytest.raises(corehours.InputError, match=f"p.csv, line 2: .* '{listed}', but some have '{recorded}'"):
        load_site_jobs(site)


def test_allocation_units_are_the_summed_columns():
    assert ALLOCATION_UNITS == AMOUNTS


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.sets(st.integers(0, 6)), st.booleans()), unique_by=lambda x: x[0]))
def test_lookup_equals_linear_search(owners):
    days = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(day) for day in range(7)]
    rows = []
    for owner, indexes, starts_with_gap in owners:
        bounds = [None, *(days[index] for index in sorted(indexes)), None]
        rows += [(owner, *bounds[i : i + 2], f"{owner}{i}", "") for i in range(starts_with_gap, len(bounds) - 1, 2)]
    attribute = Attribute("user", pl.DataFrame(rows, ATTRIBUTE_SCHEMA, orient="row"))
    queries = [(owner, day) for owner in ("a", "b", "c", None) for day in days]
    expected = [
        next(
            (row[3] for row in rows if row[0] == owner and (row[1] or day) <= day and not (row[2] and row[2] <= day)),
            None,
        )
        for owner, day in queries
    ]
    jobs = pl.DataFrame(queries, {"user": pl.String, "time": TIMESTAMP}, orient="row")
    assert jobs.select(attribute.look_up_value(pl.col("time"))).to_series().to_list() == expected
