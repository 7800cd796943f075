"""A call's arguments: the arrays in them, the memory that those lie in, and copies of it all."""

import copy
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from shapetune.client import arrays, errors
from shapetune.client.arrays import NumPyArrays
from shapetune.verify.inputs import Values
from shapetune.verify.tolerance import PRECISIONS

SMALL_BYTES = 2**23  # so much of a call may be copied whether or not it is written
_HEAD_ELEMENTS = 2**18
_MAX_DEPTH = 8
_CONTAINERS = (list, dict, set, bytearray)
_CHANGEABLE = (*_CONTAINERS, np.random.RandomState, random.Random)


def leaves(value: Any, label: str) -> Iterator[tuple[str, Any]]:
    """Each array or plain value inside containers and objects, with a label such as `result[0].scale`."""
    seen = set()  # objects may point at each other

    def walk(value: Any, label: str, depth: int) -> Iterator[tuple[str, Any]]:
        members: dict[str, Any] = {}
        if arrays.library_of(value) or depth > _MAX_DEPTH:
            pass
        elif isinstance(value, Mapping):
            members = {f"[{name!r}]": member for name, member in value.items()}
        elif isinstance(value, tuple | list):
            is_plain = all(item is None or isinstance(item, int | float | str | bytes) for item in value)
            members = {} if is_plain else {f"[{index}]": member for index, member in enumerate(value)}
        elif id(value) not in seen:
            seen.add(id(value))
            members = {f".{name}": member for name, member in _attributes(value).items()}
        if not members:
            yield label, value
        for step, member in members.items():
            yield from walk(member, label + step, depth + 1)

    return walk(value, label, 0)


def _attributes(value: Any) -> dict[str, Any]:
    is_code = isinstance(value, type | ModuleType | FunctionType) or isinstance(getattr(value, "fn", 0), FunctionType)
    if is_code or _is_array_like(value):  # such as a JIT function, or a masked array
        return {}
    slots = [slot for base in type(value).__mro__ for slot in getattr(base, "__slots__", ()) if slot[:2] != "__"]
    return {slot: getattr(value, slot, None) for slot in slots} | getattr(value, "__dict__", {})


@dataclass(eq=False)
class Block:
    """Memory that one or more of the arrays lie in."""

    library: NumPyArrays
    ordinal: int | None
    start: int
    stop: int
    members: list[Any]

    @property
    def nbytes(self) -> int:
        return self.stop - self.start

    @property
    def raw(self) -> Any:
        return self.library.raw(self.members[0], self.start, self.stop)

    def like(self, zeros: bool) -> Any:
        """New memory with the same alignment: a copy, or zeros, which on the CPU take no room until written."""
        raw = arrays.aligned_block(self.library, self.nbytes, self.ordinal, like=self.start, zeros=zeros)
        if not zeros:
            self.library.assign(raw, self.raw)
        return raw

    def as_one_array(self, views: dict[str, Any]) -> dict[str, Any]:
        """All of it, flat, in place of `views` that cover only a part."""
        (label, first), library = next(iter(views.items())), self.library
        is_whole = any(view.nbytes == self.nbytes for view in views.values())
        if is_whole or self.nbytes % first.itemsize or any(view.dtype != first.dtype for view in views.values()):
            return views
        return {f"the storage of {label}": library.raw(first, self.start, self.stop).view(first.dtype)}


class Arguments:
    """`names` are those of the first positional arguments, as far as they are known. With `views_only`, the rest of
    a tensor's storage is out of every function's reach."""

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], names: Sequence[str] = (), views_only: bool = False
    ) -> None:
        self.args, self.kwargs, self._names, self._views_only = args, kwargs, names, views_only
        labels = (names[i] if i < len(names) and names[i] not in kwargs else f"argument {i}" for i in range(len(args)))
        self.by_name = dict(zip(labels, args, strict=True)) | kwargs
        self._extents: dict[int, tuple[int, int]] = {}  # of copies, whose storage has padding as well
        self.arrays: dict[str, Any] = {}
        self._holders: set[int] = set()
        for label, value in self.by_name.items():
            if inside := {name: leaf for name, leaf in leaves(value, label) if arrays.library_of(leaf)}:
                self.arrays |= inside
                self._holders.add(id(value))

    @cached_property
    def blocks(self) -> list[Block]:
        spans = []
        for array in {id(array): array for array in self.arrays.values() if arrays.size_of(array)}.values():
            library = arrays.library_of(array)
            assert library
            extent = self._extents.get(id(array)) or (library.extent if self._views_only else library.storage)(array)
            spans.append(Block(library, library.ordinal(array), *extent, [array]))
        return _merged(spans)

    @cached_property
    def large(self) -> list[Block]:
        """The blocks that are not to be copied without need."""
        ordered = sorted(self.blocks, key=lambda block: block.nbytes)
        totals = accumulate(block.nbytes for block in ordered)
        return [block for block, total in zip(ordered, totals, strict=True) if total > SMALL_BYTES]

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    @cached_property
    def has_other_state(self) -> bool:
        """Might a function change something in them besides arrays?"""
        return any(self._is_copied(value) and not arrays.library_of(value) for value in self.by_name.values())

    def labels(self, block: Block) -> list[str]:
        members = set(map(id, block.members))
        return [label for label, array in self.arrays.items() if id(array) in members]

    def replacing(self, values: Mapping[str, Any]) -> "Arguments":
        """With other values for some arguments, by label."""
        merged = list((self.by_name | dict(values)).items())
        count = len(self.args)
        other = Arguments(tuple(v for _, v in merged[:count]), dict(merged[count:]), self._names, self._views_only)
        other._extents = {id(a): self._extents[id(a)] for a in other.arrays.values() if id(a) in self._extents}
        return other

    def contents(self) -> dict[str, Any]:
        """What they hold besides their plain arrays: lists, tables, sets, masked arrays and the like."""
        containers = {
            label: value
            for label, value in self.by_name.items()
            if isinstance(value, _CONTAINERS) or _is_array_like(value)
        }
        found = (leaf for label, value in containers.items() for leaf in leaves(value, label))
        return {label: value for label, value in found if value is not self.arrays.get(label, self)}

    def gpu(self) -> tuple[arrays.GpuArrays, int] | None:
        for block in self.blocks:
            if block.ordinal is not None and isinstance(block.library, arrays.GpuArrays):
                return block.library, block.ordinal
        return None

    def copy(self) -> "Arguments":
        """Strides, alignment and overlaps between the arrays are all kept."""
        return self._moved({block: block.like(zeros=False) for block in self.blocks})

    def can_be_copied(self) -> bool:
        with suppress(errors.InvalidRequest):
            return bool(self.around({}))
        return False

    def with_floats(self, values: Values, large_only: bool = False, own: bool = False) -> "Arguments":
        """With other values in its float arrays. A large one gets them at its start, and zeros after that. Arrays of
        other kinds are the same objects, unless all are to be its `own`."""
        floats = [b for b in self.blocks if any(map(is_float, b.members)) and (b in self.large or not large_only)]
        other = self._moved(
            {b: b.like(zeros=b in floats and b in self.large) for b in self.blocks if own or b in floats}
        )
        for block in floats:
            for label in filter(lambda label: is_float(self.arrays[label]), self.labels(block)):
                part = _head(other.arrays[label]) if block in self.large else other.arrays[label]
                dtype, rng = block.library.dtype_name(part), np.random.default_rng([values.seed, *label.encode()])
                with suppress(RuntimeError):  # a broadcast tensor cannot be written
                    block.library.upload(part, values.floats(label, tuple(part.shape), dtype, rng))
        return other

    def scaled(self, seed: int) -> "Arguments":
        """With every float in the small arrays a little smaller, which keeps signs, zeros and most ranges."""
        small = [block for block in self.blocks if block not in self.large and any(map(is_float, block.members))]
        other, rng = self._moved({block: block.like(zeros=False) for block in small}), np.random.default_rng(seed)
        for block in small:
            for array in {id(a): a for label in self.labels(block) if is_float(a := other.arrays[label])}.values():
                with suppress(RuntimeError), np.errstate(all="ignore"):
                    values = block.library.to_host(array)
                    block.library.upload(array, values * rng.uniform(0.5, 1, values.shape))
        return other

    def _moved(self, memory: Mapping[Block, Any]) -> "Arguments":
        moved, extents = {}, {}
        for block, raw in memory.items():
            library, start = block.library, block.library.address(raw)
            for array in block.members:
                twin = moved[id(array)] = library.relocated(array, raw, library.address(array) - block.start)
                extents[id(twin)] = start, start + block.nbytes
        other = self.around(moved)
        other._extents |= extents
        return other

    def around(self, replacements: dict[int, Any]) -> "Arguments":
        """Fresh containers and objects, holding other arrays: `replacements` goes by the id of each of ours."""
        memo = {id(array): array for array in self.arrays.values()} | replacements

        def duplicate(value: Any) -> Any:
            try:
                return copy.deepcopy(value, memo) if self._is_copied(value) else value
            except Exception as error:
                raise errors.InvalidRequest(
                    f"tuning needs its own copy of a {type(value).__name__} argument, and cannot make one "
                    f"({error}); give the set `inputs`"
                ) from None

        return self.replacing({label: duplicate(value) for label, value in self.by_name.items()})

    def _is_copied(self, value: Any) -> bool:
        is_changeable = isinstance(value, _CHANGEABLE) or type(value).__name__ == "Generator"  # PyTorch's too
        return id(value) in self._holders or is_changeable or _is_array_like(value)


def is_float(array: Any) -> bool:
    return (arrays.library_of(array) or arrays.NUMPY).dtype_name(array) in PRECISIONS


def _head(array: Any) -> Any:
    """A view of its first elements, in whole rows where those are short."""
    size = arrays.size_of(array)
    if size <= _HEAD_ELEMENTS:
        return array
    rows = _HEAD_ELEMENTS * len(array) // size
    return array[:rows] if rows else _head(array[0])


def _is_array_like(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, type | np.generic)


def _merged(spans: list[Block]) -> list[Block]:
    merged: list[Block] = []
    for span in sorted(spans, key=lambda block: (id(block.library), block.ordinal or -1, block.start)):
        last = merged[-1] if merged else None
        if last and (last.library, last.ordinal) == (span.library, span.ordinal) and span.start < last.stop:
            last.stop = max(last.stop, span.stop)
            last.members += span.members
        else:
            merged.append(span)
    return merged
