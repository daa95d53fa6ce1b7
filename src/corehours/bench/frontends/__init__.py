"""Compile each kind of benchmark definition to a plan: native YAML, JUBE, UncleBench, and the files of a replay.

The rest of corehours uses only the names below. Access them as `frontends.NAME`: each is imported on first use, so
a native run imports neither the JUBE compiler nor `ubench`.
"""

lazy from corehours.bench.frontends.campaign import load_campaign
lazy from corehours.bench.frontends.definition import Definition
lazy from corehours.bench.frontends.jube.analysis import extract_results
lazy from corehours.bench.frontends.jube.previews import suppress_side_effects
lazy from corehours.bench.frontends.jube.tables import build_defined_table
lazy from corehours.bench.frontends.loader import (
    load_definition,
    load_entries,
    load_native_definition,
    load_platform,
    load_synthetic_jobs,
)
lazy from corehours.bench.frontends.native import reload_definition
lazy from corehours.bench.frontends.replay.compiler import Target, compile_replay
lazy from corehours.bench.frontends.ubench.directories import find_named_run, list_named_runs
lazy from corehours.bench.frontends.ubench.foreign_runs import ForeignRun, find_foreign_run
lazy from corehours.bench.frontends.ubench.settings import get_repository_defaults

__all__ = [
    "Definition",
    "ForeignRun",
    "Target",
    "build_defined_table",
    "compile_replay",
    "extract_results",
    "find_foreign_run",
    "find_named_run",
    "get_repository_defaults",
    "list_named_runs",
    "load_campaign",
    "load_definition",
    "load_entries",
    "load_native_definition",
    "load_platform",
    "load_synthetic_jobs",
    "reload_definition",
    "suppress_side_effects",
]
