"""Right kernels, which the checker must not reject. Run `python -m benchmarks.right_kernels`."""
