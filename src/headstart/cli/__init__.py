"""The `headstart` command, one file a subcommand."""
