"""The lookup and detection of schedulers, including one that another distribution declares."""

import subprocess
import sys

import pytest

import corehours
from corehours import bench
from corehours.journal.state import Submission
from corehours.schedulers import registry
from support.clocks import install_fake_clock
from support.definitions import NUMBER_METRIC, write_definition
from support.fake_scheduler import write_script
from support.samples import select_rows

# Its submit command runs the job at once, and its accounting has the format of sacct.
PLUGIN = """
from corehours.schedulers import BackendSpec, Scheduler, SubmitReply, commands
from corehours.schedulers.backend import JOB_SCRIPT, Node
from corehours.schedulers.batch import BatchBackend


class InstantBackend(BatchBackend):
    directive_prefix = "#INSTANT"
    array_index_variable = "INSTANT_INDEX"
    submission_id_pattern = "accepted ([0-9]+)"
    cancel_command = "true"

    @staticmethod
    def format_job_id(submission, index):
        return submission.id

    def build_submit_command(self, submission, request):
        return ["instantsub", request.name, JOB_SCRIPT]

    def query_queue(self):
        return []

    def query_accounting(self, submissions):
        return commands.answer(["instantacct"])

    def query_nodes(self):
        return [Node("instant1", "idle", "4 cores", 4)]


SCHEDULER = Scheduler(
    "instant",
    "instantacct",
    lambda query: commands.answer(["instantacct"]),
    backend=BackendSpec("instantsub", lambda: InstantBackend, submit_replies=(SubmitReply("accepted ([0-9]+)"),)),
)
"""


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch):
    """Install a distribution that declares the scheduler `instant`."""
    directory = tmp_path / "site-packages"
    metadata_directory = directory / "instant-1.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: instant\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[corehours.schedulers]\ninstant = instant_plugin:SCHEDULER\n")
    (directory / "instant_plugin.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(directory)
    return directory


def test_entry_point_adds_backend_and_accounting(plugin_directory, tmp_path, monkeypatch):
    install_fake_clock(monkeypatch)
    log = tmp_path / "accounting"
    log.write_text("JobID|JobName|State|Start|End|NCPUS\n")
    record = "42|$1|COMPLETED|1704067200|1704070800|3"
    write_script(plugin_directory / "instantsub", f'bash "$2" >1.log 2>&1; echo "{record}" >>{log}; echo accepted 42')
    write_script(plugin_directory / "instantacct", f"cat {log}")
    monkeypatch.setenv("PATH", str(plugin_directory), prepend=":")

    results = bench.run(
        write_definition(tmp_path, "echo n=5", metrics=NUMBER_METRIC), scheduler="instant", run_dir=tmp_path / "run"
    )
    assert select_rows(results, "n state job_id core_hours") == [(5, "completed", "42", 3)]
    assert select_rows(corehours.load(tmp_path / "run").jobs(), "job_id") == [("42",)]
    assert select_rows(corehours.load(scheduler="instant", job="42").jobs(), "core_hours") == [(3,)]
    assert bench.idle_nodes(scheduler="instant") == ["instant1"]


def test_entry_point_is_detected_after_builtin_schedulers(plugin_directory, install_command):
    assert registry.detect_scheduler() == "local"
    install_command("instantsub")
    install_command("instantacct")
    assert registry.detect_scheduler() == registry.find_accounting_scheduler(None).name == "instant"
    assert registry.find_submitted_job("accepted 7\n", "instantsub job.sh") == ("instant", "7")
    install_command("bsub")
    assert registry.detect_scheduler() == "lsf"


def test_detection_order_resolves_shared_command_names(install_command):
    for backend_command, accounting_command, expected in [
        ("bsub", "bacct", "lsf"),
        ("pbsnodes", "qstat", "pbs"),
        ("qconf", "qacct", "sge"),
        ("sbatch", "sacct", "slurm"),
    ]:
        install_command(backend_command)
        install_command(accounting_command)
        assert registry.detect_scheduler() == registry.find_accounting_scheduler(None).name == expected


def test_system_package_is_detected_only_if_configured(monkeypatch, caplog):
    caplog.set_level("INFO", "corehours")
    monkeypatch.setattr(registry, "which", {"qconf": "/usr/bin/qconf"}.get)
    monkeypatch.delenv("SGE_ROOT", raising=False)
    assert registry.detect_scheduler() == "local"
    assert "sge is installed but not configured" in caplog.text
    monkeypatch.setenv("SGE_ROOT", "/opt/sge")
    assert registry.detect_scheduler() == "sge"


@pytest.mark.parametrize("system_commands", [("sbatch", "sacct"), ("qconf", "qacct")])
def test_accounting_skips_unconfigured_system_package(system_commands, monkeypatch):
    paths = {name: f"/usr/bin/{name}" for name in system_commands}
    paths |= {name: f"/opt/pbs/bin/{name}" for name in ("pbsnodes", "qstat")}
    monkeypatch.setattr(registry, "which", paths.get)
    monkeypatch.setattr(registry.Path, "exists", lambda _: False)
    for variable in ("SLURM_CONF", "SLURM_CONF_SERVER", "SGE_ROOT"):
        monkeypatch.delenv(variable, raising=False)
    assert registry.detect_scheduler() == registry.find_accounting_scheduler(None).name == "pbs"


def test_unknown_name_lists_schedulers_with_that_capability():
    with pytest.raises(corehours.UsageError, match=r"'local'.* htcondor, lsf, pbs, sge, slurm$"):
        registry.find_accounting_scheduler("local")
    with pytest.raises(corehours.UsageError, match=r"'htcondor'.* local, lsf, pbs, sge, slurm$"):
        registry.get_backend_spec("htcondor")


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        ("chain.sh", "Submitted batch job 7\nstep: Submitted batch job 8\n", ("slurm", "8")),
        ("sbatch -M other job.sh", "Submitted batch job 78 on cluster other\n", None),
        ("sbatch --parsable job.sh", "7\n", ("slurm", "7")),
        ("echo 7", "7\n", None),
        ("qsub job.sh", 'Your job-array 7.1-3:1 ("a") has been submitted\n', ("sge", "7")),
        ("qsub -terse job.sh", "7.1-3:1\n", ("sge", "7")),
        ("qsub job.sh", "7[].head\n", ("pbs", "7[].head")),
        ("bsub <job.sh", "Job <7> is submitted to queue <normal>.\n", ("lsf", "7")),
    ],
)
def test_submitted_job_is_found_only_for_installed_scheduler(command, output, expected, install_command):
    assert registry.find_submitted_job(output, command) is None
    for name in ("sbatch", "qconf", "pbsnodes", "bsub"):
        install_command(name)
    assert registry.find_submitted_job(output, command) == expected


@pytest.mark.parametrize(
    ("scheduler", "submission_id", "job_count", "expected"),
    [
        ("slurm", "7", 2, "7_1"),
        ("slurm", "7", 1, "7"),
        ("sge", "7", 2, "7.1"),
        ("sge", "7", 1, "7"),
        ("pbs", "7[].head", 2, "7[1].head"),
        ("pbs", "7.head", 1, "7.head"),
        ("lsf", "7", 2, "7[1]"),
        ("lsf", "7", 1, "7"),
        ("local", "3", 1, "3_1"),
    ],
)
def test_job_id_has_format_of_accounting(scheduler, submission_id, job_count, expected):
    submission = Submission(3, "name", scheduler, 0, [[0]] * job_count, set(), id=submission_id)
    assert registry.format_job_id(submission, 1) == expected


def test_builtin_backends_load_without_polars_or_entry_points():
    code = """import sys
from corehours.schedulers import registry
for name in ("local", "slurm", "sge", "pbs", "lsf"):
    registry.get_backend_spec(name).load_class()
print(*sys.modules)"""
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "corehours.schedulers.lsf.backend" in modules
    assert {"polars", "importlib.metadata"}.isdisjoint(modules)
