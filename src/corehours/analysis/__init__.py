"""The analyses. Each takes a `Selection` of the model's tables and returns a Polars frame."""
