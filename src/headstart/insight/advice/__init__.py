"""From recorded calls to advice: where the time goes, what to change, and what that will gain."""
