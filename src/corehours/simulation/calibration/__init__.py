"""Infer outages, effective capacity and limits from the waits that a log records."""
