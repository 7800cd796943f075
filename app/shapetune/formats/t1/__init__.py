"""T1, the autotuning community's format for a tuning problem, as a set. Start at `conversion.py`."""
