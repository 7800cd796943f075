"""`triton.autotune`, with parallel compiling, the race, checking by agreement, and one tune for the fleet.

@shapetune.triton.autotune(configs=[...], key=["n"])
@triton.jit
def kernel(...): ...

`shapetune.triton.install()` does the same for every autotuner in a program, with no edit to its kernels.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shapetune.triton.takeover import install

if TYPE_CHECKING:
    from shapetune.triton.autotuner import Autotuner, autotune

__all__ = ["Autotuner", "autotune", "install"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, because `install` runs as a process starts, before the program has set Triton's variables.
    if name in __all__:
        return getattr(import_module("shapetune.triton.autotuner"), name)
    raise AttributeError(f"module 'shapetune.triton' has no attribute {name!r}")
