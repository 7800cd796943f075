"""Timing and checking candidates in the caller's own process, on copies of the caller's arguments."""
