"""The event loop. It is plain Python that `simulation.compiler` compiles, and it allocates nothing."""
