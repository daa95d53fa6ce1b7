"""The protocol that the loaded definition of every front end implements."""

from typing import Literal, NamedTuple, Protocol

from corehours.bench.planning.compilation import BenchmarkEntry
lazy from corehours.bench.planning.sources import FetchResult


class ParameterRow(NamedTuple):
    name: str
    value: str
    kind: Literal["parameter", "setting"]


class Definition(Protocol):
    @property
    def submits_own_jobs(self) -> bool:
        """Whether its commands call the scheduler themselves, so that corehours' platform settings do not apply."""

    def build_entries(self) -> list[BenchmarkEntry]:
        """Return an entry for each benchmark in the definition. An entry compiles its benchmark to a plan."""

    def fetch_sources(self) -> list[FetchResult]:
        """Fetch the sources into the resource directory."""

    def list_parameters(self) -> list[ParameterRow]:
        """Return the parameters and then the settings, without duplicates."""
