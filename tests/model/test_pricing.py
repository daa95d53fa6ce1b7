"""Which price applies to a job, and what is unpriced."""

from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
import pytest

from corehours import CorehoursWarning, InputError
from corehours.analysis.accounting.charges import compute_charges
from corehours.model.table_registry import conform_to_table
from support.samples import select_rows

JOBS = (
    "JobID|Account|Partition|QOS|State|Start|End|AllocTRES",
    "1|a|cpu|normal|COMPLETED|2024-01-31T22:00:00|2024-02-01T02:00:00|billing=10,cpu=4,node=2",
    "2|b|gpu|high|COMPLETED|2024-01-31T23:00:00|2024-02-01T01:00:00|billing=20,cpu=2,gres/gpu=1,node=1",
)


@pytest.fixture
def load_priced_jobs(load_lines, write_file):
    def load_priced_jobs(*prices, lines=JOBS):
        entries = (f"      - {{{price}}}" for price in prices)
        site = write_file("clusters:", "  orion:", "    prices:", *entries, name="site.yaml")
        return load_lines(*lines, site=site)

    return load_priced_jobs


@pytest.mark.parametrize(
    ("prices", "expected"),
    [
        (["core_hour: 1, gpu_hour: 10, node_hour: 100, billing_hour: 1000"], [40_816, 40_224]),
        (["core_hour: 1", "queue: gpu, gpu_hour: 5", "queue: gpu, account: b, gpu_hour: 3"], [16, 6]),
        (["core_hour: 1", "qos: high, core_hour: 0"], [16, 0]),
        (["queue: cpu, core_hour: 1", "account: b, core_hour: 2"], [16, 8]),
        (["core_hour: 1, until: 2024-02-01", "core_hour: 2, since: 2024-02-01"], [24, 6]),
        (["queue: cpu, core_hour: 1"], [16, None]),
    ],
)
def test_most_specific_price_applies(load_priced_jobs, prices, expected):
    assert load_priced_jobs(*prices).jobs()["cost"].to_list() == pytest.approx(expected)


def test_tie_names_both_prices(load_priced_jobs):
    trace = load_priced_jobs("queue: cpu, core_hour: 1", "account: a, core_hour: 2")
    with pytest.raises(InputError, match=r"line 4 and .* line 5 are equally specific"):
        trace.usage()


def test_totals_report_the_unpriced_hours(load_priced_jobs):
    trace = load_priced_jobs("queue: cpu, core_hour: 2, since: 2024-02-01")
    with pytest.warns(CorehoursWarning, match=r"`cost` excludes 12 core hours .* `prices`"):
        usage = trace.usage(total=True, every="month")
    assert select_rows(usage, "cost unpriced_core_hours") == [(None, 10), (16, 2)]


def test_unknown_amount_makes_a_job_unpriced(load_priced_jobs):
    lines = ["JobID|Elapsed|NCPUS", "1|02:00:00|3"]
    assert load_priced_jobs("core_hour: 1, billing_hour: 1", lines=lines).jobs()["cost"].item() is None
    assert load_priced_jobs("core_hour: 1, since: 2020-01-01", lines=lines).jobs()["cost"].item() is None
    assert load_priced_jobs("core_hour: 1", lines=lines).jobs()["cost"].item() == 6


def test_usage_factor_scales_only_the_billing_price_from_its_date(load_priced_jobs):
    selection = load_priced_jobs("billing_hour: 1, core_hour: 100")._selection
    factors = pl.LazyFrame({"qos": ["high"], "usage_factor": [3.0], "start_time": [datetime(2024, 2, 1, tzinfo=UTC)]})
    recorded = {**selection.tables.recorded, "usage_factors": conform_to_table(factors, "usage_factors")}
    charges = compute_charges(selection.replace_tables(replace(selection.tables, recorded=recorded)), "account")
    assert select_rows(charges, "account billing_hour billing_hours cost") == [
        ("a", 1, 40, 1640),
        ("b", 1, 20, 220),
        ("b", 3, 20, 260),
    ]
