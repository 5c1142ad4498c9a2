"""Headstart: the LLM gateway that keeps a latency budget."""
