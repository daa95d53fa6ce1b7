"""`<multisource>` in a plain JUBE file."""

import subprocess

import pytest

from corehours import bench
from support.https_server import serve_directory

pytestmark = pytest.mark.usefixtures("unclebench")


def run_shell(script, directory):
    subprocess.run(["sh", "-ec", script], cwd=directory, check=True, capture_output=True)


def fetch_and_run(directory, source, command):
    """Run `command` in a definition with the `<source>` element `source`, and return each package's stdout."""
    benchmark = f'<benchmark name="b"><step name="a"><do>{command}</do></step></benchmark>'
    definition = directory / "b.xml"
    definition.write_text(f"<jube><multisource>{source}</multisource>{benchmark}</jube>")
    bench.fetch(definition)
    run = bench.start(definition)
    run.wait()
    return [path.read_text() for path in sorted(run.directory.glob("*/work/stdout"))]


def test_https_source_is_linked_by_parameter_and_benchmark_name(tmp_path, monkeypatch):
    (tmp_path / "program.sh").write_text("echo n=7\n")
    with serve_directory(tmp_path, monkeypatch) as url:
        source = f'<source protocol="https" name="code"><url>{url}</url><file>/program.sh</file></source>'
        assert fetch_and_run(tmp_path, source, "sh $code; sh b/program.sh") == ["n=7\nn=7\n"]


def test_git_revisions_are_swept(tmp_path):
    commit_and_tag = "git add .; git -c user.name=t -c user.email=t@example.org commit -qm m; git tag"
    run_shell(
        f"git init -q code.git; cd code.git; echo 1 >f; {commit_and_tag} v1; echo 2 >f; {commit_and_tag} v2", tmp_path
    )
    source = (
        f'<source protocol="git" name="s"><url>{tmp_path}/code.git</url>'
        "<revision>v1</revision><revision>v2</revision><do>echo done >>f</do></source>"
    )
    assert fetch_and_run(tmp_path, source, "cat $s/f") == ["1\ndone\n", "2\ndone\n"]


@pytest.mark.cluster
def test_subversion_revision_is_exported(tmp_path):
    url = f"file://{tmp_path}/repo"
    run_shell(f"svnadmin create repo; mkdir src; echo 1 >src/f; svn import -qm m src {url}/trunk", tmp_path)
    source = f'<source protocol="svn" name="s"><url>{url}</url><file>trunk</file><revision>1</revision></source>'
    assert fetch_and_run(tmp_path, source, "cat $s/f") == ["1\n"]
