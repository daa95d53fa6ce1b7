"""Find slow and failing nodes."""
