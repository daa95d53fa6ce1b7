import json
import tracemalloc

import pytest

import corehours
from corehours import CorehoursWarning
from support.samples import LAB, select_rows


def wrap_number(number):
    """Return `number` as the object that Slurm 23.02 and later write."""
    return {"set": number is not None, "infinite": False, "number": number or 0}


def format_response(*jobs):
    defaults = {"job_id": 9, "state": {"current": ["COMPLETED"]}, "time": {"start": 1_700_000_000, "elapsed": 5}}
    return json.dumps({"jobs": [defaults | job for job in jobs], "meta": {}}, indent=1)


def test_array_ids_heterogeneous_ids_and_signals(load_lines):
    killed = {"return_code": wrap_number(None), "signal": {"id": wrap_number(9)}}
    jobs = load_lines(
        "$ sacct --json",
        format_response({"array": {"job_id": 5, "task_id": wrap_number(None), "task": "0xA"}}),
        format_response({"het": {"job_id": 8, "job_offset": wrap_number(0)}, "exit_code": killed}),
    ).jobs()
    assert select_rows(jobs, "job_id signal") == [("5_1", None), ("5_3", None), ("8+0", 9)]


def test_invalid_job_is_reported_and_the_others_are_read(load_lines):
    with pytest.warns(CorehoursWarning, match="job 1: Expected `int`"):
        assert load_lines(format_response({"job_id": "x"}, {})).jobs()["job_id"].to_list() == ["9"]


def test_all_columns_flattens_nested_objects():
    jobs = corehours.load(LAB / "sacct.json", all_columns=True).jobs(all_columns=True)
    assert select_rows(jobs.head(1), "slurm_qos slurm_time_eligible") == [("normal", "1799085396")]


def test_terminal_state_flag_overrides_the_base_state(load_lines):
    expected = {
        ("PENDING", "REQUEUED"): ("requeued", 5),
        ("PENDING", "RESIZING"): ("requeued", 5),
        ("PENDING", "REVOKED"): ("cancelled", None),
        ("PENDING",): ("pending", None),
    }
    objects = ({"job_id": job_id, "state": {"current": words}} for job_id, words in enumerate(expected, 1))
    assert select_rows(load_lines(format_response(*objects)).jobs(), "state duration") == list(expected.values())


def test_deleted_user_is_read_from_the_association(load_lines):
    response = format_response({"user": None, "association": {"user": "ada"}})
    assert load_lines(response).jobs()["user"].to_list() == ["ada"]


def test_step_with_zero_cpu_time_uses_tres_milliseconds(load_lines):
    step = {"step": {"id": "9.0"}, "tres": {"requested": {"total": [{"type": "cpu", "count": 108_000_250}]}}}
    assert load_lines(format_response({"steps": [step]})).jobs()["used_cpu_time"].to_list() == [108_000.25]


def test_emoji_does_not_multiply_memory(write_file):
    response = format_response({"name": "EMOJI", "script": "x" * 8_000_000}).replace("EMOJI", "🚀")
    path = write_file(f"é$ sacct --json\n{response}".encode())
    corehours.load(path)  # imports the reader
    tracemalloc.start()
    try:
        names = corehours.load(path).jobs()["name"].to_list()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert names == ["🚀"]
    assert peak_bytes < 3 * len(response)
