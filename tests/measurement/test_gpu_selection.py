"""Which of a node's GPUs belong to a command."""

import pytest

from corehours.measurement.gpu_selection import DeviceIdentity, select_devices

GPUS = [DeviceIdentity(uuid=uuid, model="H100") for uuid in ("GPU-aa1", "GPU-aa2", "GPU-bb", "GPU-cc")]
MIXED_GPUS = [DeviceIdentity(uuid="GPU-aa1", model="T4"), *GPUS[1:]]
MIG_INSTANCES = [
    DeviceIdentity(uuid=f"MIG-{index}{index}", model="H100", mig_path=f"MIG-GPU-dd/{index}/0", parent_uuid="GPU-dd")
    for index in (1, 2)
]


def select_indices(devices, is_constrained=False, **environment):
    selected = select_devices(devices, environment, is_constrained=is_constrained)
    return selected and [devices.index(device) for device in selected]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("2", [2]),
        ("3, 1", [3, 1]),
        ("0,2,-1,1", [0, 2]),
        ("0,7,1", [0]),
        ("1,1", [1]),
        ("", []),
        ("NoDevFiles", []),
        ("GPU-cc,GPU-aa2", [3, 1]),
        ("GPU-b", [2]),
        ("GPU-aa", []),  # an ambiguous prefix
        ("²", []),
    ],
)
def test_cuda_visible_devices_take_precedence(names, expected):
    assert select_indices(GPUS, CUDA_VISIBLE_DEVICES=names, SLURM_JOB_GPUS="0,1,2,3") == expected


@pytest.mark.parametrize(
    ("names", "expected"), [("MIG-22", [1]), ("MIG-GPU-dd/1/0", [0]), ("GPU-dd", [0, 1]), ("GPU-bb", [4]), ("0", None)]
)
def test_mig_instances(names, expected):
    assert select_indices([*MIG_INSTANCES, *GPUS], CUDA_VISIBLE_DEVICES=names) == expected


def test_indices_of_different_models_need_the_pci_order():
    assert select_indices(MIXED_GPUS, CUDA_VISIBLE_DEVICES="1") is None
    assert select_indices(MIXED_GPUS, CUDA_VISIBLE_DEVICES="1", CUDA_DEVICE_ORDER="PCI_BUS_ID") == [1]
    assert select_indices(MIXED_GPUS, CUDA_VISIBLE_DEVICES="0,1,2,3") == [0, 1, 2, 3]
    assert select_indices(MIXED_GPUS, SLURM_JOB_GPUS="1") == [1]


def test_slurm_indices_count_the_hidden_gpus_too():
    assert select_indices(GPUS, SLURM_JOB_GPUS="1,2,3", SLURM_STEP_GPUS="2") == [2]
    assert select_indices(GPUS[2:], SLURM_JOB_GPUS="2,3") == [0, 1]


def test_without_variables_only_a_constraint_shows_an_allocation():
    assert select_indices(GPUS[:2], is_constrained=True) == [0, 1]
    assert select_indices(GPUS, SLURM_JOB_ID="7") is None
