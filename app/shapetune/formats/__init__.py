"""Other tuners' files, and ours for them: T1 input, T4 results, Kernel Tuner's caches, and CSV."""
