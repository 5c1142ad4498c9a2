"""Prometheus and OpenTelemetry, both named after the GenAI conventions."""
