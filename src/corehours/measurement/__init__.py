"""Measure the resource usage of a command.

The wrapper starts beside every rank of a job, so this package is small. Apart from NVML's binding, which only the
process that samples GPUs imports, it uses only the standard library.
"""

lazy from corehours.measurement.api import measure

__all__ = ["measure"]
