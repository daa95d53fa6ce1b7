"""The HTML report: findings, charts and tables for every analysis that the sources support."""
