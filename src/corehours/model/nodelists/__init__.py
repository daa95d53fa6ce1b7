"""Columns of node lists, parsed in Polars."""
