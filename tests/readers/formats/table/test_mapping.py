"""Other tools' tables, through a column mapping. The layouts imitate published datasets; the values are synthetic."""

import re
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import corehours
from corehours import CorehoursWarning, InputError, UsageError
from support.samples import GIB, select_rows

START = datetime(2024, 3, 1, 12, tzinfo=UTC)


def read_jobs(source, mapping=None, **options):
    return corehours.load(source, mapping=mapping, **{"timezone": "UTC", **options}).jobs(all_columns=True)


def convert_value(name, value, rule):
    """Return the job column `name` that `rule` makes of `value`."""
    frame = pl.DataFrame({"job_id": ["1"], "state": ["completed"], "x": [value]})
    return read_jobs(frame, {name: {"column": "x", **rule}}, strict=True)[name].item()


def test_typed_parquet_with_lists_and_minutes(tmp_path):
    pl.DataFrame(
        {
            "job_id": [7, 8],
            "user_id": [31, 32],
            "job_state": pl.Series(["OUT_OF_MEMORY", "COMPLETED"], dtype=pl.Categorical),
            "start_time": [START, START],
            "end_time": [START + timedelta(hours=2), START + timedelta(hours=1)],
            "nodes": [[900, 901], [5]],
            "num_nodes_alloc": [2, 1],
            "num_cores_alloc": [256, 4],
            "time_limit": [150, 0],
            "power_consumption": [[500, 600], [400]],
        }
    ).write_parquet(path := tmp_path / "job_table.parquet")
    mapping = "user=user_id,state=job_state,cores=num_cores_alloc,requested_walltime=time_limit:min,node_list=nodes"
    with pytest.raises(InputError, match=r"the column nodes has the type List\(Int64\)"):
        read_jobs(path, mapping)
    jobs = read_jobs(path, f"{mapping},nodes=num_nodes_alloc", all_columns=True)
    assert select_rows(jobs, "scheduler job_id user state core_hours requested_walltime table_power_consumption") == [
        ("table", "7", "31", "out_of_memory", 512, 9000, "500,600"),
        ("table", "8", "32", "completed", 4, None, "400"),
    ]
    assert corehours.load(path, mapping=f"{mapping},nodes=").filter(node="901").usage()["core_hours"].to_list() == [256]


def test_dump_of_slurms_database(write_file):
    table = write_file(
        "id_job,nodelist,state,timelimit,time_submit,time_start,time_end,tres_alloc,exit_code",
        "1,\"['r1-n1', 'r1-n2']\",3,60,1709294000,1709294400,1709298000,\"1=80,2=2048,1002=4\",0",
        "2,[],4,4294967295,1709294000,0,1709294100,,0",
    )
    mapping = write_file(
        "job_id: id_job",
        "cluster: {constant: west}",
        "node_list: nodelist",
        "state: {values: {3: completed, 4: cancelled}}",
        "requested_walltime: {column: timelimit, unit: min, null_values: [4294967295]}",
        *(f"{event}_time: time_{event}" for event in ("submit", "start", "end")),
        r"cores: {column: tres_alloc, pattern: '\b1=(\d+)'}",
        r"gpus: {column: tres_alloc, pattern: '\b1002=(\d+)'}",
        r"allocated_memory: {column: tres_alloc, pattern: '\b2=(\d+)', unit: MiB}",
    )
    columns = "cluster state started start_time wait core_hours gpus allocated_memory node_list requested_walltime"
    assert select_rows(read_jobs(table, mapping), f"{columns} exit_code") == [
        ("west", "completed", True, START, 400, 80, 4, 2 * GIB, "r1-n[1-2]", 3600, 0),
        ("west", "cancelled", False, None, None, None, None, None, None, None, None),
    ]


def test_upper_case_columns_without_a_state(write_file):
    table = write_file(
        "JOB_NAME,START_TIMESTAMP,END_TIMESTAMP,NODES_USED,EXIT_CODE",
        "1.a,2024-03-01 12:00:00.500000,2024-03-01 12:30:00.500000,2.0,143",
    )
    mapping = {"job_id": "job_name", "start_time": "start_timestamp", "end_time": "END_TIMESTAMP"}
    jobs = read_jobs(table, {**mapping, "cores": {"column": "NODES_USED", "factor": 64}})
    assert select_rows(jobs, "state start_time core_hours") == [("failed", START + timedelta(seconds=0.5), 64)]


@pytest.mark.parametrize(
    ("name", "value", "rule", "expected"),
    [
        ("start_time", 1709294400000, {"unit": "ms"}, START),
        ("start_time", 1709294400 * 10**9, {"unit": "ns"}, START),
        ("start_time", "0", {"origin": "2024-03-01T12:00"}, START),
        ("start_time", 45352.5, {"unit": "d", "origin": "1899-12-30"}, START),
        ("start_time", "2024-03-01 21:00:00+09", {}, START),
        ("start_time", "01/03/24 21h00", {"format": "%d/%m/%y %Hh%M", "timezone": "Asia/Tokyo"}, START),
        ("start_time", datetime(2024, 3, 1, 13), {"timezone": "Europe/Berlin"}, START),
        ("start_time", date(2024, 3, 1), {}, START - timedelta(hours=12)),
        ("start_time", datetime(1970, 1, 1), {}, None),
        ("duration", timedelta(hours=1), {}, 3600),
        ("duration", "1 days 01:00:00", {}, 90_000),
        ("duration", "2-00:00:01.5", {}, 172_801.5),
        ("duration", "1,500", {"decimal": ",", "unit": "h"}, 5400),
        ("duration", float("nan"), {}, None),
        ("requested_memory", "1.5G", {}, 1.5 * GIB),
        ("requested_memory", 2, {"unit": "GB"}, 2 * 10**9),
        ("consumed_energy", 0.5, {"unit": "kWh"}, 1.8e6),
        ("gpus", -1, {}, None),
        ("user", 1007.0, {}, "1007"),
        ("state", "CANCELLED by 1007", {}, "cancelled"),
    ],
)
def test_value_is_converted(name, value, rule, expected):
    assert convert_value(name, value, rule) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [("start_time", 86_400), ("start_time", "40000"), ("duration", "10:30"), ("cores", 0.5), ("gpus", -3)],
)
def test_value_is_not_guessed(name, value):
    with pytest.raises(InputError, match=f"frame 1, row 1: x cannot be '{value}'"):
        convert_value(name, value, {})


def test_duration_resolves_the_ambiguous_hour(write_file):
    table = write_file("job_id,cores,duration,start_time,end_time", "1,1,3600,2024-10-27 02:30:00,2024-10-27 03:30:00")
    assert read_jobs(table, timezone="Europe/Berlin")["start_time"].item() == datetime(2024, 10, 27, 1, 30, tzinfo=UTC)


def test_other_values_decide_the_decimal_mark(write_file):
    header = "job_id;cores;duration"
    assert read_jobs(write_file(header, "1;1.024;1.800", "2;1;0,5"))["core_hours"][0] == 512
    with pytest.raises(InputError, match=r"line 2: duration '1\.800' may have a decimal mark or a thousands separator"):
        read_jobs(write_file(header, "1;2;1.800"))


def test_bad_rows_are_reported_with_their_lines(write_file):
    table = write_file(
        "Jobs of March",
        "",
        "job_id,name,cores,duration,gpus,state",
        '1,"two',
        'lines",1,60,,completed',
        "2,a,many,60,,completed",
        "",
        "3,a,1,60,,lost",
        "4,a,b,1,60,,completed",
        "5,a,1,6",
        "Total,,3,180,,",
    )
    with pytest.warns(CorehoursWarning) as caught_warnings:
        jobs = read_jobs(table)
    assert select_rows(jobs, "job_id gpus state") == [("1", None, "completed"), ("3", None, "unknown")]
    assert [str(warning.message).removeprefix(f"{table}, ").partition(", so")[0] for warning in caught_warnings] == [
        "line 6: cores cannot be 'many'",
        "line 8: state cannot be 'lost'",
        "line 9: expected 6 fields like the header",
        "line 10: expected 6 fields like the header",
        "line 11: no job id, or no state, time or size",
    ]


def test_steps_of_a_table_from_sacct_are_not_jobs(write_file):
    table = write_file("JobID,NCPUS,ElapsedRaw", "1,4,900", "1.batch,4,900", "1.0,4,800")
    with pytest.warns(CorehoursWarning, match="job steps are skipped"):
        jobs = read_jobs(table, "job_id=JobID,cores=NCPUS,duration=ElapsedRaw")
    assert select_rows(jobs, "job_id core_hours") == [("1", 1)]


def test_id_that_is_not_unique_is_reported():
    frame = pl.DataFrame(
        {"job_id": [5, 5, 5], "cores": 1, "duration": 60, "start_time": [START.replace(hour=1), START, START]}
    )
    with pytest.warns(CorehoursWarning, match="row 3: job 5 occurs again with the same times"):
        assert read_jobs(frame).height == 2


def test_stray_quote_is_an_error_with_its_line(write_file):
    with pytest.raises(InputError, match="line 3: invalid CSV"):
        read_jobs(write_file("job_id,name,cores,duration", '1,"a ""b""",1,5', '2,5" disk,1,5', "3,c,1,5"))


def test_error_for_unknown_table_has_a_mapping_that_works(write_file, run_cli):
    table = write_file("jid,usr,status,cnumat,run_time", "101,user1,COMPLETED,48,1800")
    [mapping] = re.findall(
        r"unknown format, a table with the columns jid, .* --mapping '(.*?)'", run_cli("usage", table).stderr
    )
    [row] = run_cli("usage", table, "--mapping", mapping, "--output=json").rows
    assert (row["user"], row["core_hours"]) == ("user1", 24)


def test_table_with_only_some_of_our_names_needs_a_mapping(write_file):
    table = write_file("job_id,user,account,partition,state,start_time,end_time,num_cpus", "1,a,b,c,FAILED,,,4")
    with pytest.raises(InputError, match="'queue=partition,cores=num_cpus'"):
        read_jobs(table)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("core: ncpu", "no job column 'core'; did you mean cores"),
        ("cores: ncpus", "has no column 'ncpus'; did you mean ncpu"),
        ("cores: {colum: ncpu}", "no key 'colum'; did you mean column"),
        ("cores: {column: ncpu, unit: s}", "no key 'unit'"),
        ("cores: {column: ncpu, factor: 0}", "factor must be a positive number"),
        ("cores: {column: ncpu, constant: 4}", "column or constant, not both"),
        ("cores: {column: ncpu, pattern: '[0-9]+'}", "pattern must be a regular expression with a group"),
        ("duration: {column: ncpu, unit: minutes}", "unit must be one of ns, us, ms, s, min"),
        ("core_hours: ncpu", "not a recorded column"),
        ("state: {column: id, values: {1: complete}}", "did you mean completed"),
        ("start_time: {column: id, timezone: Mars}", "Mars"),
        ("start_time: {column: id, format: '%d %H'}", "format must be a strftime format"),
    ],
)
def test_mistake_in_mapping_names_its_line(line, message, write_file):
    mapping = write_file("job_id: id", line, name="mapping.yaml")
    with pytest.raises(InputError, match=rf"mapping.yaml, line 2: .*{re.escape(message)}"):
        read_jobs(write_file("id,ncpu", "1,4"), mapping)


def test_mapping_needs_a_table_and_an_id(write_file):
    with pytest.raises(UsageError, match="needs a source"):
        corehours.load(mapping="job_id=id")
    with pytest.raises(InputError, match="must name the column for job_id, among id, ncpu"):
        read_jobs(write_file("id,ncpu", "1,4"), "{cores: ncpu}")


def test_mapping_reads_the_matching_members_of_a_directory(tmp_path):
    for month in (1, 2):
        pl.DataFrame({"jid": [month], "cnumat": [48], "duration": [3600]}).write_parquet(tmp_path / f"{month}.parquet")
    (tmp_path / "nodes.csv").write_text("node,cnumat\n1,48\n")
    with pytest.warns(CorehoursWarning, match="skipped 1 file: .*nodes.csv"):
        assert read_jobs(tmp_path, "job_id=jid,cores=cnumat")["core_hours"].to_list() == [48, 48]


@pytest.mark.slow
def test_import_with_a_mapping_is_idempotent_and_omits_command_lines(tmp_path, write_file):
    table = write_file("id,cores,duration,submit_line", "1,4,60,run --token=secret", "2,4,60,run")
    counts = [corehours.import_into(tmp_path / "store", table, mapping="job_id=id").row(0) for _ in range(2)]
    assert counts == [("jobs", 2, 0, 0), ("jobs", 0, 0, 2)]
    assert "secret" not in read_jobs(tmp_path / "store", all_columns=True).write_csv()


@pytest.mark.slow
def test_pandas_frame_is_a_source():
    import pandas as pd

    frame = pd.DataFrame(
        {
            "user": pd.Categorical(["user1", None]),
            "cores": pd.array([2, None], dtype="Int64"),
            "gpus": [1, None],
            "start_time": pd.to_datetime([START, None], utc=True).tz_convert("Asia/Tokyo"),
            "duration": pd.to_timedelta([90, None], unit="min"),
            "node_list": [["cn1", "cn2"], None],
            "state": ["COMPLETED", "PENDING"],
        },
        index=pd.Index([7, 8], name="job_id"),
    )
    assert select_rows(read_jobs(frame), "job_id user core_hours gpus start_time node_list state") == [
        ("7", "user1", 3, 1, START, "cn[1-2]", "completed"),
        ("8", None, None, None, None, None, "pending"),
    ]


def test_lazy_frame_computes_only_the_needed_columns():
    frame = pl.LazyFrame({"job_id": ["1"], "cores": [2], "duration": [1800], "note": ["a"]})
    assert read_jobs(frame.with_columns(pl.col("note").cast(pl.Int64)))["core_hours"].item() == 1


def test_other_object_is_not_a_source():
    with pytest.raises(UsageError, match="a path or a data frame, not list"):
        corehours.load(["a.txt"])
