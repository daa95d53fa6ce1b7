"""The tables that every reader fills and every analysis reads."""
