"""Archives that must be rejected."""

import gzip
import io
import tarfile
import zipfile

import pytest

from corehours import InputError, load
from corehours.readers.io import archives


@pytest.mark.parametrize(
    ("name", "member_type", "link_target"),
    [
        ("../a.prof", tarfile.REGTYPE, ""),
        ("/a.prof", tarfile.REGTYPE, ""),
        ("run/a.prof", tarfile.SYMTYPE, "../../a.prof"),
        ("run/a.prof", tarfile.LNKTYPE, "/a.prof"),
    ],
)
def test_path_traversal_is_rejected(tmp_path, name, member_type, link_target):
    member = tarfile.TarInfo(name)
    member.type = member_type
    member.linkname = link_target
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.addfile(member, io.BytesIO())
    with pytest.raises(InputError, match="points outside the archive"):
        load(tmp_path / "a.tgz")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tgz"]


@pytest.mark.parametrize("container", ["zip", "tar", "gz"])
def test_excessive_compression_ratio_is_rejected(tmp_path, monkeypatch, write_file, container):
    monkeypatch.setattr(archives, "MIN_LIMIT_BYTES", 1 << 16)
    profile = write_file(b"1704067200.000100,exec_start,agent,MainThread,task.000001,,\n" * 10_000)
    archive_path = tmp_path / "packed"
    if container == "zip":
        with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_BZIP2) as archive:
            archive.write(profile, "a.prof")
    elif container == "tar":
        with tarfile.open(archive_path, "w:xz") as archive:
            archive.add(profile, "a.prof")
    else:
        archive_path.write_bytes(gzip.compress(profile.read_bytes()))
    with pytest.raises(InputError, match="packed: it expands to over"):
        load(archive_path)
