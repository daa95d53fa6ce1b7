"""Batch jobs: merging records into attempts, the rows derived from jobs, and job classes."""
