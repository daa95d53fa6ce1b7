"""Run corehours as an ordinary user of the Slurm of lab/."""

import json
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from support.labs import Lab
from support.samples import ROOT

SLURM = Lab("slurm")
HOME = SLURM.directory / "home" / "ada"
PYTHON_HOME = SLURM.directory / "python"


def copy_interpreter():
    """Copy Python to PYTHON_HOME, because it may be installed where only root can read it, as pyenv does."""
    standard_library = Path(sysconfig.get_path("stdlib"))
    library_directory = PYTHON_HOME / sys.platlibdir
    ignore = shutil.ignore_patterns("site-packages", "test", "config-*", "*.opt-?.pyc")
    shutil.copytree(standard_library, library_directory / standard_library.name, ignore=ignore)
    for shared_library in standard_library.parent.glob("libpython*.so.*"):
        shutil.copy(shared_library, library_directory)
    shutil.copy(sys.executable, PYTHON_HOME / "python")


def run_as_ada(*arguments):
    """Run `corehours` in ada's home directory, and return its rows."""
    variables = {
        "HOME": HOME,
        "PATH": f"{SLURM.directory}/bin:/usr/bin:/bin",
        "SLURM_CONF": SLURM.directory / "etc" / "slurm.conf",
        "PYTHONHOME": PYTHON_HOME,
        "PYTHONPATH": f"{ROOT / 'src'}:{sysconfig.get_path('purelib')}",
        "LD_LIBRARY_PATH": PYTHON_HOME / sys.platlibdir,
    }
    environment = ["env", "-i", "-C", HOME, *(f"{name}={value}" for name, value in variables.items())]
    command = [PYTHON_HOME / "python", "-m", "corehours", *arguments, "--output=json"]
    return json.loads(SLURM.run_command("-u", "ada", *environment, *command))


def hide_jobs():
    for file_name, program in [("slurmdbd.conf", "sacctmgr"), ("slurm.conf", "scontrol")]:
        with (SLURM.directory / "etc" / file_name).open("a") as configuration:
            configuration.write("PrivateData=jobs\n")
        SLURM.run_command(program, "reconfigure")
        assert re.search(r"PrivateData +=.*jobs", SLURM.run_command(program, "show", "config"))
