import pytest

import corehours
from corehours.errors import InputError
from corehours.model.workload_file import parse_workload
from support.replays import write_workload
from support.samples import select_rows

HEADER = "format: corehours-workload\nversion: 1\njobs:\n"


def test_workloads_are_sources_whose_jobs_stay_distinct(tmp_path, write_file):
    first = write_workload(tmp_path, {"cores": 4, "duration": "30m", "cpu_share": [1, 0], "memory": ["1M", "3M"]})
    second = write_file(HEADER + "- {offset: 0, cores: 1, duration: 3600}")
    jobs = corehours.load(first, second).jobs()
    assert select_rows(jobs, "core_hours used_cpu_time max_used_memory start_time") == [
        (2, 3600, 3 << 20, None),
        (1, None, None, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "- {offset: 0, cores: 1}", "line 4: a job requires `duration`"),
        (HEADER + "- {offset: 0, cores: 0, duration: 1}", "line 4: cores must be a whole number"),
        (HEADER + "- {offset: -1, cores: 1, duration: 1}", "line 4: offset must be"),
        (HEADER + "- {offset: 0, cores: 1, duration: 1, cpu_shar: 1}", "line 4: .*did you mean cpu_share"),
        (HEADER + "- {offset: 0, cores: 1, duration: 1, cpu_share: 50}", "line 4: cpu_share must be .* 0 to 1,"),
        (HEADER + "- {offset: 0, cores: 1, duration: 1, kb_read: [1, 2], n_read: [1, 2, 3]}", "kb_read has 2 values"),
        (HEADER + "- {offset: 0, cores: 1, dura", "not valid YAML"),
        (HEADER, "jobs must be a list"),
        (HEADER.replace("1", "2"), "format 2 is newer"),
        ("name: stream", "not a workload"),
    ],
)
def test_invalid_workload_is_rejected(text, message):
    with pytest.raises(InputError, match=f"^mix.yaml.*{message}"):
        parse_workload(text, "mix.yaml")
