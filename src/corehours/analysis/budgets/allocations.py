"""List the allocations: those of the site file, or else the accounts' limits in the scheduler.

Each has the index `allocation` and the identifying columns of `budget`. Its usage at any time is `base_usage`, as
of `base_time`, plus what its jobs used after that. `decay_rate` is per second, and 0 without decay.
"""

import math
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from corehours.errors import format_unknown_name, warn
from corehours.model.jobs.lookup import TimeRange
from corehours.model.names import expand_wildcards, parse_names
from corehours.model.partitions import fold_frames, split_selection
from corehours.model.schema import TIMESTAMP
from corehours.model.selection import Selection
from corehours.model.tables import Tables
from corehours.model.time_axis import PERIODS

# Less than 0.1% of older usage remains.
DECAY_HORIZON_HALF_LIVES = 10

_LIMIT_KEY = ["cluster", "account", "unit"]


def has_allocations(tables: Tables) -> bool:
    return not (tables.site.allocations.is_empty() and tables.get_table("account_limits").collect().is_empty())


def list_allocations(tables: Tables, at: datetime) -> pl.DataFrame:
    """Return all allocations of the site file. If it has none, return the limits that are in force at `at`."""
    if tables.site.allocations.is_empty():
        allocations = _list_limits(tables, at)
    else:
        allocations = tables.site.allocations.select(
            "attribute",
            "unit",
            "amount",
            account="owner",
            cluster=pl.lit(None, pl.String),
            since="start_time",
            until="end_time",
            base_time="start_time",
            base_usage=0.0,
            decay_rate=0.0,
            is_limit=False,
        )
    return allocations.sort("attribute", "account", "cluster", "since", "unit").with_row_index("allocation")


def list_members(tables: Tables, allocations: pl.DataFrame, at: datetime) -> pl.DataFrame:
    """Return each `member` of each `allocation`: a value of the job column `attribute` whose jobs it pays for.

    The members of a limit are its account and all accounts below that. A null `cluster` stands for every cluster.
    """
    generations = [allocations.select("allocation", "attribute", "cluster", member="account")]
    if allocations["is_limit"].any():
        children = _select_valid_rows(tables, "accounts", at).select("cluster", "account", member="parent_account")
        while not generations[-1].is_empty():
            generation = generations[-1].join(children, ["cluster", "member"], nulls_equal=True)
            generation = generation.select("allocation", "attribute", "cluster", member="account")
            # Excluding the known members ends the loop even if the hierarchy has a cycle.
            generations.append(generation.join(pl.concat(generations), ["allocation", "member"], "anti"))
    return pl.concat(generations)


def match_members(rows: pl.LazyFrame, members: pl.DataFrame) -> pl.LazyFrame:
    """Return each of `rows`, which have a `member` and a `job_cluster`, once for each `allocation` that it charges."""
    is_on_cluster = (pl.col("job_cluster") == pl.col("allocation_cluster")).fill_null(True)
    keys = members.lazy().select("allocation", "member", allocation_cluster="cluster")
    return rows.join(keys, "member").filter(is_on_cluster).drop("allocation_cluster")


def find_selected_allocations(
    selection: Selection, allocations: pl.DataFrame, members: pl.DataFrame, at: datetime
) -> pl.DataFrame:
    """Keep the `allocations` that a selected job is charged to, or whose owner itself satisfies the conditions."""
    if not selection.conditions:
        return allocations
    _report_unknown_accounts(selection, members)
    used_columns = {name for condition in selection.conditions for name in condition.meta.root_names()}
    matches = [allocations.clear().lazy().select("allocation")]
    partitions = split_selection(selection, job_filter=replace(selection.job_filter, time_range=TimeRange()))
    for (attribute,), attribute_members in members.group_by("attribute"):
        owners = fold_frames(partitions.map_step(_list_owners, attribute), pl.DataFrame.unique).lazy()
        matches.append(match_members(owners, attribute_members).select("allocation"))
        descriptions = {
            name: description.look_up_value(pl.lit(at, TIMESTAMP))
            for name, description in selection.tables.site.attributes.items()
            if description.key == attribute
        }
        owners = attribute_members.lazy().select("allocation", "cluster", pl.col("member").alias(attribute))
        if used_columns <= {"cluster", attribute, *descriptions}:
            matches.append(owners.with_columns(**descriptions).filter(*selection.conditions).select("allocation"))
    return allocations.join(pl.concat(matches).collect(), "allocation", "semi", maintain_order="left")


def _list_owners(partition: Selection, attribute: str) -> pl.DataFrame:
    return partition.jobs.select(member=attribute, job_cluster="cluster").unique().collect()


def _report_unknown_accounts(selection: Selection, members: pl.DataFrame) -> None:
    if (members["attribute"] != "account").any():
        return
    accounts = members["member"].unique()
    for names in (value for name, value in selection.filters if name == "account"):
        for name in sorted(set(expand_wildcards(parse_names(names), accounts)) - set(accounts)):
            warn(f"the allocations have {format_unknown_name('account', name, accounts)}")


def _list_limits(tables: Tables, at: datetime) -> pl.DataFrame:
    limits = _select_valid_rows(tables, "account_limits", at)
    policies = limits.select("reset_period", "reset_timezone").unique()
    periods = pl.DataFrame(
        [(*policy, *_find_reset_times(at, *policy)) for policy in policies.rows()],
        {**policies.schema, "since": TIMESTAMP, "until": TIMESTAMP},
        orient="row",
    )
    half_life = pl.col("decay_half_life")
    limits = limits.join(periods, policies.columns, nulls_equal=True)
    decay_horizon = pl.lit(at, TIMESTAMP) - pl.duration(seconds=half_life * DECAY_HORIZON_HALF_LIVES)
    return limits.join(_choose_readings(tables, limits, at), _LIMIT_KEY, "left", nulls_equal=True).select(
        *_LIMIT_KEY,
        "amount",
        "since",
        "until",
        attribute=pl.lit("account"),
        base_time=pl.coalesce("timestamp", pl.max_horizontal("since", decay_horizon)),
        base_usage=pl.col("used").fill_null(0),
        decay_rate=(math.log(2) / half_life).fill_null(0),
        is_limit=True,
    )


def _choose_readings(tables: Tables, limits: pl.DataFrame, at: datetime) -> pl.DataFrame:
    """Return the scheduler's own count for each limit: its last reading until `at`, or else its first one after.

    Unlike a sum of jobs, a reading includes hidden and purged jobs, and an administrator's reset of the usage.
    """
    timestamp, half_life = pl.col("timestamp"), pl.col("decay_half_life")
    age = (pl.lit(at, TIMESTAMP) - timestamp).dt.total_microseconds() / 1e6
    readings = (
        tables.get_table("account_usage")
        .drop_nulls("used")
        .join(limits.lazy(), _LIMIT_KEY, nulls_equal=True)
        .filter(timestamp.is_between("since", "until", "left").fill_null(True))
        # Reversing the decay would amplify the reading's rounding error.
        .filter(half_life.is_null() | age.is_between(0, half_life * DECAY_HORIZON_HALF_LIVES))
        .sort(age < 0, age.abs())
    )
    return readings.unique(_LIMIT_KEY, keep="first").select(*_LIMIT_KEY, "timestamp", "used").collect()


def _find_reset_times(at: datetime, period: str | None, timezone: str | None) -> tuple[datetime | None, ...]:
    """Return the last reset until `at`, and the next one. The reset period `week` begins on Sunday."""
    if period is None:
        return None, None
    zone = ZoneInfo(timezone or "UTC")
    shift = timedelta(days=1 if period == "week" else 0)
    first_day = pl.Series([at.astimezone(zone).date() + shift]).dt.truncate(PERIODS[period])
    days = (first_day[0], first_day.dt.offset_by(PERIODS[period])[0])
    return tuple(datetime.combine(day - shift, time(), zone).astimezone(UTC) for day in days)


def _select_valid_rows(tables: Tables, table: str, at: datetime) -> pl.DataFrame:
    is_valid = (pl.col("start_time") <= at).fill_null(True) & (pl.col("end_time") > at).fill_null(True)
    return tables.get_table(table).filter(is_valid).collect()
