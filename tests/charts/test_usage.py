"""The charts of usage. The expected values follow from the table beside THREE_JOBS."""

from support.chart_specs import get_axis_titles, get_layers, get_mark_type, get_points
from support.report_sources import format_job_log


def test_usage_has_bar_per_user(plot_command, three_jobs):
    [[bars]] = plot_command("usage", three_jobs)
    assert (get_mark_type(bars), get_axis_titles(bars)) == ("bar", ("core hours", None))
    assert bars["encoding"]["y"]["scale"]["domain"] == ["ada", "grace"]
    assert get_points(bars, "y", "x", "tooltip") == [
        ("ada", 24, "ada\n24 core hours, 2 jobs"),
        ("grace", 4, "grace\n4 core hours, 1 job"),
    ]


def test_smallest_users_are_summed_as_others(plot_command, write_file):
    [[bars]] = plot_command("usage", write_file(*format_job_log(*(f"user{number}" for number in range(1, 19)))))
    largest = [(f"user{number}", 1200 * number) for number in range(18, 3, -1)]
    assert get_points(bars, "y", "x") == [*largest, ("others", 1200 * (1 + 2 + 3))]


def test_user_named_others_is_distinct_from_the_summed_users(plot_command, write_file):
    source = write_file(*format_job_log(*(f"user{number}" for number in range(1, 18)), "others"))
    [[bars]] = plot_command("usage", source)
    core_hours = dict(get_points(bars, "y", "x"))
    assert (core_hours['"others"'], core_hours["others"]) == (1200 * 18, 1200 * (1 + 2 + 3))


def test_user_named_idle_is_distinct_from_idle_cores(plot_command, write_file):
    [[bars]] = plot_command("utilization --by user --chart shares --capacity 30", write_file(*format_job_log("idle")))
    assert get_points(bars, "y", "x") == [("idle", 2400), ('"idle"', 1200)]


def test_usage_by_period_stacks_groups(plot_command, three_jobs):
    [[bars]] = plot_command("usage --by account --every 2h", three_jobs)
    assert (get_mark_type(bars), get_axis_titles(bars)) == ("bar", ("start of the period (UTC)", "core hours"))
    assert get_points(bars, "x", "color", "order", "y") == [
        ("2024-01-01 00:00:00", "climate", 0, 8),
        ("2024-01-01 00:00:00", "steel", 1, 2),
        ("2024-01-01 02:00:00", "climate", 0, 16),
        ("2024-01-01 02:00:00", "steel", 1, 2),
    ]


def test_monthly_total_has_axis_entry_for_empty_month(plot_command, write_file):
    job_lines = (
        f"{month}|COMPLETED|{month}|2024-0{month}-10T00:00:00|2024-0{month}-10T01:00:00" for month in (1, 2, 4)
    )
    [[bars]] = plot_command("usage --total --every month", write_file("JobID|State|NCPUS|Start|End", *job_lines))
    assert bars["encoding"]["x"]["scale"]["domain"] == ["2024-01", "2024-02", "2024-03", "2024-04"]
    assert get_points(bars, "x", "y") == [("2024-01", 1), ("2024-02", 2), ("2024-04", 4)]
    assert bars["encoding"]["color"]["legend"] is None


def test_cost_by_attribute_marks_the_earlier_period(load_lines, write_file):
    write_file("account,department", "a,Physics", name="projects.csv")
    site_lines = ["currency: EUR", "attributes: [projects.csv]", "clusters: {orion: {prices: [{core_hour: 2}]}}"]
    jobs = [f"{day}|a|{day}|2024-01-0{day}T00:00:00|2024-01-0{day + 1}T00:00:00" for day in (1, 2, 3)]
    trace = load_lines("JobID|Account|NCPUS|Start|End", *jobs, site=write_file(*site_lines, name="site.yaml"))
    chart = trace.filter(period="2024-01-03").plot.usage("department", compare="previous", column="cost")
    bars, marks = get_layers(chart)
    assert get_axis_titles(bars) == ("EUR", None)
    assert get_points(bars, "y", "x") == [("Physics", 144)]
    assert get_points(marks, "y", "x") == [("Physics", 96)]


def test_chart_without_cost_names_the_setting(run_cli, three_jobs, tmp_path):
    result = run_cli("usage", three_jobs, "--chart=cost", "--plot", tmp_path / "cost.svg")
    assert result.exit_status == 2
    assert "set `prices` in the site file" in result.stderr
