"""A fake of the module `pynvml`. `install_fake_nvml` copies this file under that name, beside the GPUs' description.

A GPU is a dict with `uuid`, and optionally `model`, `load` and `sm` (percent), `watts`, `has_energy_counter`, `memory`
(bytes in use), `mig` (a list of instances, each a GPU), `is_denied`, and `pid_file`, which names its process. With
`fault`, sampling it raises an error (`lost`), never returns (`hang`) or ends the process (`crash`).
"""

import json
import os
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace

TOTAL_MEMORY = 80 << 30

NVML_SUCCESS = 0
NVML_ERROR_INVALID_ARGUMENT = 2
NVML_ERROR_NOT_SUPPORTED = 3
NVML_ERROR_NO_PERMISSION = 4
NVML_ERROR_NOT_FOUND = 6
NVML_ERROR_DRIVER_NOT_LOADED = 9
NVML_ERROR_LIBRARY_NOT_FOUND = 12
NVML_ERROR_FUNCTION_NOT_FOUND = 13
NVML_ERROR_GPU_IS_LOST = 15
NVML_DEVICE_MIG_ENABLE = 1
NVML_GPM_METRICS_GET_VERSION = 1
NVML_GPM_METRIC_SM_UTIL = 2
nvmlMemory_v2 = 0x02000028

_gpus = []


def install_fake_nvml(directory, gpus):
    """Return the environment in which `corehours measure` sees `gpus`."""
    directory.mkdir(exist_ok=True)
    shutil.copy(__file__, directory / "pynvml.py")
    (directory / "gpus.json").write_text(json.dumps(gpus))
    # This stands for the driver's device files, which a test cannot create.
    (directory / "sitecustomize.py").write_text(
        "from corehours.measurement import gpu_recorder; gpu_recorder._DRIVER_PATHS = ('/',)"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA_", "SLURM_"))}
    return environment | {"PYTHONPATH": str(directory)}


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__(f"NVML error {value}")
        self.value = value


def _get_figure(gpu, key, error=NVML_ERROR_NOT_SUPPORTED):
    if key not in gpu:
        raise NVMLError(error)
    return gpu[key]


def nvmlInit():
    _gpus[:] = json.loads(Path(__file__).with_name("gpus.json").read_text())


def nvmlDeviceGetCount():
    return len(_gpus)


def nvmlDeviceGetHandleByIndex(index):
    if _gpus[index].get("is_denied"):
        raise NVMLError(NVML_ERROR_NO_PERMISSION)
    return _gpus[index]


def nvmlDeviceGetUUID(gpu):
    return gpu["uuid"]


def nvmlDeviceGetName(gpu):
    return gpu.get("model", "H100")


def nvmlDeviceGetMigMode(gpu):
    return [NVML_DEVICE_MIG_ENABLE, NVML_DEVICE_MIG_ENABLE] if _get_figure(gpu, "mig") else [0, 0]


def nvmlDeviceGetMaxMigDeviceCount(gpu):
    return 7


def nvmlDeviceGetMigDeviceHandleByIndex(gpu, index):
    return _get_figure(dict(enumerate(gpu["mig"])), index, NVML_ERROR_NOT_FOUND) | {"gpu_instance": index + 1}


def nvmlDeviceGetGpuInstanceId(gpu):
    return gpu["gpu_instance"]


def nvmlDeviceGetComputeInstanceId(gpu):
    return 0


def nvmlDeviceGetComputeRunningProcesses(gpu):
    return [SimpleNamespace(pid=int(Path(gpu["pid_file"]).read_text()))] if "pid_file" in gpu else []


def nvmlDeviceGetUtilizationRates(gpu):
    match gpu.get("fault"):
        case "lost":
            raise NVMLError(NVML_ERROR_GPU_IS_LOST)
        case "hang":
            time.sleep(3600)
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
    return SimpleNamespace(gpu=_get_figure(gpu, "load"))


def nvmlDeviceGetMemoryInfo(gpu, version=None):
    return SimpleNamespace(used=_get_figure(gpu, "memory"), total=TOTAL_MEMORY)


def nvmlDeviceGetPowerUsage(gpu):
    return _get_figure(gpu, "watts") * 1000


def nvmlDeviceGetTotalEnergyConsumption(gpu):
    _get_figure(gpu, "has_energy_counter")
    return round(gpu["watts"] * 1000 * time.monotonic())


def nvmlGpmQueryDeviceSupport(gpu):
    return SimpleNamespace(isSupportedDevice="sm" in gpu)


def nvmlGpmSampleAlloc():
    return SimpleNamespace()


def nvmlGpmSampleGet(gpu, sample):
    sample.time = time.monotonic()
    sample.activity = gpu["sm"]
    return sample


def c_nvmlGpmMetricsGet_t(**fields):
    return SimpleNamespace(metrics=[SimpleNamespace()], **fields)


def nvmlGpmMetricsGet(request):
    if request.sample1.time >= request.sample2.time:
        raise NVMLError(NVML_ERROR_INVALID_ARGUMENT)
    request.metrics[0] = SimpleNamespace(nvmlReturn=NVML_SUCCESS, value=request.sample2.activity)
    return request
