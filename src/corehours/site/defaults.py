"""Combine a call's arguments with the defaults in the site file, if there is one."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from corehours.errors import InputError, UsageError
from corehours.model import time_axis
from corehours.model.site import Site
from corehours.model.tables import Tables
from corehours.site.discovery import SiteSpec, find_site_file
lazy from corehours.site.site_file import SiteFile
lazy from corehours.site.spellings import report_changed_spellings

# `dataclass` would resolve a lazy import in a field type, but it does not evaluate an alias.
type _OptionalSiteFile = SiteFile | None


@dataclass(frozen=True)
class SiteDefaults:
    """Only `load_site` reads the clusters and tables, so a mistake in them cannot stop a scheduled import."""

    site_file: _OptionalSiteFile

    @classmethod
    def from_argument(cls, site: SiteSpec | None) -> SiteDefaults:
        path = find_site_file(site)
        site_file = SiteFile.from_path(path) if path else None
        if site_file:
            site_file.problems.raise_first_error()
        return cls(site_file)

    @property
    def timezone(self) -> str | None:
        return self.site_file.timezone if self.site_file else None

    @property
    def store(self) -> Path | None:
        return self.site_file.store if self.site_file else None

    def resolve_timezone(self, timezone: str | None) -> str:
        """Return `timezone`, else the site's, else the local one."""
        return time_axis.resolve_timezone(self.timezone if timezone is None else timezone)

    def resolve_store(self, store: str | os.PathLike[str] | None) -> Path:
        """Return the directory `store`, else the site's."""
        if store is not None:
            return Path(store).expanduser()
        if self.store is None:
            raise UsageError("no store is specified; give its directory, or set the key store in a site file")
        return self.store

    def list_default_sources(self) -> tuple[Path, ...]:
        """Return the site's store, or no source if it has none."""
        if self.site_file is None or self.store is None:
            return ()
        if not self.store.exists():
            raise InputError(
                f"{self.site_file.root.get_location('store')}: the store {self.store} does not exist; "
                "create it with `corehours import`, or query the scheduler with `scheduler=`"
            )
        return (self.store,)

    def load_site(self, default_timezone: str) -> Site:
        if self.site_file is None:
            return Site()
        site = self.site_file.build_site(default_timezone)
        self.site_file.problems.raise_first_error()
        return site

    def attach_site(self, tables: Tables, site: Site) -> Tables:
        """Return `tables` with `site`, which `load_site` returned. Raise InputError for a misspelled owner."""
        if self.site_file is None:
            return tables
        tables = replace(tables, site=site)
        report_changed_spellings(site, tables.job_source, self.site_file.problems)
        self.site_file.problems.raise_first_error()
        return tables
