"""The run journal: an append-only log from which the state of a benchmark run is replayed.

Keys and event tags are a stored format, and unknown keys are ignored on reading. When you rename a field or an event
class, keep its stored name with `field(name=...)` or `tag=`.
"""
