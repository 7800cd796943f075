"""`triton.autotune`, with parallel compiling, the race, checking by agreement, and one tune for the fleet.

@shapetune.triton.autotune(configs=[...], key=["n"])
@triton.jit
def kernel(...): ...
"""

from shapetune.triton.autotuner import Autotuner, autotune

__all__ = ["Autotuner", "autotune"]
