"""Where records and shared state are kept, and what they cost."""
