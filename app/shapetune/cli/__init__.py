"""The `shapetune` command."""
