"""The content of the report, as far as it can be checked without a browser."""

import json
import re

import pytest

import corehours
from support import sessions
from support.documents import find_texts
from support.report_sources import (
    HTML_INJECTION,
    JOBS,
    KRONOS,
    RESULTS,
    THREE_JOBS,
    format_job_log,
    write_kronos_run,
)
from support.samples import CORPUS

pytestmark = pytest.mark.usefixtures("fake_vega_bundle")
CLUSTER_HEADINGS = ["Usage", "Waits", "Users, accounts and queues", "Waste"]


def write_benchmark_runs(directory):
    """Write the UncleBench sample as two runs: `old` on 2027-01-04, and `new` on the next day."""
    results = (RESULTS / "bench_results.yaml").read_text()
    next_day_results = results.replace("Mon Jan  4", "Tue Jan  5").replace("01-04T", "01-05T")
    for name, text in {"old": results, "new": next_day_results}.items():
        (directory / name).mkdir(parents=True)
        (directory / name / "bench_results.yaml").write_text(text)
    return directory


def test_cluster_findings(render_report, load_lines):
    page = render_report(load_lines(*format_job_log("ada", "grace", "alan", "joan")), capacity=200)
    assert find_texts(page, "li") == [
        "4 jobs from 4 users used 12,000 core hours.",
        "These jobs used 50% of the capacity from 2024-01-01 00:01 to 2024-01-06 00:04; 12,010 core hours were idle.",
        "2 users used 70% of the core hours.",
        "10% of the core hours went to jobs that timed out; 1 user accounts for all of that.",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("anonymize", [False, True])
def test_session_findings_do_not_depend_on_anonymization(render_report, tmp_path, anonymize):
    page = render_report(
        corehours.load(sessions.build_two_task_session(tmp_path / "secret").write_files()), anonymize=anonymize
    )
    # Of 400 core-seconds, 50 are busy, 80 + 21 are overhead of the pilot and the tasks, and 160 are never used.
    assert find_texts(page, "li") == [
        "Tasks used 12% of the 0.111 core hours provided. Runtime overhead was 25%, and 62% was idle.",
        "The largest loss, 40%, is due to idle cores.",
        "2 of 2 tasks ended in the state DONE.",
    ]
    assert find_texts(page, "h2") == ["Session session1" if anonymize else "Session secret"]
    assert ("secret" in page) != anonymize


@pytest.mark.slow
@pytest.mark.parametrize("session_count", [1, 2])
@pytest.mark.parametrize("filters", [{}, {"since": "2023-11-14T22:13:30"}])
def test_session_sections_do_not_depend_on_accounting(render_report, write_file, tmp_path, session_count, filters):
    session_paths = [sessions.build_two_task_session(tmp_path / "first").write_files()]
    if session_count == 2:
        session = sessions.SessionBuilder(tmp_path / "second").add_pilot(times=(1, 6, 11, 91, 101), session="other")
        session_paths.append(session.add_task("task.0", 20, 30).write_files())
    accounting = write_file(
        "JobID|User|State|Start|End|NCPUS|NodeList",
        f"1|ada|COMPLETED|{sessions.T0 - 10}|{sessions.T0 + 110}|4|cn1",
        f"2|grace|COMPLETED|{sessions.T0 - 500}|{sessions.T0 + 500}|64|cn2",
    )

    def find_session_cells(*sources):
        page = render_report(corehours.load(*sources, timezone="UTC").filter(**filters))
        return re.findall("<td.*?</td>", page[page.index("<h2>Session") :])

    expected_cells = find_session_cells(*session_paths)
    assert len(expected_cells) > 50
    assert find_session_cells(*session_paths, accounting) == expected_cells


def test_jobs_with_counters_exclude_other_jobs(render_report, write_file, tmp_path):
    page = render_report(corehours.load(write_kronos_run(tmp_path / "run"), write_file(*THREE_JOBS)))
    assert "2 jobs with counters used 0.00333 core hours." in find_texts(page, "li")
    assert "relax" not in page.partition("<h2>Counters")[2]


@pytest.mark.parametrize("capacity", [-5, 0])
def test_invalid_capacity_is_rejected(render_report, load_lines, capacity):
    with pytest.raises(corehours.UsageError, match="`capacity=` must be a number of cores above 0"):
        render_report(load_lines(*THREE_JOBS), capacity=capacity)


def test_utilization_without_timestamps_is_omitted_with_a_warning(render_report, load_lines):
    with pytest.warns(corehours.CorehoursWarning, match="utilization is omitted: the source does not record when"):
        page = render_report(load_lines("JobID|State|NCPUS|Elapsed", "1|COMPLETED|4|01:00:00"), capacity=8)
    assert find_texts(page, "h2") == ["Usage", "Warnings"]
    assert find_texts(page, "p")[-1].startswith("The utilization is omitted")


def test_counter_findings(render_report, tmp_path):
    trace = corehours.load(write_kronos_run(tmp_path / "baseline"), write_kronos_run(tmp_path / "faster", speedup=2))
    assert find_texts(render_report(trace), "li") == [
        "4 jobs with counters used 0.00667 core hours.",
        "The ranks spent the most time on cpu: 100% of the recorded time.",
        "The largest change is in cpu: in faster, it ran at 200.0% of the first run's rate.",
    ]


def test_last_benchmark_run_is_compared_with_earlier_ones(render_report, tmp_path):
    page = render_report(corehours.load(write_benchmark_runs(tmp_path / "runs")))
    assert find_texts(page, "h2") == ["Benchmark sumsq"]
    assert find_texts(page, "li") == [
        "sumsq, compared with the reference: 12 unclear.",
        "In the last run of sumsq, 4 of 4 cases completed, counting each repeat.",
    ]
    assert {"old", "new"} <= set(find_texts(page, "td"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sources", "expected_headings"),
    [([JOBS], CLUSTER_HEADINGS), ([KRONOS], ["Counters"]), ([RESULTS, JOBS], [*CLUSTER_HEADINGS, "Benchmark sumsq"])],
)
def test_sections_match_sources_also_from_store(render_report, tmp_path, sources, expected_headings):
    corehours.import_into(tmp_path / "store", *sources)
    for trace in (corehours.load(*sources), corehours.load(tmp_path / "store")):
        assert find_texts(render_report(trace), "h2") == expected_headings


def test_table_has_formatted_cells_sort_keys_and_csv(render_report, load_lines, run_cli, write_file):
    page = render_report(load_lines(*THREE_JOBS))
    table = page.partition("<h3>Usage by user</h3>")[2]
    first_row = re.search("<tbody>.*?</tr>", table, re.DOTALL)[0]
    assert '<td>ada</td><td class="number" data-key="2">2</td>' in first_row
    assert '<td class="number" data-key="24.0" style="--bar: 100.0%">24</td>' in first_row
    embedded_csv = json.loads(re.search('<script type="application/json">(.*?)</script>', table)[1])
    assert embedded_csv == run_cli("usage", write_file(*THREE_JOBS), "--output=csv").stdout


def test_table_states_row_limit(render_report, load_lines):
    job_lines = (f"{number}|user{number}|COMPLETED|1|01:00:00" for number in range(1, 1002))
    page = render_report(load_lines("JobID|User|State|NCPUS|Elapsed", *job_lines))
    assert "The first 500 of 1,001 rows" in find_texts(page, "p")
    assert sum(cell.startswith("user") for cell in find_texts(page, "td")) == 500


def test_user_text_is_escaped_everywhere(render_report, load_lines, write_file):
    keys = ("title", "author", "version", "introduction", "conclusion")
    notes = write_file(*(f"{key}: '{HTML_INJECTION}'" for key in keys), f"comments: {{usage: '{HTML_INJECTION}'}}")
    page = render_report(load_lines(*format_job_log(HTML_INJECTION, "{{ 6 * 7 }}")), notes=notes)
    assert "<img" not in page
    assert find_texts(page, "title") == find_texts(page, "h1") == [HTML_INJECTION]
    assert find_texts(page, "p").count(HTML_INJECTION) == 3
    assert {HTML_INJECTION, "{{ 6 * 7 }}"} <= set(find_texts(page, "td"))


@pytest.mark.parametrize(
    ("options", "expected_finding"),
    [([], "2 jobs from 2 users used 3,600"), (["--user", "secretada"], "1 job from 1 user used 1,200")],
)
def test_anonymize_removes_all_names(run_cli, write_file, tmp_path, options, expected_finding):
    source = write_file(*format_job_log("secretada", "secretgrace"), name="secretlog.txt")
    result = run_cli("report", source, "--anonymize", *options, "-o", page_path := tmp_path / "report.html")
    assert result.exit_status == 0, result.stderr
    page = page_path.read_text()
    assert not re.search("secret[agl]", page)
    assert expected_finding in find_texts(page, "li")[0]


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["version-1.measured", "kronos/global-series.kresults"])
@pytest.mark.parametrize("stem", ["topsecret", "2024-topsecret"])
def test_anonymize_removes_file_names_from_job_ids(tmp_path, sample, stem):
    sample = CORPUS / sample
    source = sample.copy(tmp_path / f"{stem}{sample.suffix}")
    corehours.load(source).report(page_path := tmp_path / "report.html", anonymize=True)
    page = page_path.read_text()
    assert "topsecret" not in page
    assert "id1" in find_texts(page, "td")


def test_anonymize_removes_task_ids_that_a_user_chose(tmp_path):
    session = sessions.build_two_task_session(tmp_path / "session").add_task("topsecret.0", 75, 80)
    corehours.load(session.write_files()).report(page_path := tmp_path / "report.html", anonymize=True)
    page = page_path.read_text()
    assert "topsecret" not in page
    assert "task.1" in page
    assert "3 of 3 tasks ended in the state DONE." in find_texts(page, "li")


def test_unclebench_metadata_selects_results_and_adds_comments(run_cli, write_file, tmp_path):
    write_benchmark_runs(tmp_path / "runs")
    notes = write_file(
        "title: After <the> upgrade",
        "introduction: One.",
        "conclusion: Fine.",
        "sessions:",
        "- default: {dir: runs, platform: desk}",
        "- before: {date_start: '2027-01-04 00:00:00', date_end: '2027-01-04 23:59:00'}",
        "- after: {date_start: '2027-01-05 00:00:00'}",
        "contexts:",
        "- sumsq: {results_filter: [total], compare_comment: As expected.}",
        "benchmarks:",
        "- sumsq: {after: {result: passed, comment: no change}}",
    )
    result = run_cli("report", "-m", notes, "-o", page_path := tmp_path / "report.html")
    assert result.exit_status == 0, result.stderr
    page = page_path.read_text().partition("</main>")[0]
    assert "<h1>After &lt;the&gt; upgrade</h1>" in page
    assert "before: desk · after: desk" in page
    assert {"One.", "Fine.", "As expected.", "after: passed. no change"} <= set(find_texts(page, "p"))
    assert "Change by metric" in find_texts(page, "h3")
    assert "4 unclear" in find_texts(page, "li")[0]


def test_comment_on_absent_section_warns(render_report, load_lines, write_file):
    with pytest.warns(corehours.CorehoursWarning, match="comment on counters is omitted"):
        page = render_report(load_lines(*THREE_JOBS), notes=write_file("comments: {counters: Unused text}"))
    assert "Unused text" not in page


def test_anonymize_rejects_notes_with_sessions(render_report, load_lines, write_file):
    with pytest.raises(corehours.UsageError, match="`anonymize=True` cannot be combined with `sessions`"):
        render_report(load_lines(*THREE_JOBS), notes=write_file("sessions: {before: {dir: runs}}"), anonymize=True)


def test_anonymize_removes_benchmark_names_and_text_parameters(render_report, tmp_path, write_file):
    runs = write_benchmark_runs(tmp_path / "runs")
    for results in runs.glob("*/*.yaml"):
        results.write_text(results.read_text().replace("gcc-plain", "/home/topsecret"))
    trace = corehours.load(runs)
    assert {"topsecret", "sumsq"} <= set(re.findall(r"\w+", render_report(trace)))
    notes = write_file("contexts: {sumsq: {compare_comment: As expected.}}")
    page = render_report(trace, anonymize=True, notes=notes)
    assert not re.search("topsecret|sumsq", page)
    assert "benchmark1, compared with the reference: 12 unclear." in find_texts(page, "li")
    assert "As expected." in find_texts(page, "p")
