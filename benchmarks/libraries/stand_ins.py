"""What the libraries ask of CUDA before they launch a Triton kernel, answered for a machine that has none.

Nothing here touches a kernel, its configs or its autotuner.
"""

import contextlib
import sys
import types

import torch


def install():
    # Importing mamba_ssm imports its compiled extension, which none of its Triton kernels uses.
    sys.modules["selective_scan_cuda"] = types.ModuleType("selective_scan_cuda")
    if not torch.cuda.is_available():
        # Mamba selects its tensors' GPU around each launch, and sizes some grids by the number of multiprocessors.
        torch.cuda.device = _NoDevice
        torch.cuda.get_device_properties = lambda device=None: types.SimpleNamespace(multi_processor_count=2)


class _NoDevice(contextlib.nullcontext):
    """A class, as `torch.cuda.device` is: PyTorch passes it to `isinstance`."""
