"""The store: Parquet files, a log of commits that lists the valid ones, and a Delta Lake log for other tools.

`snapshots` reads and verifies the log, and `transactions` appends to it. `access` reads and imports whole stores, with
a module for each kind of `table_registry.Storage`. `history`, `deletion` and `repair` maintain a store.
"""
