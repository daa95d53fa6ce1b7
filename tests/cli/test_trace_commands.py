"""Each analysis command returns the frame of its Python call, also when there is nothing to analyze.

MONTH_END has five jobs. Times are hours from the first start:

    Job  User   State      Cores  Submit  Start  End
    1    ada    completed  8      -1      0      8
    2    ada    failed     4      2       2      4
    3    grace  timeout    4      3       4      10
    4    grace  completed  2      8       8      9
    5    grace  cancelled  16     5       -      6
"""

import json
import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import NamedTuple

import pytest

import corehours
from corehours.model.schema import COLUMNS
from support.samples import MONTH_END

HOUR = 3600
SELECTIONS = {
    "other_user": "--user=nobody",
    "after_last_job": "--since=2031-01-01",
    "before_first_job": "--until=1999-01-01",
}
JOB_LINES = {"header_only": "", "pending_job": "9|ada|x|PENDING|0:0|2024-01-01T00:00:00|Unknown|Unknown|||1|1||\n"}
SCENARIOS = [*SELECTIONS, *JOB_LINES]


class Query(NamedTuple):
    """A command, its Python call, and the values of one column: for MONTH_END, and for each of the SCENARIOS."""

    command: str
    call: Callable
    column: str
    expected: list
    expected_if_empty: list = []  # noqa: RUF012
    expected_by_scenario: dict = {}  # noqa: RUF012


QUERIES = [
    Query("info", lambda trace: trace.info(), "jobs", [5], [0], {"pending_job": [1]}),
    Query("jobs", lambda trace: trace.jobs(), "core_hours", [64, 8, 24, 2, None], [], {"pending_job": [None]}),
    Query(
        "jobs --all-columns",
        lambda _: corehours.load(MONTH_END, timezone="UTC", all_columns=True).jobs(all_columns=True),
        "slurm_state",
        ["COMPLETED", "FAILED", "TIMEOUT", "COMPLETED", "CANCELLED by 4002"],
        expected_by_scenario={"pending_job": ["PENDING"]},
    ),
    Query("usage", lambda trace: trace.usage(), "core_hours", [72, 26], [], {"pending_job": [0]}),
    Query("usage --total", lambda trace: trace.usage(total=True), "core_hours", [98], [0]),
    Query(
        "usage --every week", lambda trace: trace.usage(every="week"), "core_hours", [72, 26], [], {"pending_job": [0]}
    ),
    Query(
        "utilization",
        lambda trace: trace.utilization(),
        "seconds",
        [66 * HOUR, 24 * HOUR, 8 * HOUR, None],  # Without a capacity, the idle time is unknown.
        expected_if_empty=[None],
        expected_by_scenario={"other_user": [98 * HOUR, None]},
    ),
    Query(
        "utilization --summary --capacity 16",
        lambda trace: trace.utilization(summary=True, capacity=16),
        "utilization",
        [98 / 160],
        expected_if_empty=[None],
        expected_by_scenario={"other_user": [0]},
    ),
    Query(
        "utilization --at 60",
        lambda trace: trace.utilization(at=60),
        "busy",
        [8],
        expected_if_empty=[0],
        expected_by_scenario={"after_last_job": [None], "before_first_job": [None]},  # Outside the window.
    ),
    Query(
        "utilization --every 1h --capacity 16",
        lambda trace: trace.utilization(every="1h", capacity=16),
        "busy",
        [8, 8, 12, 12, 12, 12, 12, 12, 6, 4],
        expected_by_scenario={"other_user": [0] * 10},
    ),
    Query(
        "utilization --by user,activity --every day",
        lambda trace: trace.utilization(by=["user", "activity"], every="day"),
        "amount",
        [8, 2, None, 32 / 6, 4, 2 / 6, None],  # The window covers 4 hours of the first day, and 6 of the second.
        expected_by_scenario={"other_user": [10, None, 58 / 6, None]},
    ),
    Query(
        "utilization --by user --at 60",
        lambda trace: trace.utilization(by="user", at=60),
        "amount",
        [8, None],
        expected_if_empty=[None],
        expected_by_scenario={"other_user": [8, None]},
    ),
    Query("waste", lambda trace: trace.waste(), "lost_core_hours", [24, 8, 1]),
    Query("entities", lambda trace: trace.entities(), "uid", list("12345"), [], {"pending_job": ["9"]}),
    Query(
        "events",
        lambda trace: trace.events(),
        "time",
        [hours * HOUR for hours in (-1, 0, 2, 2, 3, 4, 4, 5, 6, 8, 8, 8, 9, 10)],
        expected_by_scenario={"pending_job": [0]},
    ),
    Query(
        "durations --from submit --to start",
        lambda trace: trace.durations("submit", "start"),
        "duration",
        [HOUR, 0, HOUR, 0],
    ),
    Query(
        "durations --from start --to end --union",
        lambda trace: trace.durations("start", "end", union=True),
        "duration",
        [10 * HOUR],
    ),
    Query(
        "concurrency --from start --to end --every 1h",
        lambda trace: trace.concurrency("start", "end", every="1h"),
        "count",
        [0, 1, 1, 2, 2, 2, 2, 2, 2, 2, 1, 0],  # Each sample is the count just before its hour.
    ),
    Query(
        "concurrency --from start --to end --peak",
        lambda trace: trace.concurrency("start", "end", peak=True),
        "count",
        [2],
    ),
    Query(
        "rate --name end --every 1h",
        lambda trace: trace.rate("end", "1h"),
        "rate",
        [count / HOUR for count in (1, 1, 0, 1, 1, 1)],
    ),
]
parametrize_queries = pytest.mark.parametrize("query", QUERIES, ids=lambda query: query.command)


@pytest.fixture(scope="module")
def month_end_trace():
    return corehours.load(MONTH_END, timezone="UTC")


@pytest.fixture(scope="module", params=SCENARIOS)
def scenario(request):
    return request.param


@pytest.fixture(scope="module")
def scenario_arguments(scenario, tmp_path_factory):
    """Return the source and selection of `scenario`. Each is loaded only once, since a Trace is immutable."""
    if scenario in SELECTIONS:
        arguments = [MONTH_END, SELECTIONS[scenario]]
    else:
        source = tmp_path_factory.mktemp(scenario) / "sacct.txt"
        header = MONTH_END.read_text().splitlines()[0]
        source.write_text(f"{header}\n{JOB_LINES[scenario]}")
        arguments = [source]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(corehours, "load", cache(corehours.load))
        yield arguments


def convert_to_json_rows(frame):
    def format_timestamp(timestamp):
        return datetime.isoformat(timestamp).replace("+00:00", "Z")

    return json.loads(json.dumps(frame.to_dicts(), default=format_timestamp))


@parametrize_queries
def test_command_equals_the_python_call_and_the_known_values(query, month_end_trace, run_cli):
    rows = run_cli(*query.command.split(), MONTH_END, "--timezone=UTC", "--output=json").rows
    assert rows == convert_to_json_rows(query.call(month_end_trace))
    assert [row[query.column] for row in rows] == pytest.approx(query.expected)
    assert {column for column in rows[0] if not column.startswith("slurm_")} <= set(COLUMNS)


@pytest.mark.slow
@parametrize_queries
def test_result_without_started_jobs(query, scenario, scenario_arguments, run_cli):
    expected = query.expected_by_scenario.get(scenario, query.expected_if_empty)
    arguments = [*query.command.split(), *scenario_arguments, "--timezone=UTC"]
    rows = run_cli(*arguments, "--output=json").rows
    assert [row[query.column] for row in rows] == pytest.approx(expected)

    exit_status, table, _ = run_cli(*arguments)
    assert exit_status == 0
    assert ("(no rows)" in table) == (expected == [])


def test_summary_without_started_jobs(scenario, scenario_arguments, run_cli):
    exit_status, page, _ = run_cli("summary", *scenario_arguments)
    sections = re.findall(r"(?ms)^== (.*?) ==\n.*?\n(.*?)(?=\n\n|\n\Z)", page)
    first_cells = {title: [line.split("  ")[0] for line in body.splitlines()] for title, body in sections}
    assert exit_status == 0
    assert first_cells == {
        "Jobs by state": ["pending" if scenario == "pending_job" else "(no rows)"],
        "Usage by user": ["ada" if scenario == "pending_job" else "(no rows)"],
        "Utilization": ["other", "idle"] if scenario == "other_user" else ["idle"],
        "Waste": ["(no rows)"],
    }
