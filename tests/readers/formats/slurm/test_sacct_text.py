"""sacct's delimited text: delimiters, headers, spreadsheet dialects and timestamps."""

import csv
import io
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours import CorehoursWarning, InputError
from corehours.readers import blocks
from support.samples import GIB, LAB, ORIGIN, select_rows

RECORDED_LINES = (LAB / "sacct-trailing-bar.txt").read_text("utf-8").splitlines()
TABLE = [line.removesuffix("|").replace("a|b|c", "a/b").split("|") for line in RECORDED_LINES]
HEADER, *RECORDS = TABLE
BLANK_ROW = [""] * len(HEADER)


def format_csv(table=TABLE, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(table)
    return text.getvalue()


def join_cells(delimiter, table=TABLE, line_terminator="\n"):
    return "".join(delimiter.join(cells) + line_terminator for cells in table)


def transform_column(title, transform):
    index = HEADER.index(title)
    return [HEADER, *([*cells[:index], transform(cells[index]), *cells[index + 1 :]] for cells in RECORDS)]


VARIANTS = {
    "trailing bar": join_cells("|", line_terminator="|\n"),
    "tabs": join_cells("\t"),
    "unquoted commas": join_cells(","),
    "unquoted semicolons": join_cells(";"),
    "multi-character delimiter": join_cells("^|^"),
    "non-ASCII delimiter": join_cells("¦"),
    "spaces around the bars": join_cells(" | "),
    "columns reversed": join_cells("|", [cells[::-1] for cells in TABLE]),
    "CSV": format_csv(),
    "CSV with semicolons and a BOM": "\ufeff" + format_csv(delimiter=";"),
    "CSV with every cell quoted": format_csv(quoting=csv.QUOTE_ALL),
    "bars with every cell quoted": format_csv(quoting=csv.QUOTE_ALL, delimiter="|"),
    "each line in one cell": format_csv([["|".join(cells)] for cells in TABLE]),
    "lines split at their commas": format_csv([("|".join(cells).split(",") + [""] * 9)[:9] for cells in TABLE]),
    "CR line endings": join_cells("|", line_terminator="\r"),
    "blank rows and a title": format_csv(
        [["Cluster usage", *BLANK_ROW[1:]], BLANK_ROW, *TABLE[:3], BLANK_ROW, [], *TABLE[3:], BLANK_ROW]
    ),
    "shell prompt": f"[ada@login ~]$ sacct -P \\\n> -o {','.join(HEADER)}\n" + join_cells("|"),
    "trailing empty columns": format_csv([[*cells, "", ""] for cells in TABLE]),
    "user-added column": format_csv([[*HEADER, "Cost (EUR)"], *([*cells, "seen"] for cells in RECORDS)]),
    "reworded titles": format_csv(
        [[{"JobID": "Job ID", "MaxRSS": "max_rss"}.get(title, title.upper()) for title in HEADER], *RECORDS]
    ),
    "two copies concatenated": join_cells("|") + "\ufeff" + join_cells("|"),
    "header sorted to the end": format_csv([*RECORDS, HEADER]),
    "step ids as numbers": format_csv(
        transform_column("JobID", lambda text: text.removesuffix(".0").replace(".1", ",1")), delimiter=";"
    ),
    "exit codes as times of day": format_csv(
        transform_column("ExitCode", lambda text: text and "{:0>2}:{:0>2}:00".format(*text.split(":")))
    ),
    "durations as times of day": format_csv(transform_column("Elapsed", lambda text: f"12{text[2:]} AM")),
    "decimal commas": format_csv(transform_column("TotalCPU", lambda text: text.replace(".", ",")), delimiter=";"),
}


@pytest.fixture(scope="module")
def expected_jobs(tmp_path_factory):
    path = tmp_path_factory.mktemp("sacct") / "jobs.txt"
    path.write_text(join_cells("|"), "utf-8")
    return corehours.load(path, timezone="UTC").jobs().drop("source")


@pytest.mark.slow
@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_variant_gives_the_same_jobs_across_a_block_boundary(text, expected_jobs, write_file, monkeypatch):
    monkeypatch.setattr(blocks, "PIECE_SIZE", 300)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", len(text) // 2)
    jobs = corehours.load(write_file(text.encode()), timezone="UTC").jobs()
    assert_frame_equal(jobs.drop("source"), expected_jobs)


@pytest.mark.parametrize(
    "timestamps",
    [
        ["2024-01-25 14:30:00", "25.01.2024 14:30", "25/01/2024 14:30", "25 Jan 2024 14:30:00", "45316.6041666667"],
        ["1/25/24 2:30:00 PM", "2024-01-25T15:30:00+01:00", "2024-01-25T14:30:00.75Z"],
        ["1706193000"],
    ],
    ids=["day first", "month first", "epoch"],
)
def test_timestamp_formats(timestamps, load_lines):
    jobs = load_lines("JobID|Start", *(f"{job_id}|{text}" for job_id, text in enumerate(timestamps, 1))).jobs()
    assert jobs["start_time"].to_list() == [ORIGIN.replace(day=25, hour=14, minute=30)] * len(timestamps)


def test_date_with_ambiguous_day_and_month_is_rejected(load_lines):
    with pytest.raises(InputError, match=r"line 2: .*day, month and year.*'01/02/2024 10:00'"):
        load_lines("JobID|Start", "1|01/02/2024 10:00")


def test_date_with_dashes_and_two_digit_year_is_rejected(load_lines):
    with pytest.raises(InputError, match="'27-01-15 10:00'"):
        load_lines("JobID,Start", "1,27-01-15 10:00")


def test_ambiguous_daylight_saving_hour_is_resolved_by_elapsed_time(load_lines):
    lines = ["JobID|Start|End|Elapsed", "1|2024-10-27T02:50:00|2024-10-27T02:10:00|00:20:00"]
    [(start, end)] = select_rows(load_lines(*lines, timezone="Europe/Berlin").jobs(), "start_time end_time")
    assert (f"{start:%H:%M}", f"{end:%H:%M}") == ("00:50", "01:10")


def test_timestamp_without_year_or_hour_is_null(load_lines):
    timestamps = ["12:30:05", "Ystday 12:30", "5 Jan 12:30", "01/05-12:30:05", "5 Jan 2024"]
    records = (f"{job_id}|{text}|{text}|01:00|0:0" for job_id, text in enumerate(timestamps, 1))
    with pytest.warns(CorehoursWarning, match="SLURM_TIME_FORMAT"):
        trace = load_lines("JobID|Start|End|Elapsed|ExitCode", *records)
    assert select_rows(trace.jobs(), "state start_time duration") == [("completed", None, 60)] * len(timestamps)


def test_extra_delimiters_are_assigned_to_free_text_fields(load_lines):
    trace = load_lines(
        "JobID|JobName|State|Constraints|Elapsed|SubmitLine",
        "1|a|b|FAILED|intel|amd|00:00:05|sbatch --wrap 'x | y'",
        all_columns=True,
    )
    assert select_rows(trace.jobs(all_columns=True), "name state slurm_constraints duration slurm_submitline") == [
        ("a|b", "failed", "intel|amd", 5, "sbatch --wrap 'x | y'")
    ]


@pytest.mark.parametrize("name", ["two\nlines", "a\n\nb|c\nd"])
def test_job_name_may_contain_newlines(name, load_lines):
    lines = ["JobID|JobName|State|MaxRSS", f"1|{name}|COMPLETED|", "1.batch|batch|COMPLETED|1G", "2|next|FAILED|"]
    expected = [("1", name, GIB), ("2", "next", None)]
    assert select_rows(load_lines(*lines).jobs(), "job_id name max_used_memory") == expected
    quoted = format_csv([["JobID", "JobName", "State"], ["1", name, "COMPLETED"]])
    assert load_lines(quoted).jobs()["name"].to_list() == [name]


def test_invalid_utf8_does_not_stop_the_load(write_file):
    assert corehours.load(write_file(b"JobID|JobName|NCPUS\n1|gr\xf6\xdfe|4\n")).jobs()["cores"].to_list() == [4]


XDMOD_RECORD = (
    "7|7|alpha|cpu|{qos}proj|grp|100|ada|4001|2024-01-01T00:00:00|2024-01-01T00:00:00|2024-01-01T00:00:00|"
    "2024-01-01T01:00:00|01:00:00|0:0|COMPLETED|1|8|8|1Gc|{tres}|02:00:00|cn1|a|b"
)
APEL_RECORD = "7|a|b|ada|grp|2024-01-01T00:00:00|2024-01-01T01:00:00|01:00:00|{cpu}|cpu|8|1|cn1|||COMPLETED"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (XDMOD_RECORD.format(qos="normal|", tres="cpu=8,mem=4G|cpu=8,gres/gpu=2"), (4 * GIB, 2, None)),
        (XDMOD_RECORD.format(qos="", tres="cpu=8,mem=4G|cpu=8,gres/gpu=2"), (4 * GIB, 2, None)),
        (XDMOD_RECORD.format(qos="", tres="gpu:2|cpu=8,mem=4G"), (4 * GIB, None, None)),
        (XDMOD_RECORD.format(qos="", tres="|cpu=8"), (8 * GIB, None, None)),
        (APEL_RECORD.format(cpu="02:00:00"), (None, None, 7200)),
        (APEL_RECORD.format(cpu="28800"), (None, None, None)),
    ],
)
def test_known_field_order_needs_no_header(line, expected, load_lines):
    jobs = load_lines(line).jobs()
    assert select_rows(jobs, "job_id name user queue cores duration") == [("7", "a|b", "ada", "cpu", 8, 3600)]
    assert select_rows(jobs, "requested_memory gpus used_cpu_time") == [expected]


def test_field_count_alone_does_not_identify_a_field_order(load_lines):
    with pytest.raises(InputError, match="without a header"):
        load_lines("7|00:01:00|00:00:30|COMPLETED|1|1|0:0")


def test_without_job_ids_steps_are_detected_by_empty_job_fields(load_lines):
    jobs = load_lines("User|CPUTimeRAW|NCPUS", "ada|7200|2", "|7200|2", "ada|7200|2").jobs()
    assert jobs["core_hours"].to_list() == [2, 2]
    with pytest.raises(InputError, match="without JobID"):
        load_lines("Account|CPUTimeRAW", "climate|7200")


def test_all_columns_preserves_raw_field_text():
    jobs = corehours.load(LAB / "sacct-wide.txt", all_columns=True).jobs(all_columns=True)
    assert select_rows(jobs.filter(pl.col("job_id") == "4"), "slurm_qos slurm_reqmem") == [("normal", "1G")]


def test_exit_code_converted_to_a_time_by_a_spreadsheet(load_lines):
    trace = load_lines("JobID,State,ExitCode", "1,OUT_OF_MEMORY,02:05:00", "2,FAILED,00:09:00", "3,FAILED,02:00:00")
    assert select_rows(trace.jobs(), "exit_code signal") == [(None, None), (None, 9), (2, None)]


def test_space_as_delimiter(load_lines):
    assert select_rows(load_lines("JobID JobName NCPUS", "1 a b 4").jobs(), "name cores") == [("a b", 4)]


def test_invalid_line_with_many_free_text_fields_is_reported_without_backtracking(load_lines):
    header = "JobID,JobName,Comment,WorkDir,SubmitLine,Extra,Constraints,StdOut,StdErr,NCPUS"
    with pytest.warns(CorehoursWarning, match="line 3"):
        assert load_lines(header, "1" + "," * 9 + "4", "2" + ",x" * 300).jobs().height == 1


@pytest.mark.parametrize(
    "lines",
    [["  JobID|NCPUS", "  1|4", "  1.0|2"], ["| JobID | NCPUS |", "|:--|--:|", "| 1 | 4 |", "| 1.0 | 2 |"]],
    ids=["indented", "Markdown table"],
)
def test_delimited_text_pasted_into_a_ticket(lines, load_lines):
    assert select_rows(load_lines(*lines).jobs(), "job_id cores") == [("1", 4)]


PASTE_TRANSFORMS = {
    "quoted": lambda text: "".join(f"> {line}".strip() + "\n" for line in ["Any idea why?", "", *text.splitlines()]),
    "from a web page": lambda text: text.replace("   ", "\xa0\xa0 ").replace("\n ", "\n\xa0"),
    "only non-breaking spaces": lambda text: text.replace(" ", "\xa0"),
}


@pytest.mark.filterwarnings("ignore:.*truncates some values")
@pytest.mark.parametrize("file_name", ["sacct-default.txt", "sacct-fixed-widths.txt", "scontrol-show-job.txt"])
def test_output_pasted_into_mail_or_a_web_page(file_name, write_file, subtests):
    def load_jobs(text):
        return corehours.load(write_file(text.encode(), name="jobs")).jobs()

    original = (LAB / file_name).read_text(errors="replace")
    expected = load_jobs(original)
    for description, transform in PASTE_TRANSFORMS.items():
        with subtests.test(description):
            assert_frame_equal(load_jobs(transform(original)), expected)


@pytest.mark.parametrize("user", ["4001", "ada", "ada.l-2@example.org", "AD\\ada"])
def test_job_cancelled_by_a_user_name_is_repaired(user, load_lines):
    lines = ["JobID|JobName|State|NewField|NCPUS", f"1|a|b|CANCELLED by {user}|x|4", f"2|c\nd|CANCELLED by {user}||2"]
    expected = [("a|b", "cancelled", 4), ("c\nd", "cancelled", 2)]
    assert select_rows(load_lines(*lines).jobs(), "name state cores") == expected


def test_step_with_a_time_limit_is_not_a_job(load_lines):
    jobs = load_lines("User|Timelimit|CPUTimeRAW|NCPUS", "ada|02:00:00|7200|2", "|01:00:00|7200|2").jobs()
    assert jobs["core_hours"].to_list() == [2]
    with pytest.raises(InputError, match="without JobID"):
        load_lines("Timelimit|CPUTimeRAW|NCPUS", "02:00:00|7200|2", "01:00:00|7200|2")


def test_submit_line_may_have_any_number_of_lines(load_lines):
    script = "sbatch --wrap " + "\n".join(f'echo "{index}" | wc | cat\n' for index in range(500))
    records = [f"{job_id}|md|COMPLETED|{script}|4\n{job_id}.0|a|COMPLETED||4" for job_id in (1, 2)]
    jobs = load_lines("JobID|JobName|State|SubmitLine|NCPUS", *records, all_columns=True).jobs(all_columns=True)
    assert select_rows(jobs, "job_id cores slurm_submitline") == [("1", 4, script), ("2", 4, script)]


def test_submit_line_takes_the_extra_delimiters_of_adjacent_free_text(load_lines):
    trace = load_lines("JobID|SubmitLine|WorkDir", "1|sbatch --wrap a | b|/work", all_columns=True)
    assert trace.jobs(all_columns=True)["slurm_workdir"].to_list() == ["/work"]


@pytest.mark.parametrize("delimiter", ["|", "^|^"])
def test_random_free_text_is_read_back_unchanged(delimiter, load_lines):
    generator = random.Random(0)
    pieces = ["a", "é", " b", "$1", "'", delimiter, "c\n"]

    def generate_text():
        return "".join(generator.choices(pieces, k=generator.randrange(3)))

    records = [
        (str(job_id), generate_text(), "CANCELLED by ada", generate_text(), "00:01:00", generate_text(), "4")
        for job_id in range(1, 300)
    ]
    header = ("JobID", "JobName", "State", "Comment", "Elapsed", "SubmitLine", "NCPUS")
    jobs = load_lines(*map(delimiter.join, [header, *records]), all_columns=True).jobs(all_columns=True)
    columns = " ".join(f"slurm_{title.lower()}" for title in header)
    assert set(select_rows(jobs, columns)) == {tuple(cell or None for cell in record) for record in records}
