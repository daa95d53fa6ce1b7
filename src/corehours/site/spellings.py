"""Detect the account and user names that a spreadsheet program has changed: `007` to `7`, or `qcd` to `Qcd`."""

import polars as pl

from corehours.model.chunks.source import JobSource
from corehours.model.site import ATTRIBUTE_KEYS, Site
from corehours.site.problems import ProblemList

_OWNER = pl.col("owner")
_SPELLING = _OWNER.str.normalize("NFKC").str.to_lowercase().str.strip_chars_start("0'").str.strip_chars_end(".,;")


def report_changed_spellings(site: Site, jobs: JobSource, problems: ProblemList) -> None:
    """Report each owner in the site's tables that has no jobs, while another spelling has jobs and is in no table."""
    for key in ATTRIBUTE_KEYS:
        tables = [attribute.rows for attribute in site.attributes.values() if attribute.key == key]
        tables.append(site.allocations.filter(attribute=key))
        owners = pl.concat(table.select("owner", "location") for table in tables).unique(maintain_order=True)
        # The jobs' names are listed only if a name could be the result of such a change.
        suspects = owners.filter(_OWNER.str.contains("^[0-9]+$") | (_OWNER != _SPELLING))
        if suspects.is_empty():
            continue
        job_owners = jobs.list_values(key).to_frame("owner")
        unlisted_owners = job_owners.join(owners, "owner", "anti").select(job_owner=_OWNER, spelling=_SPELLING)
        matches = (
            suspects.join(job_owners, "owner", "anti")
            .with_columns(spelling=_SPELLING)
            .join(unlisted_owners, "spelling")
        )
        for owner, location, job_owner in matches.select("owner", "location", "job_owner").sort(pl.all()).rows():
            problems.add_problem(
                location,
                f"no job has the {key} {owner!r}, but some have {job_owner!r}; write the name exactly, in a column "
                f"that is formatted as text, or add a row for {job_owner!r} if it is another {key}",
            )
