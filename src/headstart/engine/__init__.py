"""Local models: fetch, convert, launch and tune."""
