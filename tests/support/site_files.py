"""A small site in Berlin, and jobs on it."""

from textwrap import dedent

import corehours
from corehours.site.site_file import SiteFile

SACCT_HEADER = "JobID|Cluster|User|Account|Partition|State|Submit|Start|End|AllocCPUS|NNodes|NodeList"
JOBS = (
    "1|orion|ada|climate|cpu|COMPLETED|2026-03-01T00:00:00|2026-03-01T00:00:00|2026-03-01T10:00:00|4|1|cn01",
    "2|orion|bob|ocean|cpu|COMPLETED|2026-03-31T18:00:00|2026-03-31T18:00:00|2026-04-01T04:00:00|8|1|cn02",
    "3|orion|eve|qcd|gpu|COMPLETED|2026-04-02T00:00:00|2026-04-02T00:00:00|2026-04-02T01:00:00|2|1|gpu01",
)


def write_site(directory, text="", **tables):
    """Write `site.yaml`, `sacct.txt`, and each of `tables` as `NAME.csv`. Return the path of the first."""
    for name, content in tables.items():
        (directory / f"{name}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    (directory / "sacct.txt").write_text("\n".join([SACCT_HEADER, *JOBS, ""]))
    path = directory / "site.yaml"
    path.write_text(dedent(text).lstrip("\n"), "utf-8")
    return path


def load_site_jobs(path, **options):
    return corehours.load(path.with_name("sacct.txt"), site=path, **options)


def parse_site(path):
    """Return the site in `path`, and the file name, line and message of each problem."""
    site_file = SiteFile.from_path(path)
    site = site_file.build_site("Europe/Berlin")
    prefix = f"{path.parent}/"
    problems = site_file.problems.problems
    return site, [(row.file.removeprefix(prefix), row.line, row.message.replace(prefix, "")) for row in problems]
