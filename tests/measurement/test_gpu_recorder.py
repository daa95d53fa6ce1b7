"""`corehours measure` against a fake NVML."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import corehours
from corehours import CorehoursWarning
from support.fake_nvml import TOTAL_MEMORY, install_fake_nvml
from support.labs import wait_until
from support.programs import load_job, run_measured, start_measured

pytestmark = pytest.mark.slow

GIB = 1 << 30
BUSY_GPU = {"uuid": "GPU-a", "load": 80, "sm": 40, "watts": 500, "has_energy_counter": True, "memory": 30 * GIB}
OLD_GPU = {"uuid": "GPU-b", "load": 0, "watts": 50, "memory": GIB}
FOREIGN_GPU = {"uuid": "GPU-c", "load": 100, "watts": 700, "memory": 70 * GIB}


@pytest.fixture
def measure_gpus(path, tmp_path):
    """Measure a command until the file has `line_count` GPU lines."""

    def measure(gpus, line_count=3, script="", **variables):
        environment = install_fake_nvml(tmp_path / "nvml", gpus) | variables
        command = ["sh", "-c", f"{script}\ncat"]
        with start_measured(path, command, env=environment, stdin=subprocess.PIPE) as process:
            wait_until(lambda: path.exists() and path.read_text().count('"gpu') >= line_count)
            assert process.communicate(timeout=60) == (b"", b"")
        assert process.returncode == 0

    return measure


def list_values(path, metric):
    return corehours.load(path).series(metric)["value"].to_list()


def test_only_the_visible_gpus_are_measured(path, measure_gpus):
    measure_gpus([BUSY_GPU, FOREIGN_GPU, OLD_GPU], CUDA_VISIBLE_DEVICES="0,2")
    assert set(list_values(path, "gpu_load")) == {0.8}
    assert set(list_values(path, "gpu_sm_activity")) == {0.4}
    assert set(list_values(path, "gpu_memory")) == {31 * GIB}
    energy = corehours.load(path).series("gpu_energy")
    assert energy["value"].sum() / energy["elapsed"].sum() == pytest.approx(550, rel=0.1)
    job = load_job(path)
    assert (job["gpus"], job["unused_gpus"]) == (2, 1)
    assert (job["max_used_gpu_memory"], job["gpu_memory"]) == (30 * GIB, TOTAL_MEMORY)
    assert 0.2 < job["gpu_efficiency"] <= 0.4
    assert set(list_values(path, "processes")) == {2}  # the shell and cat, without the sampling process


def test_denied_gpus_show_that_the_others_are_allocated(path, measure_gpus):
    measure_gpus([FOREIGN_GPU | {"is_denied": True}, OLD_GPU], line_count=1)
    assert set(list_values(path, "gpu_load")) == {0}
    assert load_job(path)["gpu_efficiency"] == 0


def test_without_an_allocation_the_gpus_of_the_command_are_measured(path, measure_gpus, tmp_path):
    pid_files = [tmp_path / "command.pid", tmp_path / "foreign.pid"]
    for pid_file in pid_files:
        pid_file.write_text(str(os.getpid()))
    gpus = [gpu | {"pid_file": str(file)} for gpu, file in zip([BUSY_GPU, FOREIGN_GPU], pid_files, strict=True)]
    measure_gpus([*gpus, OLD_GPU], line_count=1, script=f"echo $$ > {tmp_path}/new; mv {tmp_path}/new {pid_files[0]}")
    assert set(list_values(path, "gpu_load")) == {0.8}
    assert load_job(path)["gpus"] == 1


def test_mig_instance_has_only_its_memory(path, measure_gpus):
    instances = [{"uuid": "MIG-1", "memory": 9 * GIB}, {"uuid": "MIG-2", "memory": 3 * GIB, "watts": 700}]
    measure_gpus([FOREIGN_GPU | {"mig": instances}], line_count=1, CUDA_VISIBLE_DEVICES="MIG-2")
    job = load_job(path)
    assert (job["gpus"], job["max_used_gpu_memory"]) == (1, 3 * GIB)
    assert (job["gpu_efficiency"], job["measure_gpu_energy"]) == (None, None)


def test_lost_gpu_is_reported_and_the_rest_is_measured(path, measure_gpus):
    measure_gpus([BUSY_GPU | {"fault": "lost"}], line_count=1, CUDA_VISIBLE_DEVICES="0")
    with pytest.warns(CorehoursWarning, match="the sampling of GPUs stopped early: 'NVML error 15'"):
        job = load_job(path)
    assert (job["state"], job["gpu_efficiency"]) == ("completed", None)


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_faulty_driver_does_not_affect_the_command(path, tmp_path, fault):
    environment = install_fake_nvml(tmp_path / "nvml", [BUSY_GPU | {"fault": fault}]) | {"CUDA_VISIBLE_DEVICES": "0"}
    with start_measured(path, ["sleep", "600"], env=environment) as process:
        wait_until(path.exists)
        time.sleep(1)
        process.terminate()
        assert process.communicate(timeout=60) == (b"", b"")
    assert load_job(path)["signal"] == signal.SIGTERM


def test_sampling_process_exits_after_the_wrapper_is_killed(path, tmp_path):
    environment = install_fake_nvml(tmp_path / "nvml", [BUSY_GPU]) | {"CUDA_VISIBLE_DEVICES": "0"}
    os.mkfifo(path)
    with start_measured(path, ["sleep", "600"], env=environment) as process, path.open() as stream:
        assert any(line.startswith('["gpu"') for line in stream)
        process.kill()
        assert "exit_code" not in stream.read()  # This returns once every writer has exited.


def test_empty_selection_gives_a_file_of_version_1(path, tmp_path):
    environment = install_fake_nvml(tmp_path / "nvml", [BUSY_GPU]) | {"CUDA_VISIBLE_DEVICES": ""}
    assert run_measured(path, ["true"], env=environment).stderr == b""
    assert json.loads(path.read_text().partition("\n")[0])["version"] == 1


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="needs a machine without a GPU")  # noqa: PTH110
def test_machine_without_gpus_loads_nothing_for_them(path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    command = [sys.executable, "-X", "importtime", "-m", "corehours", "measure", "-o", path, "sleep", "0.3"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "gpu_recorder" in imports
    assert "nvml" not in imports
    # With this variable, the real binding looks for the library and fails.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert run_measured(path, ["sleep", "0.5"]).stderr == b""
    assert load_job(path)["gpus"] is None
