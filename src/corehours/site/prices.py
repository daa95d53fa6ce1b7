"""Parse a cluster's prices."""

from itertools import product

import polars as pl

from corehours.model.site import PRICE_RATES, PRICE_SCHEMA, PRICE_SELECTORS
from corehours.site.entries import Entry, parse_names, parse_number
from corehours.site.validity import find_overlaps


def parse_prices(cluster: Entry, name: str, timezone: str) -> pl.DataFrame:
    """Return the rows of `Site.prices` for the cluster `name`. A list of names gives a row for each."""
    records = []
    for entry in cluster.iter_entries("prices", "a price"):
        name_lists = [parse_selector(entry, key, "price") for key in PRICE_SELECTORS]
        rates = {key: entry.parse_value(key, parse_number) for key in PRICE_RATES}
        validity = entry.parse_validity(timezone)
        if entry.is_valid and all(rate is None for rate in rates.values()):
            entry.problems.add_problem(entry.location, f"a price needs one of {', '.join(PRICE_RATES)}")
        if entry.is_valid:
            columns = rates | {"start_time": validity.since, "end_time": validity.until, "location": entry.location}
            for names in product(*name_lists):
                records.append({"cluster": name, **dict(zip(PRICE_SELECTORS, names, strict=True)), **columns})
    prices = pl.DataFrame(records, PRICE_SCHEMA)
    ties = find_overlaps(prices, PRICE_SELECTORS).select("location", "location_other").unique(maintain_order=True)
    for location, other_location in ties.rows():
        cluster.problems.add_problem(
            location,
            f"this price ties with that at {other_location}: both apply to the same jobs at the same time; "
            "merge their rates into one entry, or separate them with since and until",
        )
    return prices


def parse_selector(entry: Entry, key: str, subject: str) -> list[str | None]:
    """Return the names that `key` selects, or [None] if the price or limit (`subject`) applies regardless of it."""
    if key in entry.values and not entry.has_value(key):
        entry.problems.add_problem(entry.get_location(key), f"{key} has no name; give one, or remove the key")
    names = entry.parse_value(key, parse_names) or []
    for name in names:
        if "*" in name:
            message = f"{key} takes exact names, not the pattern {name!r}; without {key}, a {subject} applies to all"
            entry.problems.add_problem(entry.get_location(key), message)
    return [*names] or [None]
