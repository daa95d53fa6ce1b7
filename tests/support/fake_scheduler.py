"""Install and control a fake PBS and LSF, since neither runs here. `fake_scheduler_commands.py` implements them."""

import json
import os
import shlex
import sys
from pathlib import Path

PBS_COMMANDS = ["qsub", "qstat", "qselect", "qdel", "pbsnodes"]
LSF_COMMANDS = ["bsub", "bjobs", "bacct", "bkill", "bhosts", "lshosts", "bqueues", "lsid"]
DEFAULT_SETTINGS = {
    "submit_limit": 9999,  # of unfinished jobs
    "hold_reason": None,  # if set, no job starts, and the queue shows this reason
    "accounting_lag": 0,  # the number of accounting queries that omit a job after it has ended
    "drop_next_reply": False,  # accept one submission without printing its id
    "rejects_array_throttle": False,  # an old PBS, which has no `%` in array ranges
    "queue_hosts": "all",  # the HOSTS line of bqueues
    "cluster_name": "head",
    "has_job_history": True,  # PBS's job_history_enable
}


class FakeScheduler:
    def __init__(self, directory):
        self.directory = directory

    def configure(self, **settings):
        """Change some of DEFAULT_SETTINGS."""
        assert settings.keys() <= DEFAULT_SETTINGS.keys()
        path = self.directory / "settings.json"
        current_settings = json.loads(path.read_text()) if path.exists() else DEFAULT_SETTINGS
        path.write_text(json.dumps(current_settings | settings))

    @property
    def calls(self):
        """The names of the commands that have run, in order."""
        return (self.directory / "calls").read_text().split()

    @property
    def submission_count(self):
        """The number of accepted submissions."""
        return len(list(self.directory.glob("*.sh")))


def install_fake_scheduler(tmp_path, monkeypatch):
    """Put the commands of PBS and LSF first on the PATH, and return their FakeScheduler."""
    directory = tmp_path / "fake-scheduler"
    directory.mkdir()
    # An imported module, unlike a script, is not compiled again for each command.
    code = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import fake_scheduler_commands as m; m.main()"
    for command in PBS_COMMANDS + LSF_COMMANDS:
        write_script(directory / command, f'exec {shlex.join([sys.executable, "-I", "-S", "-c", code, command])} "$@"')
    (directory / "calls").touch()
    monkeypatch.setenv("FAKE_SCHEDULER_DIR", str(directory))
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    fake_scheduler = FakeScheduler(directory)
    fake_scheduler.configure()
    return fake_scheduler


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
