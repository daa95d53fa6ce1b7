"""Simulate a batch scheduler on recorded jobs."""
