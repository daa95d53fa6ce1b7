"""The key figures and the sections of a cluster review. `support.documents` has the jobs and their core hours."""

import pytest

import corehours
from support.documents import JOBS, find_cards, find_table, find_texts, read_content, read_sheet, write_centre

pytestmark = [pytest.mark.usefixtures("fake_vega_bundle"), pytest.mark.filterwarnings("ignore:`cost` excludes")]


@pytest.fixture
def centre(tmp_path):
    source, site = write_centre(tmp_path)
    return corehours.load(source, site=site)


@pytest.mark.slow
def test_period_is_compared_with_the_previous_one(render_report, centre):
    page = render_report(centre.filter(period="2026Q2"))
    assert '<p class="period">2026-Q2: 2026-04-01 to 2026-06-30</p>' in page
    assert "Changes are from 2026-Q1." in page
    # 4,008 of 21,840 core hours in Q2, and 1,008 of 21,600 in Q1. The cost is incomplete, so it has no change.
    assert find_cards(page) == {
        "Utilization": ["18.4%", "of the cores", "+13.7 points"],
        "Core hours": ["4,008", "+297.6%"],
        "Jobs": ["4", "0% failed", "+100.0%"],
        "Median wait": ["0s", "90% within 0s", "+0s"],
        "Cost": ["68.36 EUR", "120 core hours have no price"],
        "Job energy": ["200 kWh", "100% estimated", "+297.6%"],
        "Job emissions": ["100 kg CO₂e", "including PUE", "+297.6%"],
    }
    assert find_texts(page, "h2")[:4] == ["Usage", "Waits", "Budgets", "Energy"]
    earth = find_table(page, "Usage by department")[0]
    assert (earth["Department"], earth["Core hours"], earth["Change"]) == ("Earth", "3,960", "+292.9%")
    budget = find_table(page, "Allocations")[0]
    assert (budget["Account"], budget["Used"], budget["Remaining"]) == ("climate", "4,848", "152")
    # 17,832 idle core hours at 10 W.
    assert "Idle resources took 47% of the machine's 379 kWh." in find_texts(page, "li")
    assert "For more figures" not in page


@pytest.mark.slow
def test_totals_without_a_period_cover_the_whole_source(render_report, centre):
    page = render_report(centre)
    assert find_cards(page)["Core hours"] == ["5,016", "Q2: 4,008 +297.6%"]
    quarters = find_table(page, "Usage by quarter")
    assert [(row["Period"], row["Core hours"]) for row in quarters] == [("2026-Q1", "1,008"), ("2026-Q2", "4,008")]
    assert "Covered only in part" not in page


@pytest.mark.slow
def test_incomplete_quarter_is_marked_and_not_compared(render_report, tmp_path):
    source, site = write_centre(tmp_path, JOBS[1:])
    page = render_report(corehours.load(source, site=site))
    assert "Covered only in part: 2026-Q1" in find_texts(page, "p")
    assert find_cards(page)["Core hours"] == ["4,968"]


@pytest.mark.slow
def test_header_says_where_the_records_end(render_report, centre, tmp_path):
    trace = centre.filter(period="2026")
    trace.report(tmp_path / "statements", split_by="account")
    for page in (render_report(trace), (tmp_path / "statements" / "climate.html").read_text()):
        assert "the records end at 2026-07-01 00:00" in page
        assert "the records begin" not in page


def test_without_a_site_file_one_line_names_the_settings(render_report, tmp_path):
    source, _ = write_centre(tmp_path)
    page = render_report(corehours.load(source, timezone="UTC", period="2026Q1").filter(account="climate"))
    assert "secretlog.txt · account climate" in page
    assert find_cards(page) == {
        "Core hours": ["1,008"],
        "Jobs": ["2", "0% failed"],
        "Median wait": ["0s", "90% within 0s"],
    }
    [hint] = [line for line in page.splitlines() if "site file" in line]
    for setting in ("node_groups", "attributes", "prices", "allocations", "idle_watts", "carbon_intensity"):
        assert setting in hint


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["html", "xlsx"])
def test_anonymize_covers_attributes_budgets_and_filters(centre, tmp_path, suffix):
    trace = centre.filter(account="secretsteel,climate", where="department <> 'secretother'", period="2026Q2")
    trace.report(path := tmp_path / f"report.{suffix}", anonymize=True)
    content = read_content(path)
    assert b"98,765" in content or b"98765" in content
    assert not [name for name in (b"secret", b"climate", b"Earth", b"pytest") if name in content]


@pytest.mark.slow
def test_workbook_has_the_key_figures_and_tables(run_cli, tmp_path):
    source, site = write_centre(tmp_path)
    result = run_cli("report", source, "--site", site, "--period=2026Q2", "-o", path := tmp_path / "report.xlsx")
    assert result.exit_status == 0, result.stderr
    figures = [(row["period_name"], row["core_hours"], row["cost (EUR)"]) for row in read_sheet(path, "Summary")]
    assert figures == [("2026-Q2", 4008, pytest.approx(68.358)), ("2026-Q1", 1008, pytest.approx(10.08))]
    assert [row["core_hours"] for row in read_sheet(path, "Usage by month")] == [2880, 960, 168]
    assert {"note": "4 jobs from 4 users used 4,008 core hours."} in read_sheet(path, "Notes")
