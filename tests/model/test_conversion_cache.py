import polars as pl

from corehours.model import conversion_cache
from corehours.model.conversion_cache import ConversionCache


def test_each_distinct_string_is_converted_once_until_the_cache_is_full(monkeypatch):
    monkeypatch.setattr(conversion_cache, "_MAX_ENTRIES", 2)
    batches = []

    def convert_to_uppercase(strings):
        batches.append(sorted(strings))
        return strings.str.to_uppercase()

    cache = ConversionCache(convert_to_uppercase)
    for strings in (["a", "b", None, "a"], ["b"], ["c", "a"], ["d", "a"]):
        assert cache.convert_column(pl.Series(strings)).to_list() == [string and string.upper() for string in strings]
    assert batches == [["a", "b"], ["c"], ["a", "d"]]
