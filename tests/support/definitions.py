"""Write benchmark definitions and platform files, and start the command as a subprocess."""

import json
import subprocess
import sys

import yaml

COREHOURS = [sys.executable, "-m", "corehours"]
NUMBER_METRIC = {"n": r"n=(\S+)"}  # the `metrics` of a script that prints n=VALUE


def write_definition(directory, script, **keys):
    """Write a definition named `test` that runs `script` and has the additional `keys`, and return its path."""
    path = directory / "definition.yaml"
    path.write_text(yaml.safe_dump({"name": "test", "run": script, **keys}, sort_keys=False))
    return path


def write_platform(directory, **settings):
    """Write a platform file and return its path."""
    path = directory / "site.yaml"
    path.write_text(json.dumps(settings))
    return path


def start_corehours(*arguments):
    """Start `corehours` in a new session and return its Popen."""
    command = [*COREHOURS, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
