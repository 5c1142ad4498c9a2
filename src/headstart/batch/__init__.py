"""Durable offline jobs."""
