"""Less in and less out: token counts, history, compression and output caps."""
