"""Who can be called, and the handler that calls them."""
