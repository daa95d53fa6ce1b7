"""Install the package in a clean environment outside the checkout. This downloads its dependencies."""

import shutil
import subprocess
import sys

import pytest

from support.samples import CORPUS, ROOT

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]


@pytest.mark.parametrize("installation_method", ["wheel", "git"])
def test_installed_package_runs_the_main_commands(tmp_path, installation_method):
    def run_command(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run_command(sys.executable, "-m", "venv", "venv")
    pip = tmp_path / "venv" / "bin" / "pip"
    corehours = pip.with_name("corehours")
    if installation_method == "wheel":
        run_command(pip, "wheel", "--quiet", "--no-deps", ROOT)
        [package] = tmp_path.glob("*.whl")
    else:
        package = f"git+file://{ROOT}"
    run_command(pip, "install", "--quiet", "--no-compile", f"--constraint={ROOT / 'constraints.txt'}", package)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(CORPUS, tmp_path / "corpus")

    assert "== Waste ==" in run_command(corehours, "summary", "examples/sacct.txt")
    run_command(corehours, "examples", "demo")
    assert "completed" in run_command(corehours, "bench", "run", "demo/benchmarks/flops.yaml", "--scheduler=local")
    assert "completed" in run_command(corehours, "bench", "run", "corpus/jube/steps.xml", "--output=csv")
    run_command(corehours, "report", "corpus/radical/local-1.103-one-pilot.tar.gz", "-o", "report.html")
    assert "Allocation map of the cores" in (tmp_path / "report.html").read_text()
