"""The units of the columns whose unit depends on a command's options, for `Display.units`."""

import polars as pl

from corehours.model.schema import COLUMNS, Kind

_GAUGE_UNITS = {
    "memory": "B",
    "kb_mem": "KiB",
    "threads": "threads",
    "processes": "processes",
    "gpu_load": "GPUs",
    "gpu_sm_activity": "GPUs",
    "gpu_memory": "B",
    "gpu_power": "W",
}


def get_utilization_units(result: pl.DataFrame, resource: str = "cpu") -> dict[str, str]:
    """Return the units of a result of `Trace.utilization`: resource-seconds, or with a time axis cores or GPUs."""
    names = [name for name in result.columns if name in COLUMNS and COLUMNS[name].kind is Kind.RESOURCE]
    if "time" in result:
        return dict.fromkeys([*names, "amount"], "GPUs" if resource == "gpu" else "cores")
    return dict.fromkeys(names, "GPU-s" if resource == "gpu" else "core-s")


def get_series_units(metric: str) -> dict[str, str]:
    """Return the units of a result of `Trace.series`. A metric that is not built in has an unknown unit."""
    if metric in _GAUGE_UNITS:
        return {"value": _GAUGE_UNITS[metric]}
    if metric == "cpu_time":
        return {"value": "s", "rate": "cores", "throughput": "cores"}
    if metric == "gpu_energy":
        return {"value": "J", "rate": "W", "throughput": "W"}
    unit = "flop" if metric == "flops" else {"kb": "KiB", "n": "ops"}.get(metric.partition("_")[0], "")
    return {"value": unit, "rate": f"{unit}/s", "throughput": f"{unit}/s"}
