"""Indexes and sources, searched in parallel for a request."""
