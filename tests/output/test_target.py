import stat

import polars as pl
import pytest

from corehours import UsageError
from corehours.output.display import Display
from corehours.output.target import OUTPUT_FORMATS, OutputTarget, open_output


@pytest.mark.parametrize("output_format", OUTPUT_FORMATS)
def test_full_disk_is_reported_for_each_format(output_format):
    result = pl.select(cores=pl.int_range(10_000))
    with pytest.raises(UsageError, match="cannot write /dev/full: No space left"):
        OutputTarget.from_options(output_format, "/dev/full").write_result(result, Display("UTC"))


def test_failed_write_keeps_previous_content_and_leaves_no_staging_file(write_file, tmp_path):
    path = write_file(b"previous")
    with pytest.raises(UsageError, match="No space left"), open_output(path) as stream:
        stream.write(b"partial")
        raise OSError(28, "No space left on device")
    assert path.read_bytes() == b"previous"
    assert list(tmp_path.iterdir()) == [path]


def test_write_follows_symbolic_link_and_keeps_permissions(write_file, tmp_path):
    path = write_file(b"previous")
    path.chmod(0o640)
    (link := tmp_path / "link.txt").symlink_to(path)
    with open_output(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", 0o640)


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [
        (".", "it is a directory"),
        ("missing/jobs.csv", "no such directory"),
        ("jobs.ods", "cannot infer the output format"),
        ("source.txt", "is a source"),
    ],
)
def test_invalid_destination_is_rejected(write_file, tmp_path, file_name, expected_message):
    source = write_file("JobID", name="source.txt")
    with pytest.raises(UsageError, match=expected_message):
        OutputTarget.from_options(None, str(tmp_path / file_name), [str(source)])
