import pytest

import corehours
from corehours.site.discovery import find_site_file
from support.site_files import write_site


def test_lookup_order(tmp_path, home, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    monkeypatch.delenv("COREHOURS_SITE")
    for directory in (tmp_path / "system", home / "config"):
        (directory / "corehours").mkdir(parents=True)
        assert write_site(directory / "corehours") == find_site_file(None)
    monkeypatch.setenv("COREHOURS_SITE", str(tmp_path / "variable.yaml"))
    assert find_site_file(None) == tmp_path / "variable.yaml"
    assert find_site_file(tmp_path / "option.yaml") == tmp_path / "option.yaml"
    assert find_site_file("none") is None


def test_missing_site_file_is_an_error(tmp_path):
    with pytest.raises(corehours.InputError, match=r"missing\.yaml: No such file"):
        corehours.load(write_site(tmp_path).with_name("sacct.txt"), site=tmp_path / "missing.yaml")


@pytest.mark.slow
def test_store_and_timezone_are_defaults(tmp_path, monkeypatch, run_cli):
    monkeypatch.setenv("COREHOURS_SITE", str(write_site(tmp_path, "timezone: Asia/Tokyo\nstore: jobs")))
    monkeypatch.setenv("PATH", "")
    assert "line 2: the store" in run_cli("jobs").stderr
    assert run_cli("import", tmp_path / "sacct.txt").exit_status == 0
    assert run_cli("jobs", "--job", "1", "--output", "json").rows[0]["start_time"] == "2026-02-28T15:00:00Z"
    assert run_cli("store", "log", "--output", "json").rows[0]["added"] == 3
    assert corehours.load(timezone="UTC").timezone == "UTC"
    assert corehours.load(cluster="vega").jobs().is_empty()
    assert "sacct is not on the PATH" in run_cli("jobs", "--scheduler", "slurm").stderr
    assert "no store is specified" in run_cli("store", "check", "--site", "none").stderr


@pytest.mark.slow
def test_invalid_table_does_not_stop_import(tmp_path):
    site = write_site(tmp_path, "store: jobs\nattributes: missing.csv")
    assert corehours.import_into(None, tmp_path / "sacct.txt", site=site)["added"].sum() == 3


def test_site_dates_stay_in_site_timezone(tmp_path):
    site = write_site(
        tmp_path, "timezone: Asia/Tokyo\nattributes: p.csv", p="account,pi,until\nclimate,Curie,2026-03-01 05:00\n"
    )
    # The job starts at 09:00 in Tokyo.
    assert corehours.load(tmp_path / "sacct.txt", site=site, timezone="UTC").jobs()["pi"][0] is None
    assert corehours.load(tmp_path / "sacct.txt", site=site).jobs()["pi"][0] == "Curie"
