"""Answers, calls in flight, similar questions, prefixes and precomputed replies."""
