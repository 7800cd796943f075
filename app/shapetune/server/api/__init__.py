"""The HTTP API. This process never compiles, never imports CuPy and never runs users' code."""
