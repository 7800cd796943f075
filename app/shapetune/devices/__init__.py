"""Compiling, running and timing kernels on real hardware. Start at `protocol.py`."""
