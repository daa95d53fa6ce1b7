"""Attribute, allocation and carbon tables, as spreadsheet programs save them."""

from datetime import UTC, date, datetime

import pytest
import xlsxwriter

from support.samples import select_rows
from support.site_files import parse_site, write_site

START, END = datetime(2026, 2, 28, 23, tzinfo=UTC), datetime(2026, 12, 30, 23, tzinfo=UTC)
ALLOCATIONS = [("007", START, END, 50400, "core_hours"), ("qcd", None, None, 2058600.5, "core_hours")]
HEADER = "account,since,until,amount,unit\n"
CARBON = "clusters:\n  orion: {carbon_intensity: t.csv}"


def select_allocations(site):
    return select_rows(site.allocations, "owner start_time end_time amount unit")


@pytest.mark.parametrize(
    "table",
    [
        HEADER + "007,2026-03-01,2026-12-31,50400,core_hours\nqcd,,,2058600.5,core_hours",
        "\ufeff Account ;SINCE;Until;Amount;Unit\r\n007;01.03.2026;31.12.2026;50.400;Core hours\r\n;;;;\r\n"
        "qcd;;;2.058.600,5;core-hours\r\n",
        "Grants 2026\n\naccount\tsince\tuntil\tamount\tunit\t\n007\t3/1/2026\t12/31/2026\t50,400\tcore_hours\t\n"
        "qcd\t\t\t2,058,600.50\tcore_hours\t\n",
        'sep=,\n' + HEADER + '="007", "1 Mar 2026" , "Dec 31, 2026",50\xa0400,core_hours\n' + HEADER
        + "qcd,,,2'058'600.5,core_hours\n",
        HEADER + "007,01/03/2026 12:00 AM,31/12/2026 00:00,5.04E+04,core_hours\nqcd,,,2058600.5,core_hours",
        HEADER + "007,2026-03-01,2026-12-31,50400,core_hours\nqcd,0001-01-01,31.12.9999 23:59,2058600.5,core_hours",
        HEADER + "007,2026-02-28T23:00:00Z,2026-12-30 18:00-05:00,50400,core_hours\nqcd,,,2058600.5,core_hours",
    ],
)  # fmt: skip
def test_saved_forms_equal_clean_file(tmp_path, table):
    site, problems = parse_site(write_site(tmp_path, "allocations: t.csv", t=table))
    assert (select_allocations(site), problems) == (ALLOCATIONS, [])


def test_workbook_supplies_each_table_from_its_worksheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "dd/mm/yy"}) as workbook:
        projects, grants = workbook.add_worksheet("Projects"), workbook.add_worksheet("Grants")
        projects.write_row("B2", ["Account", "Cost Centre"])
        projects.write_column("B3", ["007", 42])
        projects.merge_range("C3:C4", "Physics")
        grants.write_row(0, 0, ["account", "since", "until", "amount", "unit"])
        grants.write_row(1, 0, ["007", date(2026, 3, 1), date(2026, 12, 31), 50400, "core_hours"])
        grants.write_row(2, 0, ["qcd", None, None, 2058600.5, "core_hours"])
        grants.write_row(3, 0, ["llm", None, None, 1.234, "gpu_hours"])
    site, problems = parse_site(write_site(tmp_path, "attributes: book.xlsx\nallocations: book.xlsx#Grants"))
    assert problems == []
    assert select_allocations(site) == [*ALLOCATIONS, ("llm", None, None, 1.234, "gpu_hours")]
    assert sorted(select_rows(site.attributes["cost_centre"].rows, "owner value")) == [
        ("007", "Physics"),
        ("42", "Physics"),
    ]


def test_damaged_workbook_is_an_error(tmp_path):
    (tmp_path / "book.xlsx").write_text("account,pi\n")
    _, [(file, _, message)] = parse_site(write_site(tmp_path, "attributes: book.xlsx"))
    assert (file, message[:23]) == ("book.xlsx", "not a readable workbook")


@pytest.mark.parametrize(
    ("key", "table", "line", "message"),
    [
        ("allocations", "account;amount;unit\nqcd;50.400;core_hours", 2, "may be 50.4 or 50400"),
        ("allocations", HEADER + "qcd,03/01/2026,,1,cost", 2, "day or the month first"),
        ("allocations", HEADER + "qcd,46082,,1,cost", 2, "since must be a date"),
        ("allocations", HEADER + "qcd,2027,2026,1,cost", 2, "must be before until"),
        ("allocations", HEADER + "qcd,,,-1,cost", 2, "must be 0 or more"),
        ("allocations", HEADER + "qcd,,,,cost", 2, "no amount"),
        ("allocations", HEADER + "qcd,,,1,corehours", 2, "did you mean core_hours"),
        ("allocations", HEADER + "qcd,,,50,400,cost", 2, "quote a value that contains ','"),
        ("allocations", HEADER + "qcd,,,1,cost\n\nqcd,,,2,cost", 4, "the same dates in t.csv, line 2"),
        ("allocations", "project,amount,unit\nqcd,1,cost", 1, "expected one of the columns account, user"),
        ("attributes", "project,pi\nqcd,Curie", 1, "found no header"),
        ("attributes", "account,user,pi\nqcd,ada,Curie", 1, "both account and user"),
        ("attributes", "account,name\nqcd,Lattice", 1, "name is the name of a built-in column"),
        ("attributes", "account,PI,pi\nqcd,a,b", 1, "two columns have the name pi"),
        ("attributes", "account,pi,untill\nqcd,a,2026", 1, "did you mean until?"),
        ("attributes", "account,pi\n,Curie", 2, "the row has no account"),
        ("attributes", "account,pi\nqcd\0,Curie", 2, "control character"),
        ("attributes", "account,pi\nqcd,#N/A", 2, "failed formula"),
        ("attributes", 'account,pi\nllm,"a\nb"\nqcd,"Curie\nocean,Bohr', 4, "check the quotes"),
        ("attributes", "account,pi,since\nqcd,Curie,\nqcd,Bohr,2026", 3, "'Curie' at the same time in t.csv, line 2"),
        ("attributes", "account,pi\nqcd,Müller".encode("cp1252"), None, "save the file as UTF-8"),
    ],
)
def test_mistake_has_one_problem_with_its_line(tmp_path, key, table, line, message):
    _, problems = parse_site(write_site(tmp_path, f"{key}: t.csv", t=table))
    assert [problem[:2] for problem in problems] == [("t.csv", line)], problems
    assert message in problems[0][2]


def read_carbon_rows(directory, table):
    site, problems = parse_site(write_site(directory, CARBON, t=table))
    assert problems == []
    rows = select_rows(site.carbon.sort("start_time"), "start_time end_time carbon_intensity")
    return [(f"{start:%m-%d %H}", end and f"{end:%m-%d %H}", intensity) for start, end, intensity in rows]


@pytest.mark.parametrize("step", [1, -1])
def test_carbon_series_passes_the_ambiguous_hour_twice(tmp_path, step):
    rows = ["2026-10-25 01:00;1,5", "2026-10-25 02:00;2", "2026-10-25 02:00;3", "2026-10-25 03:00;"]
    assert read_carbon_rows(tmp_path, "\n".join(["Time;gCO2/kWh", *rows[::step]])) == [
        ("10-24 23", "10-25 00", 1.5),
        ("10-25 00", "10-25 01", 2),
        ("10-25 01", "10-25 02", 3),
        ("10-25 02", "10-25 03", None),
    ]


@pytest.mark.parametrize(("header", "last_end"), [("since", None), ("date", "03-31 22"), ("Date (UTC)", "04-01 00")])
def test_end_of_carbon_series(tmp_path, header, last_end):
    table = f"{header},zone,Carbon Intensity gCO2/kWh\n2026-02,DE,400\n2026-03,DE,300"
    assert read_carbon_rows(tmp_path, table)[-1][1:] == (last_end, 300)


def test_two_intensities_at_one_time_are_an_error(tmp_path):
    _, problems = parse_site(write_site(tmp_path, CARBON, t="since,carbon_intensity\n2026,1\n2026,2"))
    assert problems == [("t.csv", 3, "t.csv, line 2 has another intensity for the same time; keep one row")]
