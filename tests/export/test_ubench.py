"""Requests that the UncleBench export rejects."""

from support.samples import CORPUS, ROOT

RECORDED = CORPUS / "unclebench" / "recorded"


def test_export_rejects_unsupported_requests(run_cli, tmp_path):
    assert "-o DIR" in run_cli("export", RECORDED, "--to=ubench").stderr
    assert "accepts no selection" in run_cli("export", RECORDED, "--to=ubench", "-o", tmp_path, "--state=failed").stderr
    assert (
        "no benchmark results" in run_cli("export", ROOT / "examples/sacct.txt", "--to=ubench", "-o", tmp_path).stderr
    )
