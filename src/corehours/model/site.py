"""What a site file states about the machine and the organization. The package `site` parses it into these values.

An interval runs from `start_time`, inclusive, to `end_time`, exclusive. A null bound is open.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import polars as pl

from corehours.model.scheduling import Scheduling
from corehours.model.schema import TIMESTAMP
from corehours.model.table_registry import create_empty_table

ATTRIBUTE_KEYS = ("account", "user")
# The summed columns of `usage`.
ALLOCATION_UNITS = (
    "core_hours", "gpu_hours", "node_hours", "billing_hours", "cpu_hours", "failed_core_hours", "cost",
    "unpriced_core_hours", "energy_kwh", "emissions_kg",
)  # fmt: skip
PRICE_SELECTORS = ("queue", "qos", "account")
PRICE_RATES = ("core_hour", "gpu_hour", "node_hour", "billing_hour")

INTERVAL_SCHEMA: dict[str, pl.DataType] = {"start_time": TIMESTAMP, "end_time": TIMESTAMP}
# `location` is the file and line of the entry, for error messages.
PRICE_SCHEMA = pl.Schema(
    dict.fromkeys(("cluster", *PRICE_SELECTORS), pl.String())
    | INTERVAL_SCHEMA
    | dict.fromkeys(PRICE_RATES, pl.Float64())
    | {"location": pl.String()}
)
CARBON_SCHEMA = pl.Schema(
    {"cluster": pl.String(), **INTERVAL_SCHEMA, "pue": pl.Float64(), "carbon_intensity": pl.Float64()}
)
ALLOCATION_SCHEMA = pl.Schema(
    {"attribute": pl.String(), "owner": pl.String(), **INTERVAL_SCHEMA}
    | {"amount": pl.Float64(), "unit": pl.String(), "location": pl.String()}
)
ATTRIBUTE_SCHEMA = pl.Schema({"owner": pl.String(), **INTERVAL_SCHEMA, "value": pl.String(), "location": pl.String()})

# The time at which a dated attribute is evaluated for a job as a whole.
JOB_TIME = pl.coalesce("start_time", "submit_time", "end_time")


@dataclass(frozen=True, eq=False)
class Attribute:
    """A text column of jobs, such as `department`, that is looked up by the job's `key` column."""

    key: str  # `account` or `user`
    rows: pl.DataFrame  # ATTRIBUTE_SCHEMA; `owner` is a value of `key`, and the intervals of one owner are disjoint

    @cached_property
    def change_times(self) -> pl.Series:
        """The sorted, distinct bounds of all intervals."""
        return pl.concat([self.rows["start_time"], self.rows["end_time"]]).drop_nulls().unique().sort()

    @property
    def is_dated(self) -> bool:
        return not self.change_times.is_empty()

    def look_up_value(self, time: pl.Expr = JOB_TIME) -> pl.Expr:
        """Return the value for a row's `key` column at the timestamp `time`. A null `time` matches undated rows."""
        owner, start_time, end_time = pl.col(self.key), pl.col("start_time"), pl.col("end_time")
        is_undated = start_time.is_null() & end_time.is_null()
        undated_rows = self.rows.filter(is_undated)
        undated_value = owner.replace_strict(
            undated_rows["owner"], undated_rows["value"], default=None, return_dtype=pl.String
        )
        if not self.is_dated:
            return undated_value
        # An owner's index and a time's index in `change_times` make one integer, so a binary search finds the row.
        dated_rows = self.rows.filter(~is_undated)
        owners = dated_rows["owner"].unique()
        stride = len(self.change_times) + 1

        def encode(owner: pl.Expr, time: pl.Expr, null_index: int | None) -> pl.Expr:
            time_index = pl.lit(self.change_times).search_sorted(time, "right").cast(pl.Int64)
            owner_index = owner.replace_strict(owners, range(len(owners)), default=None, return_dtype=pl.Int64)
            return owner_index * stride + pl.when(time.is_null()).then(null_index).otherwise(time_index)

        ranges = dated_rows.select(
            "value", first=encode(pl.col("owner"), start_time, 0), last=encode(pl.col("owner"), end_time, stride)
        ).sort("first")
        code = encode(owner, time, None)
        index = pl.lit(ranges["last"]).search_sorted(code, "right").clip(upper_bound=ranges.height - 1)
        is_in_range = code.is_between(
            pl.lit(ranges["first"]).gather(index), pl.lit(ranges["last"]).gather(index), "left"
        )
        return pl.when(is_in_range).then(pl.lit(ranges["value"]).gather(index)).otherwise(undated_value)


@dataclass(frozen=True, kw_only=True, eq=False)
class Site:
    """In each table, a null `cluster` applies to every cluster."""

    path: str | None = None  # None if there is no site file
    currency: str | None = None
    clusters: tuple[str, ...] = ()
    attributes: Mapping[str, Attribute] = frozendict()
    # Rows of the table `capacity`: `provided` for each node and resource of a node group, `down` for an outage.
    # A `provided` row has a null `amount` if its group gives only watts. A `down` row's `amount` is always null.
    capacity: pl.DataFrame = field(default_factory=partial(create_empty_table, "capacity"))
    # A null selector matches every job. Rows with the same selectors are disjoint in time.
    prices: pl.DataFrame = field(default_factory=PRICE_SCHEMA.to_frame)
    # The rows of one cluster are disjoint in time. Either value may be null.
    carbon: pl.DataFrame = field(default_factory=CARBON_SCHEMA.to_frame)
    # `owner` is a value of the job column `attribute`, which is `account`, `user` or the name of an attribute.
    allocations: pl.DataFrame = field(default_factory=ALLOCATION_SCHEMA.to_frame)
    mail_settings: Mapping[str, Any] = frozendict()  # the defaults of `notify`
    scheduling: Mapping[str | None, Scheduling] = frozendict()  # by cluster; None has the default

    def get_scheduling(self, cluster: str | None) -> Scheduling:
        return self.scheduling.get(cluster, self.scheduling.get(None, Scheduling()))

    @property
    def attribute_names(self) -> tuple[str, ...]:
        return tuple(self.attributes)

    @property
    def dated_attributes(self) -> dict[str, Attribute]:
        return {name: attribute for name, attribute in self.attributes.items() if attribute.is_dated}

    @property
    def job_cluster(self) -> pl.Expr:
        """A row's `cluster`. A job that names none belongs to the site's only cluster."""
        return pl.col("cluster").fill_null(self.clusters[0]) if len(self.clusters) == 1 else pl.col("cluster")

    def add_attributes(self, rows: pl.LazyFrame, time: pl.Expr = JOB_TIME) -> pl.LazyFrame:
        """Add each attribute's value at `time` to `rows`. A query computes only the attributes that it uses."""
        return rows.with_columns(**{name: attribute.look_up_value(time) for name, attribute in self.attributes.items()})
