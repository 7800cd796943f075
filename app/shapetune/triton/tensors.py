"""A recorded call's tensors as a set's arrays: their memory, and how a worker should fill it."""

import base64
import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from shapetune.client import arrays, recording
from shapetune.client.calls.arguments import SMALL_BYTES, Arguments, Block
from shapetune.client.calls.values import CompareOptions, Converter
from shapetune.spec.dtypes import DTYPES, DType
from shapetune.spec.model import MAX_SOURCE
from shapetune.triton.effects import Effects
from shapetune.triton.source import NotReplayable

_ALIGNMENT = 16  # all that Triton compiles for
_MOST_STORAGE = (
    4  # times what its views cover. Beyond that they are slices of a pool, such as all of a model's weights.
)
_MOST_INDEX_BYTES = 2**24
_GENERATOR = """import base64, zlib
def values(dtype):
    return xp.frombuffer(zlib.decompress(base64.b64decode("{}")), dtype)
"""
_IGNORED = {"source": "def agree(got, expected):\n    return True\n", "entry": "agree"}


class RecordedTensors:
    """Tensors that share a storage become one flat array in `args`, and `pointers` has where each lies in it. So
    strides, overlaps and alignment are all kept, and the kernel is given its own strides as it always is."""

    def __init__(
        self, tensors: Mapping[str, Any], effects: Effects, zeroed: Collection[str], rules: CompareOptions
    ) -> None:
        self.args: list[dict[str, Any]] = []
        self.pointers: dict[str, dict[str, Any]] = {}
        self._tensors, self._effects, self._zeroed, self._ignored = tensors, effects, zeroed, rules.ignore
        call = Arguments((), dict(tensors))
        self._converter = Converter(call, replace(rules, at_best=effects.finest_rounding))
        for block in call.blocks:
            self._add(_reachable(block), call.labels(block))
        for name in (name for name in tensors if name not in self.pointers):  # it is empty, and has no memory
            dtype = _dtype(name, tensors[name])
            self.args.append({"name": name, "dtype": dtype.name, "shape": [1], "init": "zeros"})
            self.pointers[name] = {"value": name}

    def _add(self, block: Block, names: list[str]) -> None:
        first, library = names[0], block.library
        dtype = _dtype(first, self._tensors[first])
        for name in names:
            if _dtype(name, self._tensors[name]) != dtype:
                raise NotReplayable(f"{first} and {name} share memory, but not a dtype")
            offset = (library.address(self._tensors[name]) - block.start) // dtype.size
            self.pointers[name] = {"value": first, "offset": offset}
        arg: dict[str, Any] = {"name": first, "dtype": dtype.name, "shape": [block.nbytes // dtype.size]}
        arg["init"] = self._init(block, names, dtype)
        if any(name in self._effects.written for name in names):
            arg["role"] = "inout"
            if any(name in self._ignored for name in names):
                arg["compare"] = _IGNORED
            elif not dtype.exact:
                rule = self._converter.rule(dtype.name, block.nbytes // dtype.size, None)
                arg["tolerance"] = {"rtol": rule.rtol, "atol": rule.atol, "terms": rule.terms}
                arg["tolerance"] |= {} if rule.dtype == dtype.name else {"precision": rule.dtype}
        self.args.append(arg)

    def _init(self, block: Block, names: list[str], dtype: DType) -> Any:
        if all(name in self._zeroed for name in names):
            return "zeros"
        if cleared := next((name for name in names if name in self._zeroed), None):
            raise NotReplayable(f"{cleared} is cleared before a run, and shares its memory with a tensor that is not")
        if dtype.kind == "bool":
            return "random"
        if arrays.is_capturing():
            raise NotReplayable("it was first called in a graph capture, where its tensors cannot be looked at")
        if not dtype.exact:
            return self._floats(block)
        if not any(member.any() for member in block.members):  # such as locks and counters
            return "zeros"
        if name := next((name for name in names if name in self._effects.indices), None):
            return _contents(block, name)
        return {"kind": "range", "low": max(dtype.lowest, -(2**31)), "high": min(dtype.highest + 1, 2**32)}

    def _floats(self, block: Block) -> dict[str, Any]:
        """Only their sign is kept: a variance must not be negative, nor the logarithm of a decay positive."""
        is_narrow = block.members[0].itemsize == 1  # which PyTorch cannot compare
        low = is_narrow or any(member.min() < 0 for member in block.members)
        high = is_narrow or any(member.max() > 0 for member in block.members)
        return {"kind": "range", "low": 0 if high and not low else -1, "high": 0 if low and not high else 1}


def _reachable(block: Block) -> Block:
    """All of a storage, since a kernel may go beyond the view that it is given, unless that is a small part of it."""
    starts, stops = zip(*map(block.library.extent, block.members), strict=True)
    if block.nbytes > max(SMALL_BYTES, _MOST_STORAGE * (max(stops) - min(starts))):
        block = replace(block, start=min(starts), stop=max(stops))
    return replace(block, start=block.start - block.start % _ALIGNMENT)


def _dtype(name: str, tensor: Any) -> DType:
    dtype = (arrays.library_of(tensor) or arrays.NUMPY).dtype_name(tensor)
    if dtype not in DTYPES or DTYPES[dtype].kind == "complex":
        raise NotReplayable(f"{name} is a tensor of {dtype}, which workers cannot make")
    return DTYPES[dtype]


def _contents(block: Block, name: str) -> dict[str, str]:
    """Only what the views cover leaves the process, and the rest of their storage is given as zeros."""
    if not recording.allows_indices():
        raise NotReplayable(
            f"{name} holds indices, which are recorded only with --indices (SHAPETUNE_RECORD_INDICES=1)"
        )
    too_many = NotReplayable(f"the indices in {name} take more than {MAX_SOURCE:,} characters")
    if block.nbytes > _MOST_INDEX_BYTES:
        raise too_many
    library, raw = block.library, block.like(zeros=True)
    for member in block.members:
        start, stop = library.extent(member)
        library.assign(raw[start - block.start : stop - block.start], library.raw(member, start, stop))
    source = _GENERATOR.format(base64.b64encode(zlib.compress(library.to_host(raw).tobytes())).decode())
    if len(source) > MAX_SOURCE:
        raise too_many
    return {"kind": "generator", "source": source, "entry": "values"}
