"""The charts of waste and efficiency. The expected values follow from the table beside THREE_JOBS."""

from support.chart_specs import get_axis_titles, get_mark_type, get_points


def test_waste_is_stacked_by_cause(plot_command, three_jobs):
    [[bars]] = plot_command("waste", three_jobs)
    assert (get_mark_type(bars), get_axis_titles(bars)) == ("bar", ("lost core hours", None))
    assert get_points(bars, "y", "color", "x") == [("ada", "idle_cores", 16 * 0.75), ("grace", "failed", 4)]


def test_efficiency_circles_are_sized_by_core_hours(plot_command, write_file, three_jobs):
    # Same size and efficiency as job 2.
    similar_job = write_file("JobID|State|NCPUS|Elapsed|TotalCPU", "4|COMPLETED|4|01:00:00|02:00:00")
    [[circles]] = plot_command("jobs", three_jobs, similar_job)
    assert (get_mark_type(circles), get_axis_titles(circles)) == ("circle", ("core hours per job", "CPU efficiency"))
    assert circles["encoding"]["x"]["scale"]["type"] == "log"
    assert sorted(get_points(circles, "x", "y", "size")) == [(4, 0.5, 8), (8, 1, 8), (16, 0.25, 16)]
