"""The three APIs as bytes: framing, and one codec for each around the event model."""
