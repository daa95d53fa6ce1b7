from datetime import UTC, datetime

import pytest

import corehours
from support.samples import select_rows
from support.site_files import load_site_jobs, parse_site, write_site

CLUSTER = "clusters:\n  orion:\n    "


def test_node_groups_outages_and_prices_become_rows(tmp_path):
    text = """
        timezone: America/New_York
        clusters:
          orion:
            pue: 1.25
            node_groups:
              - {nodes: "cn[1-2]", queues: [cpu, long], cores: 32, memory: 128G, until: 2026-04-01, idle_watts: 160}
              - {nodes: cn1, queues: gpu, cores: 64, gpus: 4, gpu_peak_watts: 400, since: 2026-04-01 14:30,
                 until: 9999-12-31 23:59}
            outages: {nodes: cn2, since: 2026-03-10T00:00Z, until: ~}
            prices:
              - {account: [007, no], core_hour: 2e-2}
    """
    site, problems = parse_site(write_site(tmp_path, text))
    assert problems == []
    assert select_rows(site.capacity, "node resource role amount queues memory idle_watts peak_watts") == [
        ("cn1", "cpu", "provided", 32, ["cpu", "long"], 128 << 30, 160, None),
        ("cn2", "cpu", "provided", 32, ["cpu", "long"], 128 << 30, 160, None),
        ("cn1", "cpu", "provided", 64, ["gpu"], None, None, None),
        ("cn1", "gpu", "provided", 4, ["gpu"], None, None, 400),
        ("cn2", "cpu", "down", None, None, None, None, None),
        ("cn2", "gpu", "down", None, None, None, None, None),
    ]
    assert select_rows(site.capacity[[1, 2, 4]], "start_time end_time") == [
        (None, datetime(2026, 4, 1, 4, tzinfo=UTC)),
        (datetime(2026, 4, 1, 18, 30, tzinfo=UTC), None),
        (datetime(2026, 3, 10, tzinfo=UTC), None),
    ]
    assert select_rows(site.prices, "cluster account core_hour") == [("orion", "007", 0.02), ("orion", "no", 0.02)]
    assert select_rows(site.carbon, "start_time pue carbon_intensity") == [(None, 1.25, None)]


@pytest.mark.parametrize("text", ["", "# nothing\n", "clusters:\n", "version: 1\nclusters:\n  orion:\n"])
def test_every_key_is_optional(tmp_path, text):
    assert load_site_jobs(write_site(tmp_path, text)).jobs().height == 3


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("currency: EUR\ntimzone: UTC", 2, "no key 'timzone'; did you mean timezone?"),
        ("timezone: Europe/Berln", 1, "did you mean Europe/Berlin"),
        ("pue: 1.2", 1, "it belongs to a cluster"),
        ("currency: EUR\ncurrency: USD", 2, "currency is defined twice"),
        ("version: 2\nnew_key: 1", 1, "format version 2"),
        ("attributes: [missing.csv]", 1, "there is no file missing.csv"),
        ("clusters: [orion]", 1, "KEY: VALUE"),
        ("clusters:\n  pue: 1.2", 2, "expected the name of a cluster"),
        ("- timezone", 1, "KEY: VALUE"),
        (CLUSTER + "pue: 0.9", 3, "pue must be 1 or more"),
        (CLUSTER + "pue: 1,2", 3, "pue must be a number"),
        (CLUSTER + "carbon_intensity: 400 g", 3, "must be a number"),
        (CLUSTER + "node_groups: [{nodes: cn[1-2]}]", 3, "quote a node list"),
        (CLUSTER + "node_groups: [{nodes: 'cn[2-1]'}]", 3, "bad node list"),
        (CLUSTER + "node_groups: [{cores: 4}]", 3, "has no nodes"),
        (CLUSTER + "node_groups: [{node: a}]", 3, "did you mean nodes?"),
        (CLUSTER + "node_groups: [{nodes: a, cores: -4}]", 3, "cores must be a whole number"),
        (CLUSTER + "node_groups: [{nodes: a, cores: [4]}]", 3, "cores takes one value"),
        (CLUSTER + "node_groups: [{nodes: a, memory: 128}]", 3, "memory must be a size"),
        (CLUSTER + "node_groups: [{nodes: a, idle_watts: 9, peak_watts: 8}]", 3, "must not be below idle_watts"),
        (CLUSTER + "node_groups: [{nodes: a, since: 2026-02-30}]", 3, "since must be a date"),
        (CLUSTER + "node_groups: [{nodes: a, since: 7d}]", 3, "since must be a date"),
        (CLUSTER + "node_groups: [{nodes: a, since: 03/04/2026}]", 3, "since must be a date"),
        (CLUSTER + "node_groups: [{nodes: a, since: 2026-03-01, until: 2026-03}]", 3, "must be before until"),
        (CLUSTER + "node_groups:\n    - {nodes: 'n[1-4]'}\n    - {nodes: 'n[3-9]'}", 5, "line 4 also has n[3-4]"),
        (CLUSTER + "node_groups: [{nodes: a}]\n    outages: [{nodes: b, since: 2026}]", 4, "the outage is on b"),
        (CLUSTER + "outages: [{nodes: a}]", 3, "needs since, until or both"),
        (CLUSTER + "prices: [{core_hour: -1}]", 3, "must be 0 or more"),
        (CLUSTER + "prices: [{core_hour: .nan}]", 3, "must be a number"),
        (CLUSTER + "prices: [{core_hour: 0,02}]", 3, "a comma ends a value"),
        (CLUSTER + "prices: [{queue: cpu}]", 3, "a price needs one of"),
        (CLUSTER + "prices: [{queue: '', core_hour: 1}]", 3, "queue has no name"),
        (CLUSTER + "prices: [{queue: 'gpu*', core_hour: 1}]", 3, "exact names"),
        (CLUSTER + "prices:\n    - {core_hour: 1}\n    - {gpu_hour: 1, since: 2026}", 5, "ties with that at site.yaml"),
    ],
)
def test_mistake_has_one_problem_with_its_line(tmp_path, text, line, message):
    _, problems = parse_site(write_site(tmp_path, text))
    assert [problem[:2] for problem in problems] == [("site.yaml", line)], problems
    assert message in problems[0][2]


def test_load_reports_first_error_and_their_number(tmp_path):
    with pytest.raises(corehours.InputError, match=r"site.yaml, line 1: .*currency\? \(first of 2 errors"):
        load_site_jobs(write_site(tmp_path, "curency: EUR\nstor: jobs"))
