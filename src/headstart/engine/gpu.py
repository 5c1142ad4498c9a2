"""Launching vLLM or SGLang."""
