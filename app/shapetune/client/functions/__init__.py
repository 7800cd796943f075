"""Tuning plain functions in the caller's process, with the planner and the race that workers use."""
