"""The parts of a toolchain that a set's results depend on."""

import ast
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache

from shapetune.spec.model import SetSpec
from shapetune.spec.properties import LANGUAGES, Kind

_CUDA_LIBRARIES = {"nvidia-cublas", "nvidia-cublas-cu12", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"}
_CUPY = {"cuda", "cupy-cuda12x", "cupy-cuda13x", *_CUDA_LIBRARIES}
_BY_MODULE = {
    "numpy": {"numpy"},
    "ml_dtypes": {"numpy"},
    "scipy": {"numpy", "scipy"},
    "numba": {"numpy", "numba", "numba-cuda"},
    "torch": {"torch", "triton", *_CUDA_LIBRARIES},
    "triton": {"torch", "triton"},
    "jax": {"jax", *_CUDA_LIBRARIES},
    "cupy": _CUPY,
    "cupyx": _CUPY,
}
_ALWAYS = {"cores", "driver"}
_ARRAY_LIBRARY: dict[Kind, str] = {"cpu": "numpy", "cuda": "cupy"}
_LOADS_BY_NAME = {"__import__", "importlib", "exec", "eval", "ctypes", "subprocess"}


def parts_used(spec: SetSpec, kind: Kind) -> frozenset[str] | None:
    """Names in a device's `toolchain`, or None for all of them. The reference counts only if it is a candidate, since
    it does not otherwise decide which one is fastest."""
    parts = set(_ALWAYS)
    for tunable in (tunable for tunable in spec.tunables if tunable.language in LANGUAGES[kind]):
        parts.add(tunable.language)
        for module in {_ARRAY_LIBRARY[kind], *_modules(tunable.source)} if tunable.language == "python" else ():
            if module not in _BY_MODULE:
                return None  # it may use any of the others
            parts |= _BY_MODULE[module]
    return frozenset(parts)


def agree(parts: frozenset[str] | None, one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    return one == other if parts is None else all(one.get(part) == other.get(part) for part in parts)


@lru_cache(64)
def _modules(source: str) -> frozenset[str]:
    """Those outside the standard library. An empty name stands for any that the source does not spell out."""
    try:
        names = set(_names(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return frozenset({""})
    return frozenset("" if name in _LOADS_BY_NAME else name for name in names) - sys.stdlib_module_names


def _names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                yield from (alias.name.partition(".")[0] for alias in node.names)
            case ast.ImportFrom():
                yield (node.module or "").partition(".")[0]
            case ast.Name() if node.id in _LOADS_BY_NAME:
                yield node.id
