import pytest

from corehours.bench.runner import done_files
from corehours.journal.plan import CompletionFiles
from support.fake_scheduler import write_script


@pytest.mark.parametrize(
    ("output", "expected_job"),
    [("RETURN: Submitted batch job 12", ("slurm", "12")), ("Submitted batch job 12 on cluster other", None)],
)
def test_job_is_found_in_command_output(output, expected_job, write_file, tmp_path, monkeypatch):
    write_script(tmp_path / "sbatch", "true")
    monkeypatch.setenv("PATH", str(tmp_path))
    files = CompletionFiles("ready", None, str(write_file(output)), "./chainJobs.sh", is_synchronous=False)
    assert done_files.find_job(files) == expected_job
