"""NVIDIA's GPUs: their compiler, launcher and timer. Only `device.py` needs CuPy."""
