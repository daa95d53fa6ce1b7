"""Slurm's formats. Each reader converts its input to sacct's fields, as text; `records` and `steps` interpret them."""
