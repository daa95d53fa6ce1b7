"""Opening files, directories and standard input."""

import bz2
import gzip
import lzma
import shutil
import subprocess
import sys
from compression import zstd

import pytest

import corehours
from corehours.readers import pipeline
from support.samples import LAB, MONTH_END, ROOT

FIVE_JOBS = MONTH_END.read_bytes()


@pytest.mark.parametrize("compressor", [gzip, bz2, lzma, zstd])
def test_compression_is_detected_from_content(compressor, write_file):
    assert corehours.load(write_file(compressor.compress(FIVE_JOBS))).jobs().height == 5


@pytest.mark.parametrize("archive_format", ["zip", "gztar", None])
def test_member_of_unknown_format_is_skipped_with_warning(archive_format, tmp_path, run_cli):
    directory = tmp_path / "logs"
    (directory / "2024").mkdir(parents=True)
    (directory / "2024" / "jan.gz").write_bytes(gzip.compress(FIVE_JOBS))
    (directory / "notes.md").write_text("Remember the milk\n")
    source = shutil.make_archive(tmp_path / "packed", archive_format, directory) if archive_format else directory
    result = run_cli("info", source, "--output=json")
    assert [(row["source"][-11:], row["format"], row["jobs"]) for row in result.rows] == [("2024/jan.gz", "sacct", 5)]
    assert "notes.md: unknown format" in result.stderr


@pytest.mark.parametrize("archive_format", ["gztar", None])
def test_hidden_and_ignored_paths_are_not_opened(archive_format, tmp_path):
    directory = tmp_path / "source"
    expected_names = [
        "run/benchmark-1.a/measured/0",
        "run/corehours-run.jsonl",
        "run/measured/0",
        "session/pilot.0000/agent_0.prof",
    ]
    for name in (".git/config", "run/cases/case-1.1/stdout", "session/pilot.0000/task.out", *expected_names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("content")
    source = shutil.make_archive(tmp_path / "packed", archive_format, directory) if archive_format else directory
    names = [file.name for file in pipeline.open_sources([source]) if file.head]
    assert names == [f"{source}/{name}" for name in expected_names]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "sample", [MONTH_END, LAB / "sacct.json", ROOT / "examples/kronos-run/job-0/statistics.kresults"]
)
def test_utf16_with_bom_is_read_like_utf8(sample, encoding, tmp_path):
    content = f"\ufeff{sample.read_text()}".replace("\n", "\r\n").encode(encoding)
    (tmp_path / sample.name).write_bytes(content)
    expected = corehours.load(sample).jobs()["duration"].to_list()
    for source in (tmp_path, tmp_path / sample.name):
        assert corehours.load(source).jobs()["duration"].to_list() == expected


def test_compressed_standard_input_is_read():
    command = [sys.executable, "-m", "corehours", "usage", "-", "--total", "--columns=jobs", "--output=csv"]
    assert subprocess.run(command, input=gzip.compress(FIVE_JOBS), capture_output=True).stdout == b"jobs\n5\n"


def test_missing_file_is_named_in_error(run_cli):
    assert run_cli("jobs", "no-such.txt") == (2, "", "error: no-such.txt: No such file or directory\n")
