"""Read what HPC schedulers recorded, and see where the core hours went."""

from corehours.errors import CorehoursError, CorehoursWarning, InputError, SchedulerError, UsageError

# Here and elsewhere, imports are lazy so that a command loads only what it uses. Polars alone takes 0.1 s.
lazy from corehours import bench, charts, nodes
lazy from corehours.api import (
    check_store,
    compact_store,
    delete_from_store,
    import_into,
    load,
    read_store_log,
    redact_store,
    repair_store,
    undo_store_changes,
)
lazy from corehours.examples.writer import write_examples
lazy from corehours.measurement import measure
lazy from corehours.report.mail.messages import get_mail_template
lazy from corehours.site_api import check_site, init_site
lazy from corehours.trace import Trace

__all__ = [
    "CorehoursError",
    "CorehoursWarning",
    "InputError",
    "SchedulerError",
    "Trace",
    "UsageError",
    "bench",
    "charts",
    "check_site",
    "check_store",
    "compact_store",
    "delete_from_store",
    "get_mail_template",
    "import_into",
    "init_site",
    "load",
    "measure",
    "nodes",
    "read_store_log",
    "redact_store",
    "repair_store",
    "undo_store_changes",
    "write_examples",
]
