"""Fetching the `sources` of a native definition."""

import hashlib
import subprocess
from pathlib import Path

import pytest

import corehours
from corehours import bench
from support.definitions import NUMBER_METRIC, write_definition
from support.https_server import serve_directory

PROGRAM = b"echo n=7\n"
SHA256 = hashlib.sha256(PROGRAM).hexdigest()


@pytest.fixture
def program_url(tmp_path, monkeypatch):
    (tmp_path / "program.sh").write_bytes(PROGRAM)
    with serve_directory(tmp_path, monkeypatch) as base_url:
        yield f"{base_url}/program.sh"


def test_download_is_required_and_fetched_once(tmp_path, program_url):
    source = {"url": program_url, "sha256": SHA256}
    definition = write_definition(tmp_path, 'sh "$RESOURCE_DIR/program.sh"', sources=[source], metrics=NUMBER_METRIC)
    with pytest.raises(corehours.UsageError, match="run: corehours bench fetch"):
        bench.run(definition, scheduler="local")
    assert bench.fetch(definition).select("state", "sha256").rows() == [("fetched", SHA256)]
    assert bench.fetch(definition).select("state", "sha256").rows() == [("present", SHA256)]
    assert bench.run(definition, scheduler="local")["n"].to_list() == [7]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sha256": "0" * 64}, f"its SHA-256 is {SHA256}"),
        ({}, "requires.*`sha256`"),
        ({"sha256": SHA256, "name": "../out"}, "outside the resource directory"),
    ],
)
def test_rejected_download_leaves_no_file(tmp_path, home, program_url, fields, message):
    with pytest.raises(corehours.InputError, match=f"line 4: .*{message}"):
        bench.fetch(write_definition(tmp_path, "true", sources=[{"url": program_url, **fields}]))
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_second_fetch_replaces_a_copied_directory(tmp_path, home):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/old.c").touch()
    definition = write_definition(tmp_path, "true", sources=[{"path": "src"}])
    bench.fetch(definition)
    (tmp_path / "src/old.c").rename(tmp_path / "src/new.c")
    bench.fetch(definition)
    assert [path.name for path in (home / "data/corehours/resources/test").rglob("*")] == ["src", "new.c"]


def test_clone_error_omits_credentials(tmp_path):
    definition = write_definition(tmp_path, "true", sources=[{"git": f"file://user:secret@{tmp_path}/missing.git"}])
    with pytest.raises(corehours.InputError, match=r"cannot fetch .*missing\.git: git failed") as error:
        bench.fetch(definition)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("password", ["secret", "a@secret", "a/secret", "secret#1", "secret?"])
def test_url_password_is_redacted(tmp_path, program_url, run_cli, password):
    url = program_url.replace("://", f"://ada:{password}@")
    definition = write_definition(tmp_path, "true", sources=[{"url": f"{url}.missing", "sha256": SHA256}])
    _, _, stderr = run_cli("bench", "fetch", definition)
    assert "404" in stderr
    assert "secret" not in stderr
    definition = write_definition(tmp_path, "true", sources=[{"url": url, "sha256": SHA256}])
    assert bench.fetch(definition)["state"].to_list() == ["fetched"]
    run_directory = bench.start(definition, scheduler="local").directory
    assert [path.name for path in run_directory.iterdir() if ":" + password in path.read_text()] == []


def test_changed_revision_is_fetched_again(tmp_path):
    commit = "git add .; git -c user.name=t -c user.email=t@example.invalid commit -m m"
    script = f"git init code; cd code; for n in 1 2; do echo n=$n >f; {commit}; git tag v$n; done"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)

    def define_revision(revision):
        source = {"git": str(tmp_path / "code"), "revision": revision}
        return write_definition(tmp_path, 'cat "$RESOURCE_DIR/code/f"', sources=[source], metrics=NUMBER_METRIC)

    assert [bench.fetch(define_revision("v1"))["state"][0] for _ in range(2)] == ["fetched", "present"]
    with pytest.raises(corehours.InputError, match="git failed"):
        bench.fetch(define_revision("v3"))
    with pytest.raises(corehours.UsageError, match="has changed"):
        bench.start(define_revision("v2"), scheduler="local")
    assert bench.fetch(define_revision("v2"))["state"][0] == "fetched"
    assert bench.run(define_revision("v2"), scheduler="local")["n"].to_list() == [2]


@pytest.mark.cluster
@pytest.mark.parametrize(("path", "fields"), [("old", {"revision": "1"}), ("new", {"revision": "1"}), ("old@1", {})])
def test_moved_subversion_path_is_exported(tmp_path, path, fields):
    url = (tmp_path / "repository").as_uri()
    script = f"svnadmin create repository; mkdir s; echo 1 >s/f; svn import -m m s {url}/old"
    subprocess.run(["sh", "-ec", f"{script}; svn move -m m {url}/old {url}/new"], cwd=tmp_path, check=True)
    [target] = bench.fetch(write_definition(tmp_path, "true", sources=[{"svn": f"{url}/{path}", **fields}]))["path"]
    assert (Path(target).name, Path(target, "f").read_text()) == (path.removesuffix("@1"), "1\n")
