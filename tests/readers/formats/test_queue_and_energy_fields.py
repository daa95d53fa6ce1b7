"""The QOS, the eligible time and the consumed energy, in each format that records them."""

import json

import pytest

import corehours
from corehours import CorehoursWarning
from support.samples import LAB, select_rows


def read_energy(load_lines, header, records):
    lines = [f"{job_id}|COMPLETED|1|100:00:00|{record}" for job_id, record in enumerate(records, 1)]
    jobs = load_lines(f"JobID|State|NNodes|Elapsed|{header}", *lines).jobs(all_columns=True)
    return jobs["consumed_energy"].to_list()


@pytest.mark.parametrize("field", ["ConsumedEnergy", "ConsumedEnergyRaw"])
def test_energy_has_decimal_prefixes_and_markers_and_underflows_are_null(load_lines, field):
    expected = {
        "123456": 123_456,
        "1.50K": 1500,
        "2.25M": 2_250_000,
        "1G": 10**9,
        "1.2E+08": 120_000_000,
        "0": None,
        "": None,
        "4294967294": None,
        "4294967295": None,
        "18446744073709551614": None,
        "18446744073709412345": None,
        "18446.74P": None,
        "40G": None,  # 111 kW
    }
    assert read_energy(load_lines, field, expected) == list(expected.values())


def test_exact_energy_in_the_allocation_precedes_the_rounded_field(load_lines):
    records = ["1.23M|cpu=4,energy=1234567,node=1", "1.23M|cpu=4", "0|energy=18446744073709551614,cpu=4"]
    assert read_energy(load_lines, "ConsumedEnergy|AllocTRES", records) == [1_234_567, 1_230_000, None]
    trace = load_lines("JobID|AllocTRES", "1|energy=5,cpu=4,mem=1G", "2|energy=5", all_columns=True)
    assert select_rows(trace.jobs(all_columns=True), "cores slurm_alloctres") == [
        (4, "energy=5,cpu=4,mem=1G"),
        (None, "energy=5"),
    ]


@pytest.mark.parametrize("text", ["much", "NaN", "123,456", "123.456"])
def test_invalid_energy_is_reported(load_lines, text):
    with pytest.warns(CorehoursWarning, match=f"line 2: consumedenergy cannot be '{text}'"):
        assert read_energy(load_lines, "ConsumedEnergy", [text]) == [None]


def test_energy_of_steps_and_of_unfinished_jobs_is_not_counted(load_lines):
    lines = ["1|COMPLETED|900", "1.batch|COMPLETED|450", "1.extern|COMPLETED|900", "1.0|COMPLETED|800", "2|RUNNING|70"]
    jobs = load_lines("JobID|State|ConsumedEnergyRaw", *lines).jobs(all_columns=True)
    assert jobs["consumed_energy"].to_list() == [900, None]


def test_queue_wait_counts_from_the_eligible_time(load_lines):
    expected = {
        "2024-10-27T00:00:00|2024-10-27T00:00:00|2024-10-27T00:10:00": 600,
        "2024-10-27T00:00:00|2024-10-27T00:09:00|2024-10-27T00:10:00": 60,
        "2024-10-27T00:00:00|Unknown|2024-10-27T00:10:00": None,
        "2024-10-27T00:00:00|4294967295|2024-10-27T00:10:00": None,
        "2024-10-27T00:00:00|2024-10-27T00:11:00|2024-10-27T00:10:00": None,
        # The clocks go back at 03:00, so the job became eligible at the second 02:10.
        "2024-10-27T02:50:00|2024-10-27T02:10:00|2024-10-27T03:10:00": 3600,
    }
    lines = (f"{job_id}|{record}" for job_id, record in enumerate(expected, 1))
    jobs = load_lines("JobID|Submit|Eligible|Start", *lines, timezone="Europe/Berlin").jobs()
    assert jobs["queue_wait"].to_list() == list(expected.values())
    assert jobs["eligible_time"].is_null().to_list() == [False, False, True, True, False, False]


@pytest.mark.parametrize("file_name", ["sacct.json", "scontrol-show-job.txt", "jobcomp.log"])
def test_slurm_formats_have_the_qos_and_the_eligible_time(file_name):
    jobs = corehours.load(LAB / file_name, timezone="UTC").jobs().drop_nulls("start_time")
    assert "normal" in jobs["qos"]
    assert (jobs["queue_wait"] <= jobs["wait"]).all()
    assert jobs["queue_wait"].count() > 0


def test_json_has_the_energy_of_the_allocation(load_lines):
    def build_job(job_id, joules):
        tres = {"allocated": [{"type": "cpu", "count": 1}, {"type": "energy", "count": joules}]}
        return {"job_id": job_id, "state": {"current": "COMPLETED"}, "time": {"start": 1_700_000_000}, "tres": tres}

    jobs = load_lines(json.dumps({"jobs": [build_job(1, 5000), build_job(2, -2)]})).jobs(all_columns=True)
    assert jobs["consumed_energy"].to_list() == [5000, None]


def test_pbs_has_the_eligible_time_and_both_units_of_energy(load_lines):
    record = "01/01/2024 01:00:00;E;{}.head;user=ada ctime=1704067200 start=1704067800 end=1704070800 Exit_status=0 {}"
    trace = load_lines(
        record.format(1, "etime=1704067700 resources_used.energy=0.5"),
        record.format(2, "etime=1704067200 resources_used.energy_used=900 Resource_List.qos=high"),
        record.format(3, "etime=0 resources_used.energy_used=0"),
    )
    assert select_rows(trace.jobs(all_columns=True), "queue_wait consumed_energy qos") == [
        (100, 1_800_000, None),
        (600, 900, "high"),
        (None, None, None),
    ]


def test_import_of_a_fuller_export_fills_the_fields_of_stored_jobs(write_file, tmp_path):
    header, record = "JobID|State|Submit|Start|End", "1|COMPLETED|1704067200|1704067800|1704070800"
    first_export = write_file(header, record)
    second_export = write_file(f"{header}|QOS|Eligible|ConsumedEnergyRaw", f"{record}|high|1704067700|900")
    for export in (first_export, second_export, first_export):
        corehours.import_into(tmp_path / "store", export)
    jobs = corehours.load(tmp_path / "store").jobs(all_columns=True)
    assert select_rows(jobs, "qos queue_wait consumed_energy") == [("high", 100, 900)]
