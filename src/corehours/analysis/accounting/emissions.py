"""Convert energy to emissions, with the site's PUE and its constant or time-dependent carbon intensity."""

import polars as pl

from corehours.model.rates import average_rate
from corehours.model.tables import Tables

_KG_PER_KWH = pl.col("pue") * pl.col("carbon_intensity") / 1000


def build_emissions(tables: Tables) -> pl.Expr:
    """Return the kg of CO2 equivalent of a row's `energy_kwh`, spread evenly from `start` to `end` on its `cluster`.

    Only the time that has a PUE and an intensity counts. The result is null if there is none.
    """
    return pl.col("energy_kwh") * _build_mean_rate(tables, _KG_PER_KWH)


def build_carbon_coverage(tables: Tables) -> pl.Expr:
    """Return the fraction of a row's interval for which its `cluster` has both a PUE and an intensity."""
    return _build_mean_rate(tables, pl.when(_KG_PER_KWH.is_not_null()).then(1.0)).fill_null(0)


def _build_mean_rate(tables: Tables, rate: pl.Expr) -> pl.Expr:
    if tables.site.carbon.filter(rate.is_not_null()).is_empty():
        return pl.lit(None, pl.Float64)
    return average_rate(tables.site.carbon, rate, [tables.site.job_cluster], tables.clock)
