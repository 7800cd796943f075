"""How GPUs are named when a service is told which to use."""

# `cuda`, `cuda:2`, a hardware id or a device id.
GPU_NAME = r"cuda(:[0-9]{1,4}|-[a-z0-9.-]+)?"
