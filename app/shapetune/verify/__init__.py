"""The one checker, for workers, `Tuner`, the Triton decorator and `client.kernel`. Start at `trial.py`."""
