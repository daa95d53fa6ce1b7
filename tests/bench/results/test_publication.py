"""Publishing results to local git repositories."""

import json
import shutil
import subprocess

import pytest

from corehours import InputError, bench
from support.samples import CORPUS

pytestmark = pytest.mark.slow


def run_git(directory, *arguments):
    command = ["git", "-C", directory, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture(autouse=True)
def repository(home, tmp_path, monkeypatch):
    """The path of the default results repository, which does not exist yet."""
    (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("UBENCH_RESULTS_DIR", str(tmp_path / "results"))
    monkeypatch.delenv("UBENCH_PUBLISH_REPOSITORY", raising=False)
    return tmp_path / "results"


@pytest.fixture
def remote(tmp_path, monkeypatch):
    run_git(tmp_path, "init", "--bare", "remote.git")
    monkeypatch.setenv("UBENCH_PUBLISH_REPOSITORY", str(tmp_path / "remote.git"))
    return tmp_path / "remote.git"


def test_revision_serves_as_reference(run_cli, run_benchmark, repository):
    directories = [run_benchmark(value) for value in (500, 1000, 1001)]
    revisions = [run_cli("bench", "publish", path, "--output=json").rows[0]["revision"] for path in directories]
    later_run = run_benchmark(900)

    def compare_with(reference):
        exit_status, stdout, _ = run_cli("bench", "compare", reference, later_run, "--output=json")
        [row] = json.loads(stdout)
        return exit_status, row["verdict"], round(row["before"], 1)

    assert compare_with(revisions[0][:10]) == (0, "better", 500.2)
    assert compare_with("HEAD") == compare_with(directories[2]) == compare_with(repository) == (1, "worse", 1001.2)
    assert compare_with("HEAD~2..HEAD") == (1, "worse", 1000.7)


def test_subdirectories_separate_platforms(run_benchmark):
    bench.publish(run_benchmark(100), folder="orion")
    bench.publish(run_benchmark(200), folder="vega")
    assert bench.compare("HEAD:vega", run_benchmark(200), noise=0)["verdict"].to_list() == ["same"]


def test_push_happens_only_on_request(run_cli, run_benchmark, repository, remote):
    run_benchmark(1)
    assert run_cli("bench", "publish").exit_status == 0
    assert run_git(remote, "rev-list", "--all") == ""
    result = run_cli("bench", "publish", "--push")
    assert result.exit_status == 0
    assert "already published" in result.stderr
    assert run_git(remote, "rev-list", "--all") == run_git(repository, "rev-list", "--all") != ""
    shutil.rmtree(repository)
    assert bench.compare("HEAD", run_benchmark(2))["verdict"].to_list() == ["better"]


def test_rejected_push_keeps_commit(run_cli, run_benchmark, repository, remote, tmp_path):
    bench.publish(run_benchmark(1), push=True)
    bench.publish(run_benchmark(2), repository=tmp_path / "other", remote=str(remote), push=True)
    result = run_cli("bench", "publish", run_benchmark(3), "--push")
    assert result.exit_status == 2
    assert "The commit is kept" in result.stderr
    assert run_git(repository, "rev-list", "--count", "HEAD") == "2"


def test_commit_excludes_environment_paths_and_staged_files(run_benchmark, repository, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    run_git(tmp_path, "init", "results")
    (repository / "notes").write_text("hunter2")
    run_git(repository, "add", "notes")
    bench.publish(run_benchmark(1, "env; echo $TOKEN >&2; [ $REPEAT = 1 ]"))
    assert run_git(repository, "ls-tree", "-r", "--name-only", "HEAD") == "results/test/bench_results.yaml"
    commit = run_git(repository, "show", "HEAD")
    assert "failed" in commit
    assert "hunter2" not in commit
    assert str(tmp_path.parent) not in commit


def test_message_and_names_are_not_interpreted(run_cli, run_benchmark, repository):
    message = "--amend $(touch x) `id`"
    directory = run_benchmark(1, name="../a b")
    [row] = run_cli("bench", "publish", directory, f"-m{message}", "--dir=*", "--output=json").rows
    assert row["path"] == "results/*/%2E.%2Fa%20b/bench_results.yaml"
    assert run_git(repository, "log", "--format=%s") == message
    assert bench.compare("HEAD:*", run_benchmark(1, name="../a b"))["benchmark"].to_list() == ["../a b"]


def test_enclosing_repository_is_not_modified(run_benchmark, repository, tmp_path, monkeypatch):
    run_git(tmp_path, "init")
    with monkeypatch.context() as hook_environment:
        hook_environment.setenv("GIT_DIR", str(tmp_path / ".git"))
        bench.publish(run_benchmark(1))
    assert run_git(tmp_path, "rev-list", "--all") == ""
    assert run_git(repository, "rev-list", "--count", "HEAD") == "1"


def test_uncommitted_changes_are_not_overwritten(run_cli, run_benchmark, repository):
    [path] = bench.publish(run_benchmark(1))["path"]
    (repository / path).write_text("edited")
    assert "would be lost" in run_cli("bench", "publish", run_benchmark(2)).stderr
    assert (repository / path).read_text() == "edited"


@pytest.mark.filterwarnings("ignore:.*(single values|with itself)")
def test_commit_by_unclebench_serves_as_reference(repository):
    recorded_run = CORPUS / "unclebench/recorded/sumsq"
    shutil.copytree(recorded_run, repository / "results/2020/sumsq")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "old"]):
        run_git(repository, *arguments)
    assert bench.compare("HEAD", recorded_run)["change"].to_list() == [0] * 12


@pytest.mark.parametrize(
    ("argument", "message"),
    [("--push", "no remote"), ("--dir=../x", "--dir must be"), ("--dir=/x", "--dir must be"), ("9", "nor an id")],
)
def test_invalid_argument_is_reported_before_writing(argument, message, run_cli, run_benchmark, repository):
    run_benchmark(1)
    result = run_cli("bench", "publish", argument)
    assert result.exit_status == 2
    assert message in result.stderr
    assert not repository.exists()


def test_incomplete_repository_does_not_commit_to_the_enclosing_one(run_benchmark, tmp_path, repository):
    run_git(tmp_path, "init")
    (repository / ".git").mkdir(parents=True)
    with pytest.raises(InputError, match="not a valid git repository"):
        bench.publish(run_benchmark(500))
    assert run_git(tmp_path, "rev-list", "--all") == run_git(tmp_path, "ls-files") == ""
