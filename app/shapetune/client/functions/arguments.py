"""Private copies of a call's arguments, so that tuning leaves the caller's own alone."""

import copy
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from shapetune.client import arrays, errors
from shapetune.client.arrays import NumPyArrays

_MAX_DEPTH = 8
_CONTAINERS = (list, dict, set, bytearray)
_CHANGEABLE = (*_CONTAINERS, np.random.Generator, np.random.RandomState, random.Random)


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
    def raw(self) -> Any:
        return self.library.raw(self.members[0], self.start, self.stop)


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.arrays: dict[str, Any] = {}
        self._holders: set[int] = set()
        self._labelled = {f"argument {index}": value for index, value in enumerate(args)} | kwargs
        for label, value in self._labelled.items():
            if inside := {name: leaf for name, leaf in leaves(value, label) if arrays.library_of(leaf)}:
                self.arrays |= inside
                self._holders.add(id(value))
        self.blocks = _blocks(self.arrays.values())

    @property
    def has_other_state(self) -> bool:
        """Might a function change something in them besides arrays?"""
        values = (*self.args, *self.kwargs.values())
        return any(self._is_copied(value) and not arrays.library_of(value) for value in values)

    def contents(self) -> dict[str, Any]:
        """What they hold besides their plain arrays: lists, tables, sets, masked arrays and the like."""
        containers = {
            label: value
            for label, value in self._labelled.items()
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
        moved: dict[int, Any] = {}
        for block in self.blocks:
            library = block.library
            raw = arrays.aligned_block(library, block.stop - block.start, block.ordinal, like=block.start)
            library.assign(raw, block.raw)
            moved |= {id(a): library.relocated(a, raw, library.address(a) - block.start) for a in block.members}
        return self.around(moved)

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

        return Arguments(tuple(map(duplicate, self.args)), {name: duplicate(v) for name, v in self.kwargs.items()})

    def _is_copied(self, value: Any) -> bool:
        return id(value) in self._holders or isinstance(value, _CHANGEABLE) or _is_array_like(value)


def _is_array_like(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, type | np.generic)


def _blocks(found: Any) -> list[Block]:
    spans = []
    for array in {id(array): array for array in found if arrays.size_of(array)}.values():
        library = arrays.library_of(array)
        assert library
        spans.append(Block(library, library.ordinal(array), *library.extent(array), [array]))
    merged: list[Block] = []
    for span in sorted(spans, key=lambda block: (id(block.library), block.ordinal or -1, block.start)):
        last = merged[-1] if merged else None
        if last and (last.library, last.ordinal) == (span.library, span.ordinal) and span.start < last.stop:
            last.stop = max(last.stop, span.stop)
            last.members += span.members
        else:
            merged.append(span)
    return merged
