"""`site init` and `site check`."""

from datetime import UTC, datetime

import polars as pl
import pytest

import corehours
from corehours.model.table_registry import conform_to_table
from corehours.model.tables import Tables
from corehours.site.template import render_site_file
from support.site_files import parse_site, write_site


@pytest.fixture(autouse=True)
def hide_schedulers(monkeypatch):
    monkeypatch.setenv("PATH", "")


def test_check_lists_all_problems(tmp_path, run_cli):
    text = """
        timezone: Europe/Berlin
        curency: EUR
        attributes: p.csv
        clusters:
          orion:
            pue: 0
            node_groups:
              - {nodes: cn01, cores: 8}
              - {nodes: cn02, cores: 8, since: 2026-04-01}
            prices: [{queue: cpu, core_hour: 1, until: 2026-04-01}]
    """
    site = write_site(tmp_path, text, p="account,pi,until\nclimate,,\nocean,Curie,2026-03\n,Bohr,\n")
    problems = corehours.check_site(tmp_path / "sacct.txt", site=site)
    assert problems.with_columns(pl.col("file").str.strip_prefix(f"{tmp_path}/")).rows() == [
        ("error", "site.yaml", 2, "the site file has no key 'curency'; did you mean currency?"),
        ("error", "site.yaml", 6, "pue must be 1 or more, not 0"),
        ("error", "p.csv", 4, "the row has no account"),
        ("warning", "site.yaml", 7, "1 job (2026-03-31) ran on cn02, which no node group has at that time"),
        ("warning", "site.yaml", 7, "1 job (2026-04-02) ran on gpu01, which no node group has at that time"),
        ("warning", "site.yaml", 10, "no price covers 32 core hours of 1 job (2026-03-31) with queue 'cpu'"),
        ("warning", "site.yaml", 10, "no price covers 2 core hours of 1 job (2026-04-02) with queue 'gpu'"),
        ("warning", "p.csv", None, "account 'qcd' has 1 job (2026-04-02) without pi"),
        ("warning", "p.csv", 3, "account 'ocean' has 1 job (2026-03-31) without pi"),
    ]
    assert run_cli("site", "check", "--site", site).exit_status == 1
    assert run_cli("site", "check", "--site", tmp_path / "missing.yaml").exit_status == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clusters: {Orion: }", "no cluster 'orion'; did you mean Orion?"),
        (
            "clusters: {orion: {prices: [{queue: cpu, core_hour: 1}, {account: ocean, core_hour: 2}]}}",
            "equally specific",
        ),
        ("store: missing", "there is no store"),
    ],
)
def test_check_finds_problems_that_depend_on_jobs(tmp_path, text, message):
    site = write_site(tmp_path, text)
    sources = [] if text.startswith("store") else [tmp_path / "sacct.txt"]
    [actual] = corehours.check_site(*sources, site=site)["message"]
    assert message in actual


@pytest.mark.slow
def test_init_from_store_passes_check_and_keeps_existing_file(tmp_path, home, monkeypatch, run_cli):
    monkeypatch.delenv("COREHOURS_SITE")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    path = home / "config/corehours/site.yaml"
    corehours.import_into(tmp_path / "my: store", write_site(tmp_path).with_name("sacct.txt"), site="none")
    assert corehours.init_site(tmp_path / "my: store", site="none", timezone="Asia/Tokyo") == path
    assert run_cli("site", "check").exit_status == 0
    assert (corehours.load().timezone, corehours.load().jobs().height) == ("Asia/Tokyo", 3)
    text = path.read_text()
    assert "exists; choose another -o, or specify --force" in run_cli("site", "init", "--timezone", "UTC").stderr
    assert path.read_text() == text
    assert run_cli("site", "init", "--timezone", "UTC", "--force").exit_status == 0
    assert path.read_text() == text.replace("Asia/Tokyo", "UTC")


def test_init_without_any_source_writes_valid_file(tmp_path):
    assert corehours.check_site(site=corehours.init_site(file=tmp_path / "new.yaml")).is_empty()


def test_template_folds_recorded_nodes_into_dated_groups(tmp_path):
    march, april = datetime(2026, 3, 1, 5, 30, tzinfo=UTC), datetime(2026, 3, 31, 22, tzinfo=UTC)
    columns = ("node", "resource", "amount", "start_time", "end_time")
    records = [
        *((node, "cpu", 8.0, march, None) for node in ("cn1", "cn2", "g1")),
        ("cn3", "cpu", 8.0, april, None),
        ("g1", "gpu", 2.0, march, april),
        ("g1", "gpu", 4.0, april, None),
    ]
    rows = pl.LazyFrame(records, columns, orient="row")
    rows = rows.with_columns(role=pl.lit("provided"), cluster=pl.lit("no"), memory=1500 << 20, queues=["a b"])
    capacity = conform_to_table(rows, "capacity").collect()
    text = render_site_file(
        Tables({"capacity": capacity}, "UTC", pl.DataFrame(), pl.DataFrame(), {}), "Europe/Berlin", None
    )
    assert text.count("- nodes:") == 4
    site, problems = parse_site(write_site(tmp_path, text))
    assert problems == []
    columns = [*columns, "cluster", "memory", "queues"]
    expected = capacity.filter((pl.col("node") != "g1") | (pl.col("resource") == "gpu")).select(columns)
    assert site.capacity.select(columns).join(expected, columns, "semi", nulls_equal=True).height == 5


def test_yaml_argument_is_the_site_file(tmp_path, run_cli):
    assert run_cli("site", "init", tmp_path / "new.yaml").exit_status == 0
    assert run_cli("site", "check", tmp_path / "new.yaml").exit_status == 0


@pytest.mark.parametrize("name", ["p.csv", "c.csv"])
def test_output_does_not_overwrite_a_table_of_the_site(tmp_path, run_cli, name):
    text = "attributes: p.csv\nclusters: {orion: {carbon_intensity: c.csv}}"
    site = write_site(tmp_path, text, p="account,pi", c="since,carbon_intensity")
    content = (tmp_path / name).read_text()
    result = run_cli("jobs", tmp_path / "sacct.txt", "--site", site, "-o", tmp_path / name)
    assert "is part of the site" in result.stderr
    assert (tmp_path / name).read_text() == content
