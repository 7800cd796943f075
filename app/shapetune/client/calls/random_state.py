"""The global random generators, which tuning must leave as it found them."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np


def _generators() -> Iterator[tuple[Callable[[], Any], Callable[[Any], object]]]:
    """Each one's getter and setter."""
    yield random.getstate, random.setstate
    yield partial(np.random.get_state, legacy=False), np.random.set_state
    if torch := sys.modules.get("torch"):
        yield torch.get_rng_state, torch.set_rng_state
        if torch.cuda.is_initialized():
            yield torch.cuda.get_rng_state, torch.cuda.set_rng_state


@contextmanager
def preserved() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether anything has been drawn meanwhile."""
    saved = [(get, put, get()) for get, put in _generators()]
    # CuPy's state cannot be read, so its generators are set aside, and it makes others when it needs them.
    cupy_states = getattr(sys.modules.get("cupy.random._generator"), "_random_states", {})
    callers_own = dict(cupy_states)
    cupy_states.clear()
    try:
        yield lambda: bool(cupy_states) or any(_bytes(get()) != _bytes(state) for get, _, state in saved)
    finally:
        for _, put, state in saved:
            put(state)
        cupy_states.clear()
        cupy_states.update(callers_own)


def _bytes(state: Any) -> bytes:
    return bytes(state.numpy()) if hasattr(state, "numpy") else pickle.dumps(state)
