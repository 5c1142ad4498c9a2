"""Choosing among a route's targets, and racing them."""
