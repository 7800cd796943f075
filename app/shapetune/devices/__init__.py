"""Running, timing and checking kernels on real hardware, inside the process that holds the device."""
