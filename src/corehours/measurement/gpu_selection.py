"""Decide which of a node's GPUs belong to a command. NVML ignores CUDA_VISIBLE_DEVICES, and may list other jobs'."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from corehours.measurement.launch import Environment, get_declared_value


@dataclass(frozen=True, kw_only=True)
class DeviceIdentity:
    uuid: str
    model: str
    # Of a MIG instance: the name that drivers before R470 gave it, `MIG-GPU-UUID/GPU_INSTANCE/COMPUTE_INSTANCE`.
    mig_path: str | None = None
    parent_uuid: str | None = None


def select_devices(
    devices: Sequence[DeviceIdentity], environment: Environment, *, is_constrained: bool
) -> list[DeviceIdentity] | None:
    """Return the allocated ones of the accessible `devices`, which are in PCI order. Return None if that is unknown.

    `is_constrained` means that a control group or a container hides some of the node's GPUs.
    """
    if (visible_devices := environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        return _resolve_names(visible_devices.split(","), devices, environment)
    if is_constrained:
        return list(devices)
    if allocated_indices := get_declared_value(environment, "gpu_indices"):
        # These indices count all GPUs of the node, so they do not apply once the others are hidden.
        names = allocated_indices.split(",")
        if len(names) >= len(devices):
            return list(devices)
        return _resolve_names(names, devices, {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    return None


def _resolve_names(
    names: Sequence[str], devices: Sequence[DeviceIdentity], environment: Environment
) -> list[DeviceIdentity] | None:
    """Return the devices that CUDA would use for `names`: those before the first invalid name."""
    names = [name.strip() for name in names]
    matches = list(takewhile(bool, (_match_name(name, devices) for name in names)))
    selected = list(dict.fromkeys(device for match in matches for device in match))
    # CUDA numbers the fastest GPU first by default, and numbers MIG instances in its own way.
    is_order_known = not any(device.parent_uuid for device in devices) and (
        len({device.model for device in devices}) == 1 or environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    )
    has_indices = any(name.isdecimal() for name in names[: len(matches)])
    return None if has_indices and not is_order_known and len(selected) < len(devices) else selected


def _match_name(name: str, devices: Sequence[DeviceIdentity]) -> Sequence[DeviceIdentity]:
    """Return the devices that `name` denotes: an index, a unique prefix of a UUID, or a MIG path."""
    if re.fullmatch("[0-9]{1,9}", name):
        return devices[int(name) : int(name) + 1]
    if not name.startswith(("GPU-", "MIG-")):
        return []
    matches = [
        device
        for device in devices
        if device.mig_path == name or any(uuid and uuid.startswith(name) for uuid in (device.uuid, device.parent_uuid))
    ]
    owners = {
        device.parent_uuid if name.startswith("GPU-") and device.parent_uuid else device.uuid for device in matches
    }
    return matches if len(owners) == 1 else []
