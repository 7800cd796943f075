"""The CPU: its compiler, launcher and timer."""
