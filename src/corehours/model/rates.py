"""Average a time-dependent rate, such as a price or a carbon intensity, over each row's interval.

A rate table has key columns, in which null matches any value, and `start_time` and `end_time`, in which null is an open
bound. At each time, the matching row that names the most keys applies. The rows that apply to one combination of keys
form a step function. Its cumulative integral gives the exact mean over any interval without splitting the interval.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from corehours.errors import InputError
from corehours.model.intervals import END, LENGTH, START
from corehours.model.time_axis import FIRST_CALENDAR_TIME, Clock

COVERAGE = "coverage"

# Columns of both the rate table and the rows. An expression computes the column of its output name from the rows.
type Keys = Sequence[str | pl.Expr]


def average_rate(table: pl.DataFrame, rate: pl.Expr, keys: Keys, clock: Clock) -> pl.Expr:
    """Return the mean of `rate`, as `average_rates` does. A null `rate` is the same as a missing row."""
    return average_rates(table.filter(rate.is_not_null()), {"rate": rate}, keys, clock).struct.field("rate")


def average_rates(table: pl.DataFrame, rates: Mapping[str, pl.Expr], keys: Keys, clock: Clock) -> pl.Expr:
    """Return a struct with the mean of each of `rates` from `start` to `end`, for a frame that has those and `keys`.

    `rates` are expressions on `table`. Time in which no row applies counts as 0, so that integrals add up over any
    partition of an interval. The field `coverage` is the fraction of the interval in which a row applies; if none does,
    all fields are null. An interval without calendar times has a mean only if no matching row is dated.

    Evaluating the result raises InputError if two equally specific rows apply to an interval at the same time. It
    names them by the optional column `location`. The optional column `specificity` replaces `compute_specificity`.
    """
    key_columns = (pl.col(key) if isinstance(key, str) else key for key in keys)
    used_keys = {name: key for key in key_columns if table[name := key.meta.output_name()].is_not_null().any()}
    rules = table.lazy().select(
        *used_keys,
        *(rate.cast(pl.Float64).fill_null(0).alias(name) for name, rate in rates.items()),
        pl.lit(1.0).alias(COVERAGE),
        start=clock.to_offset_column("start_time").fill_null(-math.inf),
        end=clock.to_offset_column("end_time").fill_null(math.inf),
        specificity=pl.col("specificity") if "specificity" in table else compute_specificity(used_keys),
        location=pl.col("location") if "location" in table else pl.lit("the site file"),
    )
    fields = [*rates, COVERAGE]
    values_by_key = {key: table[key].drop_nulls().unique().sort() for key in used_keys}
    lookup = _RateLookup(rules.filter(START < END), values_by_key, fields)
    is_dated = START >= clock.to_offset(FIRST_CALENDAR_TIME)
    columns = [
        _encode_combination(used_keys, values_by_key).alias("combination"),
        pl.when(is_dated).then(START).otherwise(-math.inf),
        pl.when(is_dated).then(END).fill_null(math.inf),
    ]
    return pl.map_batches(
        columns, lookup.compute_means, pl.Struct(dict.fromkeys(fields, pl.Float64)), is_elementwise=True
    )


def compute_specificity(keys: Iterable[str]) -> pl.Expr:
    """Count the `keys` that a row names. `cluster` counts half, so it only decides between otherwise equal rows."""
    return pl.sum_horizontal(0.0, *(pl.col(key).is_not_null() * (0.5 if key == "cluster" else 1.0) for key in keys))


def _encode_combination(keys: Mapping[str, pl.Expr], values_by_key: Mapping[str, pl.Series]) -> pl.Expr:
    """Return one integer with a digit for each key: the index of its value, or the next one for any other value."""
    code = START.is_null().cast(pl.Int64) * 0
    for name, values in values_by_key.items():
        digit = keys[name].replace_strict(values, range(len(values)), default=len(values), return_dtype=pl.Int64)
        code = code * (len(values) + 1) + digit
    return code


@dataclass
class _RateLookup:
    """Builds the step functions of the combinations that occur, and reuses them for later batches of rows."""

    rules: pl.LazyFrame
    values_by_key: Mapping[str, pl.Series]
    fields: list[str]
    _functions: _StepFunctions | None = None

    def compute_means(self, columns: Sequence[pl.Series]) -> pl.Series:
        codes, starts, ends = columns
        functions = self._functions  # Batches run in parallel, so another one may replace the attribute.
        if functions is None or not codes.is_in(functions.codes.implode()).all():
            all_codes = (codes if functions is None else pl.concat([functions.codes, codes])).unique().sort()
            matches = self._match_rules(self._decode_combinations(all_codes))
            functions = self._functions = _StepFunctions.from_matches(all_codes, matches, self.fields)
        return functions.compute_means(functions.codes.search_sorted(codes), starts, ends).to_struct()

    def _decode_combinations(self, codes: pl.Series) -> pl.DataFrame:
        """Return the keys of `codes`, and their index as `combination`. A value that no rule names is null."""
        columns = {"combination": pl.int_range(len(codes), eager=True)}
        for key, values in reversed(list(self.values_by_key.items())):
            columns[key] = values.extend_constant(None, 1).gather(codes % (len(values) + 1))
            codes //= len(values) + 1
        return pl.DataFrame(columns)

    def _match_rules(self, combinations: pl.DataFrame) -> pl.DataFrame:
        """Return a row for each rule and each of `combinations` that it matches."""
        rules = self.rules.collect()
        keys = list(self.values_by_key)
        pattern = sum((pl.col(key).is_not_null() * 2**index for index, key in enumerate(keys)), pl.lit(0))
        matches = [rules.clear().with_columns(combination=pl.lit(0, pl.Int64))]
        for similar_rules in rules.with_columns(pattern=pattern).partition_by("pattern", include_key=False):
            named_keys = [key for key in keys if similar_rules[key].count()]
            candidates = combinations.select("combination", *named_keys)
            matches.append(similar_rules.join(candidates, named_keys or None, "inner" if named_keys else "cross"))
        return pl.concat(matches)


class _Axis(NamedTuple):
    """Places the time axes of all combinations one after the other, so that one binary search finds any step."""

    earliest: float  # before the first bound of any rule
    latest: float  # after the last one

    def compute_positions(self, combinations: pl.Series, times: pl.Series) -> pl.Series:
        return combinations.cast(pl.Float64) * (self.latest - self.earliest + 1) + times.clip(*self)


@dataclass(frozen=True)
class _StepFunctions:
    """One step function for each of the sorted `codes`. The steps of each cover all time."""

    codes: pl.Series
    axis: _Axis
    steps: pl.DataFrame  # `position` on the axis, which they are sorted by, `start` and `end`
    values: pl.DataFrame  # of the fields in each step; null where no rule applies
    integrals: pl.DataFrame  # of the fields up to the end of each step
    ties: list[tuple[int, list[str]]]  # the steps to which several rules apply, and the locations of those

    @classmethod
    def from_matches(cls, codes: pl.Series, matches: pl.DataFrame, fields: list[str]) -> _StepFunctions:
        times = pl.concat([pl.Series([0.0]), matches["start"], matches["end"]])
        finite_times = times.filter(times.is_finite()).sort()
        axis = _Axis(finite_times[0] - 1, finite_times[-1] + 1)
        combinations = pl.DataFrame({"combination": pl.int_range(len(codes), eager=True)})
        bounds = [combinations.with_columns(start=-math.inf)]
        bounds += [matches.select("combination", start=time).filter(START.is_finite()) for time in (START, END)]
        steps = pl.concat(bounds)
        steps = steps.with_columns(position=axis.compute_positions(*steps)).unique("position").sort("position")
        end = START.shift(-1, fill_value=math.inf).replace(-math.inf, math.inf)
        steps = steps.select("position", START, end=end, step=pl.int_range(pl.len()))
        first_steps, end_steps = (
            steps["position"].search_sorted(axis.compute_positions(matches["combination"], matches[name]))
            for name in ("start", "end")
        )
        candidates = matches.with_columns(step=pl.int_ranges(first_steps, end_steps)).explode("step")
        winners = candidates.filter(pl.col("specificity") == pl.col("specificity").max().over("step"))
        ties = winners.filter(pl.col("step").is_duplicated()).group_by("step", maintain_order=True).agg("location")
        values = steps.join(winners.unique("step"), "step", "left", maintain_order="left").select(fields)
        # An unbounded step is never strictly inside an interval.
        lengths = steps.select(pl.when(LENGTH.is_finite()).then(LENGTH).otherwise(0)).to_series()
        integrals = (values.fill_null(0) * lengths).select(pl.all().cum_sum())
        return cls(codes, axis, steps.rechunk(), values.rechunk(), integrals.rechunk(), ties.rows())

    def compute_means(self, combinations: pl.Series, starts: pl.Series, ends: pl.Series) -> pl.DataFrame:
        """Return the mean of each field from each of `starts` to `ends`. `combinations` are indices into `codes`."""
        positions = self.steps["position"]
        first_steps = positions.search_sorted(self.axis.compute_positions(combinations, starts), side="right") - 1
        # Most intervals lie within one step, whose value is then their mean.
        means = self.values[first_steps]
        rows = (ends > self.steps["end"].gather(first_steps)).arg_true()
        spans = pl.DataFrame({"combination": combinations, "start": starts, "end": ends, "first": first_steps})[rows]
        last_steps = (
            positions.search_sorted(self.axis.compute_positions(spans["combination"], spans["end"]), side="left") - 1
        )
        self._reject_ties(first_steps, spans["first"], last_steps)
        long_means = self._compute_multi_step_means(spans["start"], spans["end"], spans["first"], last_steps)
        return pl.DataFrame([column.scatter(rows, long_means[column.name]) for column in means])

    def _compute_multi_step_means(
        self, starts: pl.Series, ends: pl.Series, first_steps: pl.Series, last_steps: pl.Series
    ) -> pl.DataFrame:
        """Return the means over intervals that extend from `first_steps` to later `last_steps`."""
        heads = self.values[first_steps].fill_null(0) * (self.steps["end"].gather(first_steps) - starts)
        tails = self.values[last_steps].fill_null(0) * (ends - self.steps["start"].gather(last_steps))
        means = (heads + (self.integrals[last_steps - 1] - self.integrals[first_steps]) + tails) / (ends - starts)
        coverage = pl.col(COVERAGE)
        is_known = coverage.is_finite() & (coverage > 0)
        return means.select(pl.when(is_known).then(pl.exclude(COVERAGE)), pl.when(is_known).then(coverage.round(9)))

    def _reject_ties(self, first_steps: pl.Series, long_first_steps: pl.Series, long_last_steps: pl.Series) -> None:
        """Raise InputError if an interval begins in, or extends over, a step to which several rules apply."""
        for step, locations in self.ties:
            if step in first_steps or ((long_first_steps < step) & (long_last_steps >= step)).any():
                raise InputError(
                    f"the prices at {' and at '.join(sorted(locations))} are equally specific and apply to the same "
                    "job; add a price that names the keys of both, or separate them with `since` and `until`"
                )
