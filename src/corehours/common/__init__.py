"""Helpers that know nothing of jobs: configuration files, units, escaping, file and process handling."""
