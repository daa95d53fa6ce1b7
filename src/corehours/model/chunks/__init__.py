"""The recorded jobs of a trace as chunks: the statistics that prune them, and merging other records in."""
