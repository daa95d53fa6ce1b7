"""Grid Engine: Sun, Son of, Univa and Open Cluster Scheduler. Each reader yields the fields of accounting(5)."""
