"""The docstrings of `Trace`, which are the Python reference, agree with its signatures and results."""

import inspect
import re

import pytest

import corehours
from corehours import Trace
from support.kronos_results import write_two_job_run
from support.samples import MONTH_END
from support.sessions import build_two_task_session

PUBLIC_METHODS = [name for name, _ in inspect.getmembers(Trace, inspect.isfunction) if not name.startswith("_")]
# By source and method, the options that together produce every result column.
VARIANTS = {
    "jobs": {
        "info": [{}, {"damaged": True}],
        "jobs": [{}],
        "events": [{}],
        "holds": [{}],
        "validate": [{}],
        "usage": [{"total": True, "every": "day"}],
        "waste": [{}, {"by": "cause"}],
        "simulate": [{"capacity": 1000, **view} for view in ({}, {"per_job": True}, {"parameters": True})],
        "ranges": [{"start": "start", "end": "end"}],
        "concurrency": [{"every": "1h"}],
        "rate": [{"name": "start"}],
        "utilization": [{"every": "day"}, {}, {"summary": True}, {"every": "1h"}, {"at": 1, "by": "activity"}],
    },
    "session": {"entities": [{}], "durations": [{"set": "pilot"}, {"set": "pilot", "stats": True}]},
    "counters": {
        "series": [{"metric": "flops"}, {"metric": "flops", "by": "rank"}, {"metric": "flops", "nbins": 2}],
        "classes": [{}, {"jobs": True}],
    },
}


def find_quoted_names(text):
    return set(re.findall(r"`(\w+)`", text))


def get_parameters(method):
    return set(inspect.signature(method).parameters) - {"self"}


@pytest.mark.parametrize("name", PUBLIC_METHODS)
def test_docstring_names_each_parameter(name):
    method = getattr(Trace, name)
    assert get_parameters(method) <= find_quoted_names(method.__doc__)


@pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")
@pytest.mark.parametrize("source", VARIANTS)
def test_docstring_lists_exactly_the_result_columns(source, tmp_path):
    paths = {
        "jobs": MONTH_END,
        "session": build_two_task_session(tmp_path / "session").write_files(),
        "counters": write_two_job_run(tmp_path / "run"),
    }
    trace = corehours.load(paths[source])
    for name, variants in VARIANTS[source].items():
        method = getattr(trace, name)
        columns = {column for options in variants for column in method(**options).columns}
        documented_names = find_quoted_names(method.__doc__.partition("Result columns:")[2])
        assert columns <= documented_names, name
        assert documented_names - columns <= get_parameters(method) | {"job"}, name  # `job` is a value of `by`
