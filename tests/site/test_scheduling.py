"""The section `scheduling` of the site file."""

import pytest

from corehours.model.scheduling import RunningLimit, Scheduling
from corehours.site import template
from support.site_files import load_site_jobs, parse_site, write_site


def test_keys_of_a_cluster_replace_those_at_the_top_level(tmp_path):
    text = """
    scheduling:
      policy: FCFS
      half_life: 0
      limits: {per: "user, queue", max_jobs: 2}
    clusters:
      orion:
        scheduling: {policy: conservative, max_age: 36h, limits: []}
      vega:
    """
    site, problems = parse_site(write_site(tmp_path, text))
    assert problems == []
    default = Scheduling(policy="fcfs", half_life=0, limits=(RunningLimit({}, ("user", "queue"), max_jobs=2),))
    assert site.get_scheduling("vega") == site.get_scheduling("other") == default
    assert site.get_scheduling("orion") == Scheduling(policy="conservative", half_life=0, max_age=36 * 3600)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("policy: backfill", "fcfs"),
        ("polcy: easy", "did you mean"),
        ("half_life: 7", "a duration with a unit"),
        ("max_age: 0", "a duration with a unit"),
        ("age_weight: -1", "0 or more"),
        ("shares: {ada: many}", "shares of ada must be a number"),
        ("limits: [{per: user}]", "needs max_cores, max_jobs or both"),
        ("limits: [{per: group, max_jobs: 1}]", "qos"),
        ("limits: [{user: '*', max_jobs: 1}]", "a limit applies to all"),
        ("limits: [{max_cores: 0}]", "1 or more"),
    ],
)
def test_mistake_is_reported_with_its_line(tmp_path, line, expected):
    _, [(_, line_number, message)] = parse_site(write_site(tmp_path, f"scheduling:\n  {line}\n"))
    assert line_number == 2
    assert expected in message


def test_generated_section_is_parsed_to_the_same_settings(tmp_path):
    scheduling = Scheduling(
        policy="easy",
        size_weight=-2,
        max_age=5400,
        half_life=0,
        shares={"007": 12.5, "a: b": 1},
        limits=(RunningLimit({"account": ("no", "x#y")}, ("user",), 8, 2), RunningLimit({"qos": ("a",)}, max_jobs=1)),
    )
    path = write_site(tmp_path)
    path.write_text(
        template.render_site_file(load_site_jobs(path)._selection.tables, "UTC", None, {"orion": scheduling})
    )
    site, problems = parse_site(path)
    assert problems == []
    assert site.get_scheduling("orion") == scheduling
