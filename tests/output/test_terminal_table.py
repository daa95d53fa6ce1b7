import re

import polars as pl
import pytest

from corehours.output.display import Display
from corehours.output.terminal_table import render_table
from support.report_sources import THREE_JOBS, format_job_log


def test_shares_have_proportional_bars(run_cli, write_file):
    table = run_cli("utilization", write_file(*THREE_JOBS), "--capacity=14").stdout
    assert re.search(r"^idle .* 50\.0% .* █{8}$", table, re.MULTILINE)


def test_time_series_has_sparkline(run_cli, write_file):
    table = run_cli("utilization", write_file(*THREE_JOBS), "--every=1h").stdout
    assert table.splitlines()[-1] == "busy  ▄▅█▇  up to 10 cores"  # 4, 6, 10 and 8 cores.


def test_control_characters_are_escaped_and_markup_is_literal(run_cli, write_file):
    table = run_cli("usage", write_file(*format_job_log("[red]x[/]", "\x1b[2J")), "--every=day").stdout
    assert "\x1b" not in table
    assert "\\x1b[2J" in table
    assert "[red]x[/]" in table


@pytest.mark.parametrize(
    ("width", "expected_heading", "expected_footer"),
    [
        (31, "job_id  source  state   cores", None),
        (22, "job_id  state   cores", "… 1 more column (--columns)"),
        (15, "job_id  state", "… 2 more columns (--columns)"),
    ],
)
def test_narrow_terminal_drops_least_informative_columns(monkeypatch, width, expected_heading, expected_footer):
    monkeypatch.setenv("COLUMNS", str(width))
    jobs = pl.DataFrame({"job_id": ["1", "2"], "source": "log", "user": None, "state": "failed", "cores": 4})
    heading, _, _, *footer = render_table(jobs, Display("UTC")).splitlines()
    assert heading == expected_heading
    assert [line.partition(";")[0] for line in footer] == ([expected_footer] if expected_footer else [])


def test_long_names_are_truncated_and_sentences_are_wrapped(monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    rows = pl.DataFrame({"name": ["n" * 30, "short"], "reason": ["word " * 9 + "end", None]})
    assert render_table(rows, Display("UTC")).splitlines()[1:] == [
        f"{'n' * 15}…  word word word word word word",
        f"{'':16}  word word word end",
        f"{'short':16}  -",
    ]


def test_schema_units_do_not_apply_to_user_columns():
    rows = pl.DataFrame({"duration": [90.0]})
    assert render_table(rows, Display("UTC")).split() == ["duration", "1m", "30s"]
    assert render_table(rows, Display("UTC", user_columns=["duration"])).split() == ["duration", "90"]
