import polars as pl
import pytest

from corehours.model.jobs.job_groups import add_job_groups
from corehours.model.table_registry import conform_to_table

UUID = "1a8c4af2-e653-401a-ae36-6ca49f05ba3d"


def group_jobs(*jobs):
    rows = pl.LazyFrame([{"user": "ada", "cores": 8, **job} for job in jobs], infer_schema_length=None)
    return add_job_groups(conform_to_table(rows, "jobs")).collect()


def test_group_name_is_the_nextflow_process_or_the_name_stem():
    expected_names = {
        "align_2271": "align_*",
        "md_T300.5_lr1e-3": "md_T*_lr*",
        "backup 2026-01-05T10:00": "backup *",
        "ci-3fa9c2e": "ci-*",
        f"run-{UUID}": "run-*",
        "facade": "facade",
        "stage1_0042": "stage1*",
        "step_1000": "step_*",
        "nf-RNASEQ_BOWTIE2_(sample A)": "RNASEQ_BOWTIE2",
        "nf-INDEX": "INDEX",
        "nf-ALIGN_(truncat+": "ALIGN",
        "nf-core-rnaseq": "nf-core-rnaseq",
        "${1} {}": "${*} {}",
        UUID: None,
        None: None,
    }
    assert group_jobs(*({"name": name} for name in expected_names))["group_name"].to_list() == [
        *expected_names.values()
    ]


@pytest.mark.parametrize(
    ("first", "second", "expected_count"),
    [
        ({}, {"requested_memory": 1, "requested_walltime": 60, "gpus": 0}, 1),
        ({}, {"cores": 128, "requested_cores": 8}, 1),
        ({}, {"cores": 9}, 2),
        ({}, {"gpus": 1}, 2),
        ({}, {"user": "bob"}, 2),
        ({}, {"cluster": "other"}, 2),
        ({"array_id": "1"}, {"array_id": "2"}, 2),
        ({"array_id": "1"}, {"array_id": "1", "name": "other"}, 1),
        ({"name": "nf-A_B_(1)", "array_id": "1"}, {"workflow_step": "A:B", "array_id": "2"}, 1),
        ({"name": UUID, "workflow_step": "a"}, {"name": UUID, "workflow_step": "b"}, 2),
        ({"name": None}, {"name": None, "requested_walltime": 60}, 2),
    ],
)
def test_jobs_share_a_group_only_with_the_same_work_and_size(first, second, expected_count):
    assert group_jobs({"name": "md"} | first, {"name": "md"} | second)["job_group"].n_unique() == expected_count
