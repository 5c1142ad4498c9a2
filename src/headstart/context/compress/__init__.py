"""Keeping the parts of long documents and tool output that bear on the question."""
