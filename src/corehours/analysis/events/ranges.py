"""Pair start events with end events into ranges: the intervals in which an entity was between two points."""

import polars as pl

_IS_START, _IS_END = pl.col("is_start"), pl.col("is_end")
_IS_FIRST_OF_ENTITY = pl.col("is_first_of_entity")


def build_ranges(events: pl.LazyFrame, is_start: pl.Expr, is_end: pl.Expr) -> pl.DataFrame:
    """Return each range's `entity`, `start` and `end`. The `end` is null if no end event follows.

    An entity's events are taken in time order, with starts before ends at equal times.

    - If it has equally many starts and ends, as a task with several ranks does, they nest like parentheses: a range
      lasts until every start has its end.
    - Otherwise, n consecutive starts begin one range, which lasts to the nth of the consecutive ends that follow, or
      to the last of them if there are fewer.

    An end without an open start is ignored.
    """
    boundaries = (
        events.select("entity", "time", is_start=is_start, is_end=is_end)
        .filter(_IS_START | _IS_END, pl.col("time").is_not_null())
        .sort("entity", "time", ~_IS_START | _IS_END, maintain_order=True)
        .collect()
        .with_columns(is_first_of_entity=(pl.col("entity") != pl.col("entity").shift()).fill_null(True))
    )
    boundaries = _add_nesting_depth(_resolve_ambiguous_events(boundaries))
    is_unmatched_end = ~_IS_START & (pl.col("resets_depth") | (pl.col("depth").shift() == 0))
    opens_range = _IS_START & (pl.col("depth") == 1)
    return (
        boundaries.filter(~is_unmatched_end)
        .lazy()
        .group_by("entity", range_index=opens_range.cum_sum())
        .agg(start=pl.min("time"), end=pl.when(~_IS_START).then("time").max())
        .sort("range_index")
        .drop("range_index")
        .collect()
    )


def _resolve_ambiguous_events(events: pl.DataFrame) -> pl.DataFrame:
    """Make an event that matches both points the opposite of its predecessor, or a start if it has none."""
    flip_count = (_IS_START & _IS_END).cum_sum()
    is_decided = _IS_FIRST_OF_ENTITY | (_IS_START != _IS_END)
    # The parity is that of the last decided event, flipped once for each ambiguous event since.
    parity = pl.when(is_decided).then(flip_count + _IS_START).forward_fill() + flip_count
    return events.with_columns(is_start=parity % 2 == 1)


def _add_nesting_depth(events: pl.DataFrame) -> pl.DataFrame:
    """Add `depth`, the number of open starts after each event, and `resets_depth`, where counting restarts at 0."""
    step = pl.when(_IS_START).then(1).otherwise(-1).cast(pl.Int64)
    # This equals a sum over each entity, which is slow for entities with few events.
    sum_before = pl.when(_IS_FIRST_OF_ENTITY).then(step.cum_sum() - step).forward_fill()
    sum_after = pl.when(_IS_FIRST_OF_ENTITY.shift(-1, fill_value=True)).then(step.cum_sum()).backward_fill()
    is_unbalanced = sum_before != sum_after
    resets_depth = _IS_FIRST_OF_ENTITY | (_IS_START & ~_IS_START.shift(fill_value=True) & is_unbalanced)
    # Subtracting the running minimum keeps the depth at or above 0. The large drop at a reset restarts that minimum.
    running_sum = (step - pl.col("resets_depth") * 2**31).cum_sum()
    depth = running_sum - pl.min_horizontal(running_sum, running_sum - step).cum_min()
    return events.with_columns(resets_depth=resets_depth).with_columns(depth=depth)
