"""Overriding parameters and settings with `--set`."""

import re

import pytest

from support.definitions import write_definition


@pytest.fixture
def run_arguments(tmp_path):
    return (
        "bench",
        "run",
        write_definition(tmp_path, "true", parameters={"size": [1, 2]}),
        "--scheduler=local",
        "--output=json",
    )


def test_overrides_are_applied_and_logged(run_cli, run_arguments):
    result = run_cli(*run_arguments, "--set", r"size=a\,b,c", "--set", "repeat=2")
    assert [(row["size"], row["repeat"]) for row in result.rows] == [("a,b", 1), ("a,b", 2), ("c", 1), ("c", 2)]
    assert "size: 1, 2 -> a,b, c" in result.stderr
    assert "bench status" in result.stderr


@pytest.mark.parametrize(
    ("assignment", "message"),
    [("sise=3", "'sise'.*size"), ("size", "--set takes NAME=VALUE"), ("repeat=1,2", "--set takes one value")],
)
def test_invalid_override_is_a_usage_error(run_cli, run_arguments, assignment, message):
    result = run_cli(*run_arguments, "--set", assignment)
    assert result.exit_status == 2
    assert re.search(message, result.stderr)
