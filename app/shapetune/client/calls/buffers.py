"""A call's own arguments as a trial's buffers. What a function may write is copied, and the rest is not."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shapetune.client import arrays
from shapetune.client.calls.arguments import Arguments, Block, is_float, leaves
from shapetune.client.calls.copies import Copy
from shapetune.client.calls.values import RESULT, CompareOptions, Converter, real_dtype
from shapetune.devices.cuda.errors import as_memory_error
from shapetune.devices.python_kernel import accepted_keywords
from shapetune.tuning.outcome import Rejection, Status
from shapetune.verify.buffers import Change, Outputs, verdict_of
from shapetune.verify.guards import NAN_BYTE
from shapetune.verify.inputs import Pattern, Values
from shapetune.verify.outputs import CHUNK, Output, is_opaque
from shapetune.verify.tolerance import PRECISIONS

Run = Callable[[Arguments], Any]
Fills = Mapping[str, int]  # for some written arrays, the byte that they start from in place of their contents
NO_FILLS: Fills = {}
_MOST_WIDENED_BYTES = 2**26
_MOST_RECYCLED_BYTES = 2**25  # above this, malloc takes fresh pages from the system


@dataclass
class Writes:
    """What is known of the arguments that functions write, by label.

    With `written`, no other is. Without it, small arrays are all copied, and a function first runs on stand-ins
    for the large ones to show which it writes.
    """

    written: Collection[str] | None = None
    in_place: bool = False
    may_widen: bool = True
    probed: dict[Run, Collection[str]] = field(default_factory=dict)
    seen: set[str] | None = None  # what runs have changed so far
    shortage: str | None = None

    @property
    def is_read_only(self) -> bool:
        return self.seen is not None and not self.seen

    def take_shortage(self) -> str | None:
        """Words for the last time that a function ran out of memory, if one has since this was last asked."""
        words, self.shortage = self.shortage, None
        return words


class OutOfMemory(Exception):
    """A function's own, unlike a `MemoryError` in making copies for it. It may not happen another time."""


class CallBuffers:
    """Close it after use."""

    def __init__(self, call: Arguments, rules: CompareOptions, writes: Writes, fills: Fills = NO_FILLS) -> None:
        self.call = call
        self.visible: set[str] = set()  # what runs have produced that can be compared
        self.has_opaque_results = False
        self._rules, self._writes, self._fills = rules, writes, fills
        self._converter = Converter(call, rules)
        self.largest_input = self._converter.largest_input
        self._copies: dict[Block, Copy] = {}
        self._arguments: Arguments | None = None
        self._recycled: list[tuple[arrays.NumPyArrays, int, int | None]] = []
        self._is_unscanned = False

    def close(self) -> None:
        """It may be used again."""
        for each in self._copies.values() if self._writes.in_place else ():
            each.scan()
            each.restore()
        self._copies, self._arguments, self._is_unscanned = {}, None, False

    def ready(self, function: Run) -> Arguments:
        """For a run that is timed, and so not looked at."""
        self._is_unscanned = True
        return self._restored(self._written_by(function))

    def run(self, function: Run, change: Change | None = None) -> Outputs:
        blocks = self._written_by(function)
        try:
            return self._run(function, blocks, change)
        except (Rejection, MemoryError, OutOfMemory):
            raise
        except Exception:
            if self._writes.written is not None or len(self._copies) == len(self.call.blocks) or change:
                raise
        # On this data it may write to an array that it was given read-only.
        self._writes.probed[function] = self.call.arrays.keys()
        return self._run(function, self.call.blocks, None)

    run_again = run

    def run_widened(self, function: Run) -> Outputs:
        call = self.call
        if not self._writes.may_widen or call.nbytes > _MOST_WIDENED_BYTES:
            return {}
        wide = call.around({id(a): _library(a).in_float64(a) for a in call.arrays.values() if is_float(a)})
        return CallBuffers(wide, self._rules, Writes(wide.arrays.keys()), self._fills).run(function)

    def keep(self, output: Output) -> Output:
        value = output.value
        if library := arrays.library_of(value):
            value = library.backup(value) if self._writes.in_place else library.copy(value)
            return replace(output, value=value, numbers=None if output.numbers is None else library.components(value))
        if output.rule.compare:
            inside = (leaf for _, leaf in leaves(value, "") if arrays.library_of(leaf))
            value = copy.deepcopy(value, {id(leaf): _library(leaf).copy(leaf) for leaf in inside})
        return replace(output, value=value, numbers=None if output.numbers is None else output.numbers.copy())

    def agree(self, compare: Callable[..., Any], got: Output, expected: Output) -> bool:
        inputs = accepted_keywords(compare, self.call.by_name)
        for each in self._copies.values() if self._writes.in_place else ():
            inputs |= {n: each.view(a, each.original) for n, a in inputs.items() if n in self.call.labels(each.block)}
        return verdict_of(compare, got.value, expected.value, inputs)

    def _run(self, function: Run, written: Iterable[Block], change: Change | None) -> Outputs:
        for each in self._copies.values() if self._is_unscanned else ():
            each.scan()
        self._is_unscanned = False
        try:
            self._restored(written)
            # What a function only reads is copied just for the run in which it is changed.
            blocks = [block for block in self.call.blocks if change and block not in self._copies]
            extra = [Copy.private(block) for block in blocks if any(map(is_float, block.members))]
            arguments = self._around([*self._copies.values(), *extra]) if extra else self._restored(())
            for array in {id(a): a for a in arguments.arrays.values() if change and is_float(a)}.values():
                _apply(change, array)
            self._poison_the_allocator()
            try:
                returned = function(arguments)
            except Exception as error:
                if not isinstance(as_memory_error(error), MemoryError):
                    raise
                self._writes.shortage = "a candidate ran out of memory"
                raise OutOfMemory(str(error)) from None
            finally:
                changed = [each for each in self._copies.values() if each.scan() or each.original is None]
                overruns = [(each, side) for each in self._copies.values() if (side := each.overrun())]
        except RuntimeError as error:
            if (shortage := as_memory_error(error)) is error:
                raise
            raise shortage from None
        for each, side in overruns:
            raise Rejection(Status.WRONG_RESULT, f"it wrote {side} of {self.call.labels(each.block)[0]}")
        if not change:
            labels = (label for each in changed for label in self.call.labels(each.block))
            self._writes.seen = (self._writes.seen or set()).union(labels)
        return self._results(returned, arguments) | self._written_arrays(changed, returned is None)

    def _results(self, returned: Any, arguments: Arguments) -> Outputs:
        """What it returned, and what the lists and tables among its arguments now hold."""
        compare = self._rules.compare_for(RESULT) if returned is not None else None
        results = {RESULT: returned} if compare else dict(leaves(returned, RESULT))
        contents = arguments.contents()
        if arguments.has_other_state and not _are_same(contents, self.call.contents()):
            self.visible.update(contents)
            self._writes.seen = (self._writes.seen or set()).union(contents)
        for label, value in results.items():
            if compare or arrays.library_of(value) or not is_opaque(value):
                self.visible.add(label)
            elif value is not None:
                self.has_opaque_results = True
        found = ((library, value) for _, value in leaves(returned, "") if (library := arrays.library_of(value)))
        self._recycled = [(library, value.nbytes, library.ordinal(value)) for library, value in found]
        outputs = {label: self._converter.output(label, value, compare) for label, value in results.items()}
        return outputs | {label: self._converter.output(label, value, None) for label, value in contents.items()}

    def _written_arrays(self, changed: list[Copy], compares_them: bool) -> Outputs:
        """One function given as `compare` is for the result, if there is one."""
        rules, outputs = self._rules, {}
        for each in changed:
            labels = self.call.labels(each.block)
            views = {label: self.call.arrays[label] for label in labels if label not in rules.ignore}
            compares = {
                n: rules.compare_for(n) if compares_them or not callable(rules.compare) else None for n in views
            }
            if rules.beyond_views and len(views) == len(labels) and not any(compares.values()):
                views = each.block.as_one_array(views)
            for label, view in views.items():
                compare, before = compares.get(label), None
                if each.original is not None:
                    before = self._converter.output(label, each.view(view, each.original), compare)
                outputs[label] = self._converter.output(label, each.view(view, each.working), compare, before)
        self.visible.update(outputs)
        return outputs

    def _restored(self, written: Iterable[Block]) -> Arguments:
        for block in written:
            if block not in self._copies:
                fill = self._fills.get(self.call.labels(block)[0])
                self._copies[block] = Copy.in_place(block) if self._writes.in_place else Copy.private(block, fill)
                self._arguments = None
        for each in self._copies.values():
            each.restore()
        if self._arguments is None or self.call.has_other_state:
            self._arguments = self._around(self._copies.values())
        return self._arguments

    def _around(self, copies: Iterable[Copy]) -> Arguments:
        views = {id(array): each.view(array, each.working) for each in copies for array in each.block.members}
        for array in self.call.arrays.values() if self._writes.written is None else ():
            views.setdefault(id(array), _library(array).read_only(array))
        return self.call.around(views)

    def _written_by(self, function: Run) -> list[Block]:
        call, writes, written = self.call, self._writes, self._writes.written
        if written is None:
            if call.large and function not in writes.probed:
                writes.probed[function] = _probe(call, function)
            small = (label for block in call.blocks if block not in call.large for label in call.labels(block))
            written = {*small, *writes.probed.get(function, ())}
        return [block for block in call.blocks if any(label in written for label in call.labels(block))]

    def _poison_the_allocator(self) -> None:
        """A result from `empty` is likely to reuse the last one's memory, where a function that writes too little
        would find the right answer. So memory of that size is filled, and freed again."""
        sizes = [size for size in self._recycled[:8] if size[2] is not None or size[1] <= _MOST_RECYCLED_BYTES]
        held = [(library, library.empty((nbytes,), "uint8", ordinal)) for library, nbytes, ordinal in sizes]
        for library, block in held:
            library.fill(block, NAN_BYTE)


def _probe(call: Arguments, function: Run) -> Collection[str]:
    """The labels that it writes, or all of them if it does not run on stand-ins."""
    values = Values(Pattern.LARGE, 256)
    before, after = (call.with_floats(values, large_only=True, own=own) for own in (False, True))
    marks = {label: _library(array).write_count(array) for label, array in after.arrays.items()}
    try:
        function(after)
    except Exception:
        return call.arrays.keys()
    written = {label for label, array in after.arrays.items() if _library(array).write_count(array) != marks[label]}
    twins = {label: block for block in before.blocks for label in before.labels(block)}
    for block in after.blocks:
        labels = after.labels(block)
        if Copy(block, twins[labels[0]].raw, block.raw).scan():
            written.update(labels)
    return written


def _apply(change: Change | None, array: Any) -> None:
    library, size = _library(array), arrays.size_of(array)
    dtype, flat = real_dtype(array), array.reshape(-1) if library.is_contiguous(array) else None
    assert change and dtype in PRECISIONS
    for start in range(0, size, size if flat is None else CHUNK):
        part = array if flat is None else flat[start : start + CHUNK]
        values = library.to_host(part).astype(np.float64).reshape(-1)
        with suppress(RuntimeError):  # a broadcast tensor cannot be written
            library.upload(part, change(values, dtype, start, size).reshape(part.shape))


def _library(array: Any) -> arrays.NumPyArrays:
    return arrays.library_of(array) or arrays.NUMPY


def _are_same(left: dict[str, Any], right: dict[str, Any]) -> bool:
    with suppress(TypeError, ValueError, RuntimeError):
        return left.keys() == right.keys() and all(np.all(left[label] == right[label]) for label in left)
    return False
