"""The checker, measured on small faults in our own kernels. Run `python -m benchmarks.mutation`."""
