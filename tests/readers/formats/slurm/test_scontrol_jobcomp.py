import pytest

from support.samples import select_rows


def format_scontrol_job(job_id, *extra_lines, id_fields="", state="RUNNING", node_list="n[1-2]"):
    lines = [
        f"JobId={job_id} {id_fields}JobName=md",
        "UserId=ada(1) GroupId=g(1)",
        f"JobState={state}",
        "RunTime=01:00:00",
        f"NodeList={node_list}",
        "NumNodes=2 NumCPUs=8",
    ]
    return "\n   ".join([*lines, *extra_lines])


@pytest.mark.parametrize(
    "template",
    [
        "JobId=4 JobName={} UserId=ada(1) GroupId=g(1) JobState=FAILED NodeList=n1 NumNodes=2-4 NumCPUs=2",
        "JobId=4 UserId=ada(1) GroupId=g(1) Name={} JobState=FAILED Partition=p NodeList=n1 NodeCnt=2 ProcCnt=2",
    ],
    ids=["scontrol", "jobcomp"],
)
def test_job_name_may_contain_key_value_pairs(template, load_lines):
    name = "lr=0.1 JobState=RUNNING NumCPUs=64"
    jobs = load_lines(template.format(name), all_columns=True).jobs(all_columns=True)
    assert select_rows(jobs, "name state cores nodes slurm_userid") == [(name, "failed", 2, 2, "ada(1)")]


def test_scontrol_flag_in_place_of_the_state(load_lines):
    jobs = load_lines(format_scontrol_job(1, state="CONFIGURING"), format_scontrol_job(2, state="REQUEUE_HOLD")).jobs()
    assert jobs["state"].to_list() == ["running", "pending"]


def test_scontrol_gpus_outside_the_tres_list(load_lines):
    expected = {
        "Gres=gpu:2": 4,
        "Gres=(null)": None,
        "TresPerNode=gres:gpu:a100:3": 6,
        "TresPerNode=gres/gpu": 2,
        "TresPerNode=gpu:2080ti": 2,
        "TresPerJob=gres/gpu=3": 3,
        "TresPerNode=gres/gpumem:9": None,
        "TRES=cpu=8,gres/gpu=8 TresPerNode=gpu:1": 8,
    }
    jobs = load_lines(*(format_scontrol_job(job_id, line) for job_id, line in enumerate(expected, 1))).jobs()
    assert jobs["gpus"].to_list() == list(expected.values())


def test_jobcomp_gres_field_of_older_versions(load_lines):
    fields = "UserId=a(1) GroupId=g(1) Name=x JobState=FAILED Partition=p NodeList=n1 NodeCnt=1 ProcCnt=4"
    gres_values = ["gpu:2", "7696487:2", "cpu=4,gres/gpu=2,gres/gpu:v100=2"]
    records = (f"JobId={job_id} {fields} Gres={gres} Account=a" for job_id, gres in enumerate(gres_values, 1))
    assert load_lines(*records).jobs()["gpus"].to_list() == [2, 2, 2]


@pytest.mark.parametrize("indent", ["", "    ", "\t"])
def test_scontrol_with_changed_indentation(indent, load_lines):
    lines = [*format_scontrol_job(4).splitlines(), *format_scontrol_job(5).splitlines()]
    jobs = load_lines(*(indent + line.strip() for line in lines)).jobs()
    assert select_rows(jobs, "job_id user state duration nodes") == [
        ("4", "ada", "running", 3600, 2),
        ("5", "ada", "running", 3600, 2),
    ]


def test_heterogeneous_job_with_the_older_pack_keys(load_lines):
    record = format_scontrol_job(5, id_fields="PackJobId=4 PackJobOffset=1 ")
    jobs = load_lines(record.replace("JobName=md", "JobName=md\n   PackJobIdSet=4-5")).jobs()
    assert select_rows(jobs, "job_id name") == [("4+1", "md")]


def test_completing_job_has_usage_but_no_node_list(load_lines):
    jobs = load_lines(
        format_scontrol_job(1, state="COMPLETING", node_list=""),
        format_scontrol_job(2, state="COMPLETING", node_list="n2"),
    ).jobs()
    assert select_rows(jobs, "core_hours node_list") == [(8, None)] * 2


@pytest.mark.parametrize("trailer", [" SLUID=s1T5", "\n   SLUID=s1T5", "\n   NewKey=a b\n   SLUID=s1T5"])
def test_keys_after_the_job_name_are_not_part_of_it(trailer, load_lines):
    record = format_scontrol_job(1).replace("JobName=md", f"JobName=md lr=1{trailer}")
    jobs = load_lines(record, all_columns=True).jobs(all_columns=True)
    assert select_rows(jobs, "name slurm_sluid slurm_numcpus") == [("md lr=1", "s1T5", "8")]


def test_pending_array_tasks_have_no_output_path_with_a_placeholder_index(load_lines):
    array_fields = "ArrayJobId=8 ArrayTaskId=4-5 "
    record = format_scontrol_job(8, "StdOut=/w/slurm-8_4294967294.out", id_fields=array_fields, state="PENDING")
    assert load_lines(record).jobs()["stdout_path"].to_list() == [None, None]
