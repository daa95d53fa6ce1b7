"""Tabulate, compare and publish the results of runs."""
