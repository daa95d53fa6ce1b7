"""Durations, concurrency and event rates."""
