"""The cost of jobs at the site's prices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from corehours.model.jobs.derived import USED_CORE_SECONDS
from corehours.model.rates import COVERAGE, average_rates, compute_specificity
from corehours.model.site import PRICE_RATES, PRICE_SELECTORS, Site
from corehours.model.time_axis import Clock

PRICE_KEYS = ("cluster", *PRICE_SELECTORS)
# The amount of a job that each price is charged for. A job without GPUs has no GPU count.
_CHARGED_AMOUNTS = {
    "core_hour": pl.col("cores"),
    "gpu_hour": pl.col("gpus").fill_null(0),
    "node_hour": pl.col("nodes"),
    "billing_hour": pl.col("billing"),
}


@dataclass(frozen=True)
class Pricing:
    site: Site
    clock: Clock
    get_usage_factors: Callable[[], pl.LazyFrame]  # may query the scheduler

    @cached_property
    def prices(self) -> pl.DataFrame:
        """The site's prices, plus a row for each QOS and interval in which a usage factor scales a `billing_hour`."""
        prices = self.site.prices.with_columns(specificity=compute_specificity(PRICE_KEYS))
        billing_prices = prices.filter(pl.col("billing_hour") > 0)
        if billing_prices.is_empty():
            return prices
        factors = self.get_usage_factors().filter(pl.col("usage_factor") != 1).collect()
        scaled_prices = (
            billing_prices.join(factors, how="cross")
            .filter((pl.col(key) == pl.col(f"{key}_right")).fill_null(True) for key in ("cluster", "qos"))
            .with_columns(
                cluster=pl.coalesce("cluster", "cluster_right"),
                qos="qos_right",
                start_time=pl.max_horizontal("start_time", "start_time_right"),
                end_time=pl.min_horizontal("end_time", "end_time_right"),
                billing_hour=pl.col("billing_hour") * pl.col("usage_factor"),
                # It takes precedence over the price that it scales, but not over a more specific one.
                specificity=pl.col("specificity") + 0.25,
            )
        )
        return pl.concat([prices, scaled_prices.select(prices.columns)])

    @property
    def input_columns(self) -> list[str]:
        """The job columns that `add_cost` reads."""
        keys = [key for key in PRICE_KEYS if self.prices[key].is_not_null().any()]
        return [*keys, "start", "end", "started", "duration", "cores", "gpus", "nodes", "billing"]

    def average_prices(self, rates: dict[str, pl.Expr]) -> pl.Expr:
        """Return `average_rates` of `rates`, which are expressions on `prices`, for a frame of jobs."""
        return average_rates(self.prices, rates, [self.site.job_cluster, *PRICE_SELECTORS], self.clock)

    def add_cost(self, jobs: pl.LazyFrame) -> pl.LazyFrame:
        """Add the `cost` and `unpriced_core_hours` of each entire job, at the mean prices from `start` to `end`.

        `cost` covers the time that has a price. It is null if none has, or if an amount that is charged for is unknown.
        """
        if self.site.prices.is_empty():
            return jobs.with_columns(cost=pl.lit(None, pl.Float64), unpriced_core_hours=USED_CORE_SECONDS / 3600)
        rates = {name: pl.col(name) for name in PRICE_RATES if self.prices[name].is_not_null().any()}
        get_price = pl.col("mean_prices").struct.field
        charges = (
            pl.when(get_price(name) == 0).then(0).otherwise(get_price(name) * _CHARGED_AMOUNTS[name]) for name in rates
        )
        hourly_cost = sum(charges, pl.lit(0.0))
        cost = pl.when(pl.col("started").not_()).then(0).otherwise(hourly_cost * pl.col("duration") / 3600)
        priced_share = pl.when(pl.col("cost").is_null()).then(0).otherwise(get_price(COVERAGE))
        return (
            jobs.with_columns(mean_prices=self.average_prices(rates))
            .with_columns(cost=pl.when(get_price(COVERAGE) > 0).then(cost))
            .with_columns(unpriced_core_hours=USED_CORE_SECONDS * (1 - priced_share) / 3600)
            .drop("mean_prices")
        )
