"""Parse a site file: first the settings that every command needs, and on demand the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from corehours.common import config_files
from corehours.common.config_files import build_input_error, require_text
from corehours.errors import InputError
from corehours.model import time_axis
from corehours.model.scheduling import Scheduling
from corehours.model.site import CARBON_SCHEMA, Site
from corehours.site import node_groups
from corehours.site.allocations import read_allocations
from corehours.site.attributes import read_attributes
from corehours.site.carbon import read_carbon_series
from corehours.site.entries import Entry, is_number, parse_number, resolve_path
from corehours.site.mail_settings import parse_mail_section
from corehours.site.prices import parse_prices
from corehours.site.problems import ProblemList
from corehours.site.scheduling import parse_scheduling
from corehours.site.spreadsheets import split_sheet_name

FORMAT_VERSION = 1

_MAX_CURRENCY_LENGTH = 20
_YAML_REMEDIES = {
    "expected ',' or": '; between braces or brackets, quote a node list, as in "cn[01-04]"',
    "cannot start any token": "; indent with spaces instead of tabs, and quote text that begins with a symbol",
}


class _Cluster(NamedTuple):
    capacity: pl.DataFrame
    prices: pl.DataFrame
    carbon: pl.DataFrame


@dataclass
class SiteFile:
    """Mistakes are added to `problems`, and the entries that have them are left out."""

    path: Path
    root: Entry
    timezone: str | None
    store: Path | None
    outages: dict[str, list[node_groups.NodeEntry]] = field(default_factory=dict)  # by cluster; `build_site` fills it
    clusters: dict[str, Entry] = field(default_factory=dict)  # likewise
    invalid_sections: set[tuple[str, str]] = field(default_factory=set)  # cluster and key; likewise

    @classmethod
    def from_path(cls, path: Path) -> SiteFile:
        problems = ProblemList()
        root = Entry(_read_document(path, problems), "the site file", str(path), problems)
        timezone = root.parse_value("timezone", lambda node, key: time_axis.resolve_timezone(require_text(node, key)))
        store = root.parse_value("store", lambda node, key: resolve_path(require_text(node, key), path.parent))
        return cls(path, root, timezone, store)

    @property
    def problems(self) -> ProblemList:
        return self.root.problems

    def list_files(self) -> list[Path]:
        """Return the existing files among the site file and its tables."""
        clusters = self.root.parse_value("clusters", config_files.require_mapping) or {}
        entries = [self.root, *(Entry(node, "a cluster", str(self.path), self.problems) for node in clusters.values())]
        keys = ("attributes", "allocations", "carbon_intensity")
        paths = (path for entry in entries for key in keys for path in entry.parse_table_paths(key, self.path.parent))
        return [file for path in (self.path, *paths) if (file := split_sheet_name(path)[0]).is_file()]

    def build_site(self, default_timezone: str) -> Site:
        """Parse the clusters and the tables. `default_timezone` applies to their dates if the file names no zone."""
        root, directory, timezone = self.root, self.path.parent, self.timezone or default_timezone
        currency = root.parse_value("currency", _parse_currency)
        attributes = read_attributes(root.parse_table_paths("attributes", directory), timezone, self.problems)
        allocation_paths = root.parse_table_paths("allocations", directory)
        allocations = read_allocations(allocation_paths, attributes, currency, timezone, self.problems)
        cluster_nodes = root.parse_value("clusters", config_files.require_mapping) or {}
        clusters = [self._parse_cluster(name, node, timezone) for name, node in cluster_nodes.items()]
        mail_section = Entry(root.values.get("notify"), "the section notify", str(self.path), self.problems)
        scheduling: dict[str | None, Scheduling] = {None: parse_scheduling(root, Scheduling())}
        scheduling |= {name: parse_scheduling(entry, scheduling[None]) for name, entry in self.clusters.items()}
        empty_site = Site()
        return Site(
            path=str(self.path),
            currency=currency,
            clusters=tuple(map(str, cluster_nodes)),
            attributes=attributes,
            allocations=allocations,
            mail_settings=parse_mail_section(mail_section, directory),
            scheduling=scheduling,
            capacity=pl.concat([empty_site.capacity, *(cluster.capacity for cluster in clusters)]),
            prices=pl.concat([empty_site.prices, *(cluster.prices for cluster in clusters)]),
            carbon=pl.concat([empty_site.carbon, *(cluster.carbon for cluster in clusters)]),
        )

    def _parse_cluster(self, name: str, node: Any, timezone: str) -> _Cluster:
        if isinstance(node, list) or (isinstance(node, str) and node not in ("", "~", "null")):
            message = f"expected the name of a cluster with its keys indented below it, found {name!r} with a value"
            self.problems.add_exception(build_input_error(name, message), str(self.path))
            node = None
        cluster, name = Entry(node, "a cluster", str(self.path), self.problems), str(name)
        self.clusters[name] = cluster
        with self._track_errors(name, "node_groups"):
            groups = node_groups.parse_node_groups(cluster, timezone)
        with self._track_errors(name, "prices"):
            prices = parse_prices(cluster, name, timezone)
        self.outages[name] = outages = node_groups.parse_outages(cluster, timezone)
        # A store may record further nodes, which only `site check` looks up.
        if groups and all(group.node_names for group in groups) and not self.store:
            node_groups.report_unknown_nodes(outages, {*group.node_names for group in groups}, self.problems)
        capacity = node_groups.build_capacity_rows([*groups, *outages], name, str(self.path))
        return _Cluster(capacity, prices, self._parse_carbon(cluster, name, timezone))

    @contextmanager
    def _track_errors(self, cluster_name: str, key: str) -> Iterator[None]:
        problem_count = len(self.problems.problems)
        yield
        if len(self.problems.problems) > problem_count:
            self.invalid_sections.add((cluster_name, key))

    def _parse_carbon(self, cluster: Entry, name: str, timezone: str) -> pl.DataFrame:
        pue = cluster.parse_value("pue", partial(parse_number, minimum=1))
        node = cluster.values.get("carbon_intensity")
        rows = CARBON_SCHEMA.to_frame()
        if isinstance(node, str) and not is_number(node) and Path(node).suffix[1:2].isalpha():
            for path in cluster.parse_table_paths("carbon_intensity", self.path.parent):
                with self.problems.capture_error(str(path)):
                    rows = read_carbon_series(path, timezone, self.problems)
        elif (intensity := cluster.parse_value("carbon_intensity", parse_number)) is not None or pue is not None:
            rows = pl.DataFrame([{"carbon_intensity": intensity}], CARBON_SCHEMA)
        return rows.with_columns(cluster=pl.lit(name), pue=pl.lit(pue, pl.Float64)).select(CARBON_SCHEMA.names())


def _read_document(path: Path, problems: ProblemList) -> Any:
    """Return the YAML document in `path`, or None if it is invalid or of a newer format."""
    try:
        text = config_files.read_text(path)
        document = config_files.parse_yaml(
            text, str(path), report_duplicate=partial(problems.add_exception, default_location=str(path))
        )
        version = document.get("version") if isinstance(document, dict) else None
        if version and config_files.parse_integer(version, "version") > FORMAT_VERSION:
            message = (
                f"the file has format version {version}, but the newest known is {FORMAT_VERSION}; upgrade corehours"
            )
            raise build_input_error(version, message)
    except InputError as error:
        remedy = next((remedy for symptom, remedy in _YAML_REMEDIES.items() if symptom in str(error)), "")
        problems.add_exception(InputError(f"{error}{remedy}"), str(path))
        return None
    return document


def _parse_currency(node: Any, key: str) -> str:
    currency = require_text(node, key).strip()
    if len(currency) > _MAX_CURRENCY_LENGTH or not currency.isprintable() or is_number(currency):
        raise build_input_error(node, f"{key} must be a short name such as EUR or SU, not {node!r}")
    return currency
