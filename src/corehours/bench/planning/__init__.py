"""What every front end needs to build a plan: options, overrides, node specs, platforms, metrics and sources."""
