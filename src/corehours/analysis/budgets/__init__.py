"""Allocations and their use: what is used, what remains, and when it runs out."""
