from random import Random

import polars as pl
import pytest

from corehours.model.energy.overlaps import find_overlapping


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_comparing_all_pairs(seed):
    random = Random(seed)
    rows = []
    for job in range(60):
        start, time_start = random.randrange(700), random.randrange(-20, 40)
        node_count, duration = random.choice([1, 1, 5, 8, 70, 600]), random.choice([0, 1, 1, 3])
        rows.append((job, start, start + node_count, time_start, time_start + duration, random.random() < 0.7))
    expected = {
        job
        for job, start, end, time_start, time_end, _ in rows
        for other, other_start, other_end, other_time_start, other_time_end, is_obstacle in rows
        if other != job
        and is_obstacle
        and max(start, other_start) < min(end, other_end)
        and max(time_start, other_time_start) < min(time_end, other_time_end)
    }
    allocations = pl.DataFrame(rows, ["job", "start", "end", "time_start", "time_end", "is_obstacle"], orient="row")
    assert set(find_overlapping(allocations, pl.col("is_obstacle"))) == expected
