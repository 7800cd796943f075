"""Sets' kernels in Triton: compiled to a cubin for a GPU, or interpreted on the CPU."""
