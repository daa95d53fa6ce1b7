"""UncleBench's settings, its directory layout, and its extensions to JUBE definitions."""
