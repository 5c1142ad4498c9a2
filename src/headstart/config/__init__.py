"""The schema of `headstart.toml`, and its loading."""
