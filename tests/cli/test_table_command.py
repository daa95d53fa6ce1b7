"""The output options and the usage errors that the table commands share."""

import csv
import io
import json
import re
import shlex

import polars as pl
import pytest

from support.samples import MONTH_END


def test_extension_selects_the_output_format_and_all_formats_agree(run_cli, tmp_path):
    for name in ("a.csv", "a.json", "a.parquet", "a.md", "a.txt"):
        assert run_cli("jobs", MONTH_END, "--timezone=Asia/Tokyo", "-o", tmp_path / name) == (0, "", "")
    csv_frame = pl.read_csv(tmp_path / "a.csv")
    json_frame = pl.read_json(tmp_path / "a.json")
    for frame in (csv_frame, json_frame, pl.read_parquet(tmp_path / "a.parquet")):
        assert frame["core_hours"].to_list() == [64, 8, 24, 2, None]
    assert csv_frame["start_time"][0] == json_frame["start_time"][0] == "2024-01-31T11:00:00Z"
    assert len((tmp_path / "a.md").read_text().splitlines()) == 7
    assert "2024-01-31 20:00:00" in (tmp_path / "a.txt").read_text()


@pytest.mark.parametrize(("option", "file_name"), [("-o", "jobs.csv"), ("--plot", "jobs.svg")])
def test_source_is_not_overwritten(option, file_name, run_cli, write_file):
    source = write_file(MONTH_END.read_bytes(), name=file_name)
    assert "is a source" in run_cli("jobs", source, option, source).stderr
    assert source.read_bytes() == MONTH_END.read_bytes()


def test_error_leaves_the_existing_output_file_unchanged(run_cli, write_file):
    output_file = write_file("previous content", name="old.csv")
    assert run_cli("jobs", MONTH_END, "--columns=nope", "-o", output_file).exit_status == 2
    assert output_file.read_text() == "previous content\n"


def test_table_fits_the_terminal_and_reports_omitted_rows(run_cli, write_file, monkeypatch):
    monkeypatch.setenv("COLUMNS", "70")
    lines = [f"{job_id}|{'模拟' * 30}|ada|COMPLETED|02:05:00|4|3277M" for job_id in range(60)]
    table = run_cli("jobs", write_file("JobID|JobName|User|State|Elapsed|NCPUS|ReqMem", *lines)).stdout
    display_widths = [len(line) + len(re.findall("[模拟]", line)) for line in table.splitlines()[:-1]]
    assert max(display_widths) <= 70
    assert "2h 05m" in table
    assert "10 more rows" in table
    assert "3.2 GiB" in run_cli("jobs", write_file("JobID|ReqMem", "1|3277M"), "--columns=requested_memory").stdout


def test_job_names_are_escaped_in_each_output_format(run_cli, write_file):
    names = ["=cmd()", "\x1b[2Jgone", "<b>*x*</b>", "[red]x"]
    source = write_file("JobID|JobName", *(f"{job_id}|{name}" for job_id, name in enumerate(names)))

    def render_names(output_format):
        return run_cli("jobs", source, "--columns=name", f"--output={output_format}").stdout

    assert [row["name"] for row in json.loads(render_names("json"))] == names
    assert next(csv.DictReader(io.StringIO(render_names("csv"))))["name"] == "'=cmd()"
    assert render_names("table").splitlines()[1:] == ["=cmd()", "\\x1b[2Jgone", "<b>*x*</b>", "[red]x"]
    assert r"\<b\>\*x\*\</b\>" in render_names("markdown")


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        (["--sort=-core_hours", "--limit=2"], ["1", "3"]),
        (["--sort=core_hours", "--limit=0"], ["4", "2", "3", "1", "5"]),  # Null sorts last.
        (["--sort=-user,cores"], ["4", "3", "5", "2", "1"]),
    ],
)
def test_sort_limit_and_columns(options, expected_ids, run_cli):
    stdout = run_cli("jobs", MONTH_END, *options, "--columns=job_id", "--output=csv").stdout
    assert stdout.splitlines() == ["job_id", *expected_ids]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("usage --by acount", "did you mean account"),
        ("jobs --state faild", "did you mean failed"),
        ("jobs --where 'cors > 1'", "did you mean cores"),
        ("jobs --where 'cores >'", "invalid --where condition.*example"),
        ("jobs --timezone Europe/Pari", "Europe/Paris"),
        ("jobs --since soon", "'soon'.*2024-03-01"),
        ("jobs --since 2024-02-01 --until 2024-01-01", "--since .* must be before --until"),
        ("jobs --format sact", "did you mean sacct"),
        ("jobs -o x.ods", "cannot infer the output format.*--output"),
        ("jobs --chart waits", "--plot FILE"),
        ("usage --every fortnight", "'fortnight'.*(span|duration)|(span|duration).*'fortnight'"),
        ("usage --total --by user", "--by and --total cannot be combined"),
        ("utilization --every 1ms", "--every 1ms .* the limit is"),
        ("utilization --capacity 0", "--capacity .* above 0"),
    ],
)
def test_usage_error_suggests_a_correction(arguments, expected_message, run_cli):
    exit_status, stdout, stderr = run_cli(*shlex.split(arguments), MONTH_END)
    assert (exit_status, stdout) == (2, "")
    assert re.search(expected_message, stderr), stderr
