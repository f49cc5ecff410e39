"""The `tvmx` command."""
