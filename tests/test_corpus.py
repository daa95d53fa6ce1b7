"""Run the cases of each `corpus/*/cases.json`. A case runs in its directory, with `--output json` appended.

Keys of a case:

- `name`, `basis`: what the case shows, and how its expected values are known.
- `args`: the arguments of the command.
- `rows`: the number of rows.
- `expect`: for each entry, `where` matches exactly one row, which must have the `values`.
- `sums`: column totals. A summed column must have no nulls, unless `nulls` gives their number.
- `tolerance`: the absolute tolerance for numbers. The default is 1e-6 relative.
- `warning`: a regular expression that a warning must match. Without it, the command must print no warning.
- `error`: a regular expression that the error message must match.
"""

import json
import re
from datetime import datetime

import pytest

from support.samples import CORPUS

CASE_KEYS = {"name", "basis", "args", "rows", "expect", "sums", "nulls", "tolerance", "warning", "error"}
CASES = [
    pytest.param(path.parent, case, id=f"{path.parent.name}/{case['name']}")
    for path in sorted(CORPUS.glob("*/cases.json"))
    for case in json.loads(path.read_text())
]


def parse_if_timestamp(value):
    is_timestamp = isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", value)
    return datetime.fromisoformat(value) if is_timestamp else value


def build_matcher(value, tolerance):
    return pytest.approx(value, abs=tolerance) if isinstance(value, int | float) else parse_if_timestamp(value)


def find_messages(stderr, severity):
    return re.findall(rf"(?m)^{severity}: (.*)", stderr)


def check_case_definition(case):
    """Fail if `case` has a key that would be ignored, or no expectation that can fail."""
    assert case.keys() <= CASE_KEYS, "unknown key"
    assert all(case[key] for key in case.keys() & {"error", "warning", "expect", "sums"}), "empty expectation"
    assert all(entry["values"] for entry in case.get("expect", [])), "empty expectation"
    assert case.get("nulls", {}).keys() <= case.get("sums", {}).keys(), "`nulls` applies to `sums`"
    has_row_expectation = bool(case.keys() & {"rows", "expect", "sums"})
    assert has_row_expectation != ("error" in case), "expected either `error`, or one of `rows`, `expect` and `sums`"


def check_rows(case, rows):
    tolerance = case.get("tolerance")
    rows = [{column: parse_if_timestamp(value) for column, value in row.items()} for row in rows]
    if "rows" in case:
        assert len(rows) == case["rows"]
    for entry in case.get("expect", []):
        key, expected = (
            {column: build_matcher(value, tolerance) for column, value in entry[part].items()}
            for part in ("where", "values")
        )
        matching_rows = [row for row in rows if {column: row[column] for column in key} == key]
        assert len(matching_rows) == 1, entry["where"]
        assert {column: matching_rows[0][column] for column in expected} == expected
    for column, total in case.get("sums", {}).items():
        values = [row[column] for row in rows if row[column] is not None]
        assert values, f"{column} has no values to sum"
        assert len(rows) - len(values) == case.get("nulls", {}).get(column, 0), f"nulls in {column}"
        assert sum(values) == build_matcher(total, tolerance)


def check_outcome(case, exit_status, stdout, stderr):
    check_case_definition(case)
    warnings = find_messages(stderr, "warning")
    if "warning" in case:
        assert any(re.search(case["warning"], warning, re.IGNORECASE) for warning in warnings), stderr
    else:
        assert warnings == []
    if "error" in case:
        assert (exit_status, stdout) == (2, "")
        [error] = find_messages(stderr, "error")
        assert re.search(case["error"], error, re.IGNORECASE)
    else:
        assert exit_status == 0, stderr
        check_rows(case, json.loads(stdout))


@pytest.fixture(scope="module")
def outcomes_by_command():
    """Several cases check the same command, which needs to run only once."""
    return {}


@pytest.mark.parametrize(("directory", "case"), CASES)
def test_command_meets_the_expectations_of_the_case(directory, case, outcomes_by_command, run_cli, monkeypatch):
    monkeypatch.chdir(directory)
    command = (directory, *case["args"])
    if command not in outcomes_by_command:
        outcomes_by_command[command] = run_cli(*case["args"], "--output", "json")
    check_outcome(case, *outcomes_by_command[command])


@pytest.mark.parametrize(
    ("case", "rows", "stderr"),
    [
        pytest.param({}, [], "", id="no expectation"),
        pytest.param({"expect": []}, [], "", id="empty expectation"),
        pytest.param({"rows": 0, "sum": {"cores": 1}}, [], "", id="misspelled key"),
        pytest.param({"rows": 1}, [], "", id="wrong row count"),
        pytest.param({"rows": 0}, [], "warning: invalid record\n", id="unexpected warning"),
        pytest.param({"rows": 0, "warning": "invalid"}, [], "note: invalid record\n", id="missing warning"),
        pytest.param({"error": "invalid"}, [], "", id="missing error"),
        pytest.param({"sums": {"cores": 0}}, [{"cores": None}], "", id="sum of only nulls"),
        pytest.param({"sums": {"cores": 4}}, [{"cores": 4}, {"cores": None}], "", id="undeclared null in a sum"),
        pytest.param({"expect": [{"where": {}, "values": {"cores": 0}}]}, [{"cores": None}], "", id="null for 0"),
        pytest.param({"expect": [{"where": {}, "values": {"cores": None}}]}, [{"cores": 0}], "", id="0 for null"),
    ],
)
def test_checker_rejects_an_invalid_case_or_outcome(case, rows, stderr):
    with pytest.raises(AssertionError):
        check_outcome(case, 0, json.dumps(rows), stderr)
