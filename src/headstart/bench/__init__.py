"""Load, right-sizing and the simulated provider."""
