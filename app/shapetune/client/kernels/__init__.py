"""Calling the winner of a set that workers tune."""
