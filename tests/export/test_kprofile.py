import json

import pytest

import corehours
from support.report_sources import KRONOS, SESSION, write_kronos_run
from support.samples import MONTH_END


def test_time_series_sum_ranks_and_unknown_fields_are_omitted(tmp_path):
    corehours.load(write_kronos_run(tmp_path / "baseline")).export(path := tmp_path / "run.kprofile", to="kprofile")
    profile = json.loads(path.read_text())
    assert (profile["tag"], profile["workload_tag"]) == ("KRONOS-KPROFILE-MAGIC", "baseline")
    assert len(profile["profiled_jobs"]) == 2
    assert profile["profiled_jobs"][0] == {
        "job_name": "solver",
        "label": "solver",
        "time_start": 1_704_067_200,
        "duration": 4,
        "ncpus": 2,
        "nnodes": 1,
        "time_series": {"flops": {"times": [2, 4], "values": [9e9, 3e9], "priority": 8}},
    }


@pytest.mark.filterwarnings("ignore:.*omitted")
@pytest.mark.parametrize("source", [KRONOS, MONTH_END, SESSION], ids=["counters", "jobs", "session"])
def test_exported_workload_follows_kronos_schema(source, tmp_path):
    corehours.load(source, timezone="UTC").export(path := tmp_path / "run.kprofile", to="kprofile")
    workload = json.loads(path.read_text())
    assert (workload["tag"], workload["version"]) == ("KRONOS-KPROFILE-MAGIC", 1)
    expected_types = dict.fromkeys(("job_name", "label", "user"), str) | {
        "ncpus": int,
        "nnodes": int,
        "time_series": dict,
    }
    expected_types |= dict.fromkeys(("time_queued", "time_start", "duration"), float)
    assert workload["profiled_jobs"]
    for job in workload["profiled_jobs"]:
        assert {"time_start", "duration", "ncpus"} <= job.keys()
        assert all(isinstance(value, expected_types[key]) for key, value in job.items())
        assert all(max(series["times"]) <= job["duration"] for series in job["time_series"].values())
