"""Parse the energy that Slurm measured for a job's nodes, and discard the values that are not measurements."""

import polars as pl

from corehours.readers.rows import Rows
from corehours.readers.values import TEXT, evaluate_expression

_SUFFIX_MULTIPLIERS = {suffix: 1000.0**power for power, suffix in enumerate("KMGTPE", 1)}
# Joules are whole, so in `123,456` or `123.456` the mark separates thousands and must not be read as a decimal point.
_JOULES_PATTERN = r"^[0-9]+(?:[.,]00?|(?:[.,][0-9]+)?(?:[KMGTPE]|[Ee]\+?[0-9]+))?$"
_TRES_ENTRY_PATTERN = "(?:^|,)energy=([^,]*)"
_MARKERS_32_BIT = [2.0**32 - 2, 2.0**32 - 1]  # NO_VAL and INFINITE
# A counter underflows if slurmd restarts during a job. No node draws this much; the largest draw about 15 kW.
_MAX_NODE_WATTS = 100_000
# Exceeds the largest machine's energy in a year, and is far below the 64-bit markers and underflows.
_MAX_JOULES = 1e16
# The counters are sampled at intervals, so a short job's energy may cover more than its duration.
_MIN_SAMPLED_SECONDS = 60


def parse_joules(text: pl.Series) -> pl.Series:
    """Parse joules with an optional decimal prefix, such as `1.50M`. A spreadsheet may have written `1,2E+08`."""
    joules = text.cast(pl.UInt64, strict=False).cast(pl.Float64)
    if joules.null_count() == text.null_count():
        return joules
    number = TEXT.str.replace(",", ".", literal=True).str.replace("[KMGTPE]$", "").cast(pl.Float64, strict=False)
    multiplier = TEXT.str.tail(1).replace_strict(_SUFFIX_MULTIPLIERS, default=1.0)
    return evaluate_expression(text, pl.when(TEXT.str.contains(_JOULES_PATTERN)).then(number * multiplier).round())


def extract_energy(rows: Rows) -> pl.Series | None:
    """Return the recorded joules of `rows`, from the most precise field. Return None if no field has any.

    This removes `energy=` from AllocTRES in `rows`, whose other entries repeat and so are parsed once per value.
    """
    candidates = [rows.parse_field(parse_joules, "consumedenergyraw")]
    tres = rows.fields.get_column("alloctres", default=pl.Series(dtype=pl.String))
    if tres.str.contains("energy=", literal=True).any():
        candidates.append(parse_joules(tres.str.extract(_TRES_ENTRY_PATTERN)))
        rows.fields = rows.fields.with_columns(tres.str.replace(_TRES_ENTRY_PATTERN, "").replace("", None))
    candidates.append(rows.parse_field(parse_joules, "consumedenergy"))
    measurements = [pl.when(joules > 0).then(joules) for joules in candidates if joules is not None]
    return pl.select(pl.coalesce(measurements)).to_series() if measurements else None


def mask_invalid_energy(joules: pl.Expr, node_count: pl.Expr, duration: pl.Expr) -> pl.Expr:
    """Replace by null the `joules` that are a marker, or that `node_count` nodes cannot consume in `duration`."""
    limit = (node_count * duration.clip(_MIN_SAMPLED_SECONDS) * _MAX_NODE_WATTS).fill_null(_MAX_JOULES)
    return pl.when(joules <= limit.clip(upper_bound=_MAX_JOULES), ~joules.is_in(_MARKERS_32_BIT)).then(joules)
