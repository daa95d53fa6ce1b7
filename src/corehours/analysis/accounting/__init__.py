"""Usage, utilization and waste."""
