"""Confined child processes, in which users' code is compiled and run. Start at `children.py`."""
