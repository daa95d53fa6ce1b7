"""List a user's runs, and the parameters of a run or a definition."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Unpack

from msgspec.structs import asdict
lazy import polars as pl

from corehours.bench import frontends, run_builder, run_index
from corehours.bench.planning.options import PathOrName, SiteOptions
from corehours.bench.runner.engine import RunEngine
from corehours.common.units import format_bytes, format_duration
from corehours.errors import InputError, warn
from corehours.jobspec import Platform
from corehours.journal.journal_file import Journal
from corehours.journal.state import RunState

type _ParameterRow = tuple[str, str, str]  # name, value, kind


def runs(folders: Mapping[int, Path] | None = None) -> pl.DataFrame:
    """Return one row per run that you have started and whose directory still exists.

    `folders` maps ids to run directories, to list those instead. `state` is running, interrupted, completed, failed or
    cancelled. `cases` and `completed` count each repeat.

    Result columns: `id`, `name`, `submit_time`, `scheduler`, `state`, `cases`, `completed`, `run_dir`.
    """
    rows = []
    for run_id, directory in (run_index.list_runs() if folders is None else folders).items():
        try:
            rows.append({"id": run_id, **_summarize_run(directory), "run_dir": str(directory)})
        except InputError as error:
            warn(str(error))
    dtypes = {
        "id": pl.Int64(),
        "name": pl.String(),
        "submit_time": pl.Datetime("us", "UTC"),
        "scheduler": pl.String(),
        "state": pl.String(),
        "cases": pl.Int64(),
        "completed": pl.Int64(),
        "run_dir": pl.String(),
    }
    return pl.DataFrame(rows, dtypes)


def _summarize_run(directory: Path) -> dict[str, object]:
    if foreign_run := frontends.find_foreign_run(directory):
        return {"name": foreign_run.benchmark_name}
    engine = RunEngine(directory)
    engine.refresh()
    header = engine.state.header
    counts = engine.count_cases()
    del counts["building"]
    return {
        "name": header.plan.name,
        "submit_time": datetime.fromtimestamp(header.creation_time, UTC),
        "scheduler": header.scheduler,
        "state": _describe_run_state(engine, counts),
        "cases": counts.total(),
        "completed": counts["completed"],
    }


def _describe_run_state(engine: RunEngine, case_counts: Counter[str]) -> str:
    if not engine.state.is_finished:
        return "interrupted" if engine.is_stalled else "running"
    if case_counts["completed"] == case_counts.total():
        return "completed"
    return "cancelled" if case_counts["cancelled"] else "failed"


def params(
    of: PathOrName | int | None = None, *, is_a_definition: bool = False, **site: Unpack[SiteOptions]
) -> pl.DataFrame:
    """Return one row per value of each parameter, setting and platform option of a definition or a run.

    `of` is a definition file, a run directory or a run id; the default is your latest run. Pass `is_a_definition=True`
    if it is the name of an UncleBench benchmark. `site` selects the platform of a definition, as in `idle_nodes`.

    Result columns: `name`, `value`, `kind`.
    """
    rows: list[_ParameterRow]
    if of is not None and not isinstance(of, int) and (is_a_definition or Path(of).expanduser().is_file()):
        definition = frontends.load_definition(of, {"platform": site.get("platform")})
        rows = [*definition.list_parameters()]
        if not definition.submits_own_jobs:
            rows += _list_platform_rows(run_builder.create_site_backend(site).platform)
    else:
        state = Journal(run_index.find_run_directory(of)).state
        rows = _list_case_rows(state) + _list_platform_rows(state.header.platform)
    return pl.DataFrame(list(dict.fromkeys(rows)), dict.fromkeys(("name", "value", "kind"), str), orient="row")


def _list_case_rows(state: RunState) -> list[_ParameterRow]:
    """Return the parameter values and then the resource requests of the cases, grouped by name."""
    parameters: dict[str, list[str]] = defaultdict(list)
    settings: dict[str, list[str]] = defaultdict(list)
    for task in state.tasks:
        if not task.case:
            continue
        for name, value in task.parameters.items():
            parameters[name].append(value)
        if task.has_script:
            for name, amount in asdict(task.resources).items():
                settings[f"resources.{name}"] += [_format_setting(name, amount)] if amount else []
    return [
        (name, value, kind)
        for kind, values_by_name in (("parameter", parameters), ("setting", settings))
        for name, values in values_by_name.items()
        for value in values
    ]


def _list_platform_rows(platform: Platform) -> list[_ParameterRow]:
    return [
        (name, text, "platform")
        for name, value in asdict(platform).items()
        if value
        for text in (value if isinstance(value, list) else [_format_setting(name, value)])
    ]


def _format_setting(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if name.endswith(("time", "delay")):
        return format_duration(value)
    return format_bytes(value) if name == "memory" else str(value)
