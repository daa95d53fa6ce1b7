"""Submit, poll and cancel the jobs of a run."""
