"""The projects of the synthetic centre, and the applications that they run."""

from dataclasses import dataclass

from corehours.examples.cluster import COMPUTE, GPU, SHARED, Queue


@dataclass(frozen=True, kw_only=True)
class Application:
    """A kind of job. `cores` is per node; on GPU nodes, the job gets the same share of the GPUs."""

    name: str
    queue: Queue
    cores: int
    median_hours: float
    limit_hours: int
    node_counts: tuple[int, ...] = (1,)
    array_sizes: tuple[int, ...] = (1,)
    cpu_efficiency: float = 0.93
    gpu_load: float = 0.9
    memory_share: float = 0.7  # the used fraction of the requested memory
    memory_factor: int = 1  # the request as a multiple of the cores' share of the node's memory
    failure_rate: float = 0.06


@dataclass(frozen=True)
class Project:
    """An account. `submission_rates` has the relative frequency of each application in its queue."""

    account: str
    department: str
    pi: str
    user_count: int
    submission_rates: dict[Application, float]
    annual_growth: float = 0.0  # the relative change of the submission rates within the year
    remaining_days: int = 150  # how long the allocation lasts after the export; negative if it is exhausted


def _define_mpi_application(name: str, node_counts: tuple[int, ...], hours: float, limit_hours: int) -> Application:
    return Application(
        name=name,
        queue=COMPUTE,
        cores=COMPUTE.cores,
        node_counts=node_counts,
        median_hours=hours,
        limit_hours=limit_hours,
    )


_ATMOSPHERE = _define_mpi_application("atmosphere", (4, 8, 8, 16), 9, 24)
_OCEAN = _define_mpi_application("ocean-model", (4, 6, 12), 10, 24)
_LATTICE = _define_mpi_application("lattice-hmc", (8, 16, 32), 6, 24)
_NBODY = _define_mpi_application("nbody", (2, 4, 8), 14, 48)
_RELAXATION = _define_mpi_application("dft-relax", (1, 2, 2, 4), 8, 24)
_FLOW = _define_mpi_application("les-solver", (2, 4, 8), 9, 24)
_DEBUG = Application(
    name="debug", queue=COMPUTE, cores=64, node_counts=(1, 2), median_hours=0.1, limit_hours=1, failure_rate=0.3
)
_ALIGNMENT = Application(name="align", queue=SHARED, cores=16, array_sizes=(4, 8, 12), median_hours=9, limit_hours=24)
_DOCKING = Application(name="docking", queue=SHARED, cores=8, array_sizes=(8, 16), median_hours=14, limit_hours=48)
_ANALYSIS = Application(name="postprocess", queue=SHARED, cores=4, median_hours=1.5, limit_hours=8, cpu_efficiency=0.85)
_CHEMISTRY = Application(name="ccsd", queue=SHARED, cores=32, median_hours=18, limit_hours=48)
_TRAINING = Application(
    name="train", queue=GPU, cores=48, node_counts=(1, 1, 2), median_hours=16, limit_hours=48, cpu_efficiency=0.85
)
_TUNING = Application(name="finetune", queue=GPU, cores=12, array_sizes=(1, 2, 6), median_hours=9, limit_hours=24)
_DYNAMICS = Application(name="md-production", queue=GPU, cores=12, median_hours=18, limit_hours=48)

# Each of these wastes resources in a typical way.
_SHORT_LIMIT = _define_mpi_application("spin-up", (4, 8), 11, 12)
_POOR_SCALING = Application(
    name="fem-sweep", queue=COMPUTE, cores=64, node_counts=(2,), median_hours=8, limit_hours=24, cpu_efficiency=0.24
)
_SERIAL = Application(name="bootstrap", queue=SHARED, cores=16, median_hours=15, limit_hours=48, cpu_efficiency=0.06)
_OVERSIZED_MEMORY = Application(
    name="assembly", queue=SHARED, cores=8, median_hours=12, limit_hours=48, memory_factor=4, memory_share=0.12
)
_IDLE_GPUS = Application(
    name="notebook", queue=GPU, cores=48, median_hours=5, limit_hours=12, cpu_efficiency=0.05, gpu_load=0.18
)

PROJECTS = (
    Project("climate", "Earth sciences", "pi01", 8, {_ATMOSPHERE: 6, _SHORT_LIMIT: 1.5, _DEBUG: 3, _ANALYSIS: 4}),
    Project("ocean", "Earth sciences", "pi02", 5, {_OCEAN: 4, _DEBUG: 3, _ANALYSIS: 2}, 0.6, remaining_days=40),
    Project("seismic", "Earth sciences", "pi02", 3, {_FLOW: 2, _ANALYSIS: 1, _TUNING: 1}, -0.4, remaining_days=400),
    Project("lattice", "Physics", "pi03", 4, {_LATTICE: 4, _DEBUG: 2, _DYNAMICS: 1}, remaining_days=-9),
    Project("cosmology", "Physics", "pi04", 6, {_NBODY: 5, _DEBUG: 3, _ANALYSIS: 2, _TUNING: 1}, -0.3),
    Project("plasma", "Physics", "pi05", 4, {_FLOW: 4, _DEBUG: 1}, remaining_days=220),
    Project("catalysis", "Chemistry", "pi06", 9, {_RELAXATION: 18, _CHEMISTRY: 6}),
    Project("batteries", "Chemistry", "pi07", 6, {_RELAXATION: 12, _DYNAMICS: 4}, 0.8, remaining_days=25),
    Project("genomics", "Life sciences", "pi08", 10, {_ALIGNMENT: 3, _OVERSIZED_MEMORY: 5, _ANALYSIS: 2}),
    Project("proteins", "Life sciences", "pi09", 5, {_DYNAMICS: 9, _DOCKING: 1}, remaining_days=180),
    Project("epidemics", "Life sciences", "pi10", 3, {_SERIAL: 6, _ANALYSIS: 1}, -0.5, remaining_days=300),
    Project("turbulence", "Engineering", "pi11", 7, {_FLOW: 8, _DEBUG: 2, _ANALYSIS: 1}, 0.3),
    Project("structures", "Engineering", "pi12", 4, {_POOR_SCALING: 7, _CHEMISTRY: 1}, remaining_days=200),
    Project("language", "Computer science", "pi13", 7, {_TRAINING: 4, _TUNING: 3}, 1.0, remaining_days=-16),
    Project("vision", "Computer science", "pi14", 6, {_TRAINING: 2, _TUNING: 2, _IDLE_GPUS: 4}, remaining_days=130),
)
