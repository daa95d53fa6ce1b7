"""List and sample NVIDIA GPUs through NVML."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from corehours.measurement.gpu_selection import DeviceIdentity

type Handle = Any

_NO_GPU_ERRORS = (
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_NO_PERMISSION,
)
# These mean that a model, a driver or a MIG instance lacks a figure. Any other error is a fault.
_UNAVAILABLE_ERRORS = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
)
_DRIVER_GPU_DIRECTORY = "/proc/driver/nvidia/gpus"  # lists the GPUs that a control group hides too


def _call_nvml(function: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of the NVML `function`, or None if it is unavailable."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _UNAVAILABLE_ERRORS:
            return None
        raise


def list_devices() -> tuple[dict[DeviceIdentity, Handle], bool]:
    """Return the accessible GPUs and MIG instances in PCI order, and whether the node has GPUs that are hidden."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value in _NO_GPU_ERRORS:
            return {}, False
        raise
    # Depending on the driver, a hidden GPU is either not counted, or counted and then denied.
    gpu_count = pynvml.nvmlDeviceGetCount()
    handles = [handle for index in range(gpu_count) if (handle := _call_nvml(pynvml.nvmlDeviceGetHandleByIndex, index))]
    with suppress(OSError):
        gpu_count = max(gpu_count, len(os.listdir(_DRIVER_GPU_DIRECTORY)))  # noqa: PTH208
    devices: dict[DeviceIdentity, Handle] = {}
    for handle in handles:
        identity = DeviceIdentity(uuid=pynvml.nvmlDeviceGetUUID(handle), model=pynvml.nvmlDeviceGetName(handle))
        mig_modes = _call_nvml(pynvml.nvmlDeviceGetMigMode, handle)
        is_partitioned = mig_modes and mig_modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE
        devices |= _list_mig_instances(identity, handle) if is_partitioned else {identity: handle}
    return devices, len(handles) < gpu_count


def _list_mig_instances(parent: DeviceIdentity, parent_handle: Handle) -> dict[DeviceIdentity, Handle]:
    instances = {}
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent_handle)):
        if handle := _call_nvml(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, parent_handle, index):
            gpu_instance = pynvml.nvmlDeviceGetGpuInstanceId(handle)
            identity = DeviceIdentity(
                uuid=pynvml.nvmlDeviceGetUUID(handle),
                model=parent.model,
                mig_path=f"MIG-{parent.uuid}/{gpu_instance}/{pynvml.nvmlDeviceGetComputeInstanceId(handle)}",
                parent_uuid=parent.uuid,
            )
            instances[identity] = handle
    return instances


def list_compute_pids(handle: Handle) -> list[int]:
    return [process.pid for process in _call_nvml(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()]


class DeviceSampler:
    """Accumulates the samples of one device, frame by frame. Times are seconds since the start of the command."""

    def __init__(self, identity: DeviceIdentity, handle: Handle, start: float) -> None:
        self._uuid = identity.uuid
        self._handle = handle
        # The load and the energy of a partitioned GPU include those of other jobs' instances.
        self._is_whole_gpu = identity.parent_uuid is None
        self._frame_start = self._sample_time = start
        self._busy_time: float | None = 0.0
        self._peak_memory: int | None = None
        self._total_memory: int | None = None
        self._energy = self._read_energy()
        self._gpm_samples = self._start_gpm()

    def take_sample(self, time: float) -> None:
        rates = _call_nvml(pynvml.nvmlDeviceGetUtilizationRates, self._handle) if self._is_whole_gpu else None
        if rates is None or self._busy_time is None:
            self._busy_time = None
        else:
            self._busy_time += rates.gpu / 100 * (time - self._sample_time)
        self._sample_time = time
        # Version 2, which drivers before R510 lack, excludes the memory that the driver reserves.
        memory = _call_nvml(pynvml.nvmlDeviceGetMemoryInfo, self._handle, pynvml.nvmlMemory_v2)
        if memory := memory or _call_nvml(pynvml.nvmlDeviceGetMemoryInfo, self._handle):
            self._peak_memory = max(self._peak_memory or 0, memory.used)
            self._total_memory = memory.total

    def finish_frame(self) -> list[str | float | None]:
        """Return the values of FRAME_COLUMNS up to the latest sample, and start the next frame."""
        start, end = self._frame_start, self._sample_time
        load = None if self._busy_time is None else round(min(self._busy_time / (end - start), 1), 4)
        frame: list[str | float | None] = [self._uuid, start, end, load, self._measure_sm_activity()]
        frame += [self._measure_energy(end - start), self._peak_memory, self._total_memory]
        self._frame_start = end
        self._busy_time = 0.0
        self._peak_memory = None
        return frame

    def _read_energy(self) -> int | None:
        """Return the millijoules since the driver was loaded. GPUs before Volta have no such counter."""
        return _call_nvml(pynvml.nvmlDeviceGetTotalEnergyConsumption, self._handle) if self._is_whole_gpu else None

    def _measure_energy(self, duration: float) -> float | None:
        """Return the joules of the frame that ends now, and has lasted for `duration`."""
        if self._energy is None:
            milliwatts = _call_nvml(pynvml.nvmlDeviceGetPowerUsage, self._handle) if self._is_whole_gpu else None
            return None if milliwatts is None else round(milliwatts * duration / 1000, 3)
        previous_energy = self._energy
        self._energy = self._read_energy()
        return (
            None if self._energy is None or self._energy < previous_energy else (self._energy - previous_energy) / 1000
        )

    def _start_gpm(self) -> list[Any] | None:
        """Return two buffers for GPU Performance Monitoring, the first with a sample. GPUs before Hopper lack it."""
        with suppress(pynvml.NVMLError):
            if self._is_whole_gpu and pynvml.nvmlGpmQueryDeviceSupport(self._handle).isSupportedDevice:
                return [pynvml.nvmlGpmSampleGet(self._handle, pynvml.nvmlGpmSampleAlloc()), pynvml.nvmlGpmSampleAlloc()]
        return None

    def _measure_sm_activity(self) -> float | None:
        """Return the mean fraction of busy multiprocessors since the previous call."""
        if not self._gpm_samples:
            return None
        # A profiler may take over the counters, which is no reason to stop sampling the rest.
        with suppress(pynvml.NVMLError):
            request = pynvml.c_nvmlGpmMetricsGet_t(version=pynvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=1)
            request.sample1 = self._gpm_samples[0]
            request.sample2 = pynvml.nvmlGpmSampleGet(self._handle, self._gpm_samples[1])
            self._gpm_samples.reverse()
            request.metrics[0].metricId = pynvml.NVML_GPM_METRIC_SM_UTIL
            metric = pynvml.nvmlGpmMetricsGet(request).metrics[0]
            if metric.nvmlReturn == pynvml.NVML_SUCCESS and metric.value >= 0:
                return round(min(float(metric.value) / 100, 1), 4)
        return None
