"""The public functions that create and check a site file."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from corehours import api
from corehours.common import directories
from corehours.errors import SchedulerError, UsageError, log_note, warn
from corehours.model.scheduling import Scheduling
from corehours.model.tables import Tables
from corehours.model.time_axis import TimeSpec
from corehours.output.target import open_output
from corehours.readers.io.files import Source
from corehours.schedulers import registry
from corehours.site import job_checks, template
from corehours.site.defaults import SiteDefaults
from corehours.site.discovery import FILE_NAME, NO_SITE, SITE_VARIABLE, SiteSpec, find_site_file
from corehours.site.site_file import SiteFile
from corehours.store import layout

_PROBLEM_SCHEMA = {"severity": pl.String, "file": pl.String, "line": pl.Int64, "message": pl.String}


def init_site(
    *sources: Source,
    file: str | os.PathLike[str] | None = None,
    force: bool = False,
    site: SiteSpec | None = None,
    format: str | None = None,
    timezone: str | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    since: TimeSpec | None = None,
) -> Path | None:
    """Write a commented site file that describes the clusters in `sources`, and return its path.

    `file` is the destination, or `-` for standard output, in which case the result is None. The default is the file
    that `site` or `$COREHOURS_SITE` names, or else `site.yaml` in the user's configuration directory. An existing file
    is replaced only with `force`. Without `sources`, the file also gets the scheduler's settings for `simulate`.
    The other parameters are those of `load`.
    """
    path = None if file == "-" else Path(file).expanduser() if file else _choose_default_destination(site)
    if path and os.path.lexists(path) and not force:
        raise UsageError(f"{path} exists; choose another `file=`, or specify `force=True` to replace it")
    if path and path.is_file() and any(Path(source).exists() and path.samefile(source) for source in sources):
        raise UsageError(f"{path} is a source and would be overwritten; choose another `file=`")
    current_path = find_site_file(site)
    defaults = SiteDefaults.from_argument(current_path if current_path and current_path.is_file() else NO_SITE)
    timezone = defaults.resolve_timezone(timezone)
    store = defaults.store
    is_local = not sources
    if not sources and not scheduler and store and store.exists():
        sources = (store,)
    elif len(sources) == 1 and layout.is_store(source_path := Path(sources[0]).expanduser()):
        store = source_path
    tables = _load_jobs(sources, format=format, timezone=timezone, scheduler=scheduler, cluster=cluster, since=since)
    scheduling = _fetch_scheduling(scheduler, cluster) if tables and is_local else {}
    text = template.render_site_file(tables, timezone, store and store.absolute(), scheduling)
    if path and not file:
        path.parent.mkdir(parents=True, exist_ok=True)
    with open_output(path) as stream:
        stream.write(text.encode())
    return path


def check_site(
    *sources: Source,
    site: SiteSpec | None = None,
    format: str | None = None,
    timezone: str | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    since: TimeSpec | None = None,
) -> pl.DataFrame:
    """Return a row for each mistake in the site file and its tables, and for the jobs that they do not describe.

    An `error` stops the commands that load the site. A `warning` is about jobs in `sources` that ran on an unknown
    node or cluster, or lack an attribute or a price. The parameters are those of `load`.

    Result columns: `severity`, `file`, `line`, `message`.
    """
    path = find_site_file(site)
    if path is None or not path.exists():
        subject = f"the site file {path} does not exist" if path else "there is no site file"
        raise UsageError(f"{subject}; specify `site=`, or create one with `corehours site init`")
    site_file = SiteFile.from_path(path)
    defaults = SiteDefaults(site_file)
    timezone = defaults.resolve_timezone(timezone)
    site_facts = site_file.build_site(timezone)
    if not sources and not scheduler and site_file.store:
        if layout.is_store(site_file.store):
            sources = (site_file.store,)
        else:
            message = f"there is no store in {site_file.store}; create it with `corehours import`"
            site_file.problems.add_problem(site_file.root.get_location("store"), message, "warning")
    try:
        tables = _load_jobs(
            sources, format=format, timezone=timezone, scheduler=scheduler, cluster=cluster, since=since
        )
        if tables:
            job_checks.check_jobs(site_file, replace(tables, site=site_facts))
    except SchedulerError as error:
        if scheduler:
            raise
        warn(f"no jobs were checked: {error}")
    problems = pl.DataFrame(site_file.problems.problems, _PROBLEM_SCHEMA, orient="row").unique(maintain_order=True)
    return problems.sort("severity", pl.col("file") != str(path), "file", "line", maintain_order=True)


def _choose_default_destination(site: SiteSpec | None) -> Path:
    requested_site = site or os.environ.get(SITE_VARIABLE)
    return (requested_site and find_site_file(requested_site)) or directories.get_user_directory("config") / FILE_NAME


def _fetch_scheduling(scheduler_name: str | None, cluster: str | None) -> Mapping[str, Scheduling]:
    """Return the live scheduler's settings by cluster, if there is a scheduler and it can be queried."""
    try:
        scheduler = registry.find_accounting_scheduler(scheduler_name)
    except SchedulerError:
        return {}
    try:
        return scheduler.fetch_scheduling(cluster)
    except SchedulerError as error:
        warn(f"cannot query the scheduling policy: {error}")
        return {}


def _load_jobs(sources: tuple[Source, ...], *, scheduler: str | None, **options: Any) -> Tables | None:
    """Load `sources` without a site file. Return None if there is neither a source nor a scheduler."""
    if not sources and not scheduler:
        try:
            registry.find_accounting_scheduler(None)
        except SchedulerError:
            log_note("no jobs were read, because there is no source, store or scheduler")
            return None
    return api.load(*sources, site=NO_SITE, scheduler=scheduler, **options)._selection.tables
