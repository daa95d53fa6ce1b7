"""Sample a workload from recorded jobs, scale it, and report how close it is."""
