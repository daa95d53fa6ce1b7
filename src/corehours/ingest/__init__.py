"""Load sources into the model's tables, or import them into a store."""
