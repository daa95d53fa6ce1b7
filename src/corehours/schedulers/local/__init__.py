"""The local scheduler, which runs benchmark jobs on this host. It is the fallback if no other is detected."""

from corehours.schedulers.scheduler import BackendSpec, Scheduler
lazy from corehours.schedulers.local.backend import LocalBackend

SCHEDULER = Scheduler("local", backend=BackendSpec("sh", lambda: LocalBackend))
