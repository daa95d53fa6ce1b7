"""List the calibrated parameters, as a table and as notes."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from corehours.common.units import format_duration
from corehours.errors import format_count
from corehours.model.intervals import END, START
from corehours.simulation.conversion import list_groups
from corehours.simulation.experiment import ClusterModel, Experiment

_SCHEMA = pl.Schema(
    dict.fromkeys(("cluster", "parameter", "user", "queue"), pl.String())
    | dict.fromkeys(("value", "start", "end"), pl.Float64())
)


def list_parameters(experiment: Experiment) -> pl.DataFrame:
    rows = pl.DataFrame([row for model in experiment.models for row in _iter_parameters(model)], _SCHEMA)
    to_timestamp = experiment.scope.tables.clock.to_timestamp_column
    return rows.select(pl.exclude("start", "end"), start_time=to_timestamp(START), end_time=to_timestamp(END))


def _iter_parameters(model: ClusterModel) -> Iterator[dict[str, Any]]:
    calibration = model.calibration
    yield {"cluster": model.name, "parameter": "usable_share", "value": calibration.usable_share}
    for limit in calibration.limits:
        name = _get_group_name(model, limit.column, limit.group)
        yield {"cluster": model.name, "parameter": limit.quantity, limit.column: name, "value": limit.value}
    for outage in calibration.outages:
        parameter = "planned_outage" if outage.is_planned else "unplanned_outage"
        yield {"cluster": model.name, "parameter": parameter, "start": outage.start, "end": outage.end}


def _get_group_name(model: ClusterModel, column: str, group: int | None) -> str:
    return "*" if group is None else list_groups(model.jobs, column)[column][group] or "(unknown)"


def describe_calibration(model: ClusterModel) -> Iterator[str]:
    """Yield a phrase for each parameter of `model`, and one for all its outages."""
    calibration = model.calibration
    if calibration.outages:
        duration = format_duration(sum(outage.end - outage.start for outage in calibration.outages))
        yield f"{format_count(len(calibration.outages), 'outage')} of {duration} in total, listed by `parameters=True`"
    yield f"effective capacity {calibration.usable_share:.0%}"
    for limit in calibration.limits:
        is_common = limit.group is None
        name = (
            "any other user" if is_common else f"{limit.column} {_get_group_name(model, limit.column, limit.group)!r}"
        )
        amount = format_count(int(limit.value), "core" if limit.quantity == "max_cores" else "job")
        yield f"{name} runs at most {amount}"
