"""A set's arguments on a worker's device, as a trial's buffers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from shapetune.devices.protocol import DeviceArray, Kernel, KernelDevice, Pair
from shapetune.devices.python_kernel import accepted_keywords, load_function
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Array, Layout
from shapetune.tuning.outcome import Rejection, Status
from shapetune.verify.buffers import Change, Outputs, verdict_of
from shapetune.verify.guards import NAN_BYTE, Region, Regions, typed
from shapetune.verify.inputs import Pattern, Values, components, fill_input
from shapetune.verify.outputs import CHUNK, Output, element_name
from shapetune.verify.tolerance import PRECISIONS, Rule

_OTHER_POISON = 0xA5
_CHEAP_TO_COMPARE = 2**18
_MOST_WIDENED_BYTES = 2**28
_load_compare = cache(load_function)


class Tampered(Exception):
    """Something wrote over the trial's own copies. Nothing in this process can be trusted any more."""


class Overrun(Rejection):
    """A kernel wrote outside its arrays, so it may have damaged more than the guard zone that caught it."""


@dataclass(frozen=True)
class BoundKernel:
    """A kernel bound to the regions, and the scratch that it has there. One in Python takes other arrays too."""

    kernel: Kernel
    scratch: Sequence[Region] = ()
    on_arrays: Callable[[Mapping[str, Any]], None] | None = None


def rule_of(array: Array) -> Rule:
    compare = _load_compare(*array.compare, np) if array.compare else None
    own = DTYPES[array.dtype].component.name
    coarsest = next(name for name in PRECISIONS if name in (own, array.precision)) if own in PRECISIONS else own
    return Rule(coarsest, array.terms, array.rtol, array.atol, compare)


class Workspace:
    """`data` has a user's own arrays, in place of some inputs' `values`. Workspaces may share their regions."""

    def __init__(
        self,
        device: KernelDevice,
        regions: Regions,
        layout: Layout,
        values: Values,
        data: Mapping[str, np.ndarray] = {},
    ) -> None:
        self.regions = regions
        self._device = device
        # NaN is -1 in an integer array, which may be the right answer, so hard trials differ.
        self._poison = NAN_BYTE if values.pattern is Pattern.ORDINARY else _OTHER_POISON
        self._inputs = [region for region in regions.arguments if region.array.is_input]
        self._outputs = {region: rule_of(region.array) for region in regions.arguments if region.array.is_output}
        self._copies: list[DeviceArray] = []
        self._seal: list[int] | None = None
        self._is_changed = False  # whether the regions hold other inputs than the saved ones
        self._saved = {}
        for region in self._inputs:
            with region.writing() as elements:
                if region.array.name in data:
                    device.upload(elements, data[region.array.name])
                else:
                    fill_input(device, elements, region.array, layout, values)
            self._saved[region] = self._copy_of(region.raw)

    @property
    def largest_input(self) -> int:
        return max((r.array.nbytes // DTYPES[r.array.dtype].component.size for r in self._inputs), default=1)

    @property
    def restores(self) -> list[Pair]:
        """What a run changes and the next one needs back."""
        return [(region.raw, self._saved[region]) for region in self._inputs if region.array.role == "inout"]

    @property
    def has_indices(self) -> bool:
        return any(r.array.role == "in" and DTYPES[r.array.dtype].kind == "int" for r in self._inputs)

    def stage(self, scratch: Sequence[Region] = ()) -> None:
        """Set the regions up for a run."""
        for region in self._inputs:
            self._device.copy(region.raw, self._saved[region])
        for region in [*self.regions.arguments, *scratch]:
            region.arm()
        self._poison_outputs(scratch)

    def run(self, function: BoundKernel, change: Change | None = None) -> Outputs:
        self.stage(function.scratch)
        self._is_changed = change is not None
        if change:
            for region in self._inputs:
                self._change(region, change)
        outputs = self._outputs_of(function)
        self.inspect(function.scratch, [] if change else self._inputs)
        if self._seal is not None and self._device.checksums(self._copies) != self._seal:
            raise Tampered("memory outside every argument was overwritten")
        return outputs

    def run_again(self, function: BoundKernel) -> Outputs:
        if self._is_changed:
            return self.run(function)
        for target, saved in self.restores:
            self._device.copy(target, saved)
        self._poison_outputs(function.scratch)
        return self._outputs_of(function)

    def run_widened(self, function: BoundKernel) -> Outputs:
        regions = [*self.regions.arguments, *function.scratch]
        if not function.on_arrays or sum(region.array.nbytes for region in regions) > _MOST_WIDENED_BYTES:
            return {}
        if any(region.array.extent > region.array.nbytes for region in regions):  # a wider copy would lose the gaps
            return {}
        self.stage(function.scratch)
        wide = {"float": "float64", "complex": "complex128"}
        arrays = {r.array.name: r.values.astype(wide.get(DTYPES[r.array.dtype].kind, r.values.dtype)) for r in regions}
        function.on_arrays(arrays)
        return {r.array.name: self._output(arrays[r.array.name], rule) for r, rule in self._outputs.items()}

    def keep(self, output: Output) -> Output:
        raw = self._copy_of(output.numbers.view(np.uint8))
        return self._output(raw.view(output.value.dtype).reshape(output.shape), output.rule)

    def seal(self) -> None:
        """From now on, no run may change the inputs or the outputs kept so far."""
        self._seal = self._device.checksums(self._copies)

    def agree(self, compare: Callable[..., Any], got: Output, expected: Output) -> bool:
        inputs = accepted_keywords(compare, {region.array.name: region for region in self._inputs})
        on_the_host = {name: typed(self._device.download(self._saved[r]), r.array) for name, r in inputs.items()}
        return verdict_of(compare, self._on_the_host(got.value), self._on_the_host(expected.value), on_the_host)

    def download(self, flat: DeviceArray, step: int = 1) -> np.ndarray:
        return self._device.download(flat, step)

    def first_mismatch(self, actual: DeviceArray, expected: DeviceArray, rtol: float, atol: float) -> int | None:
        if actual.dtype.kind not in "iu" or rtol or atol:
            return self._device.first_mismatch(actual, expected, rtol, atol)
        (offset,) = self._device.first_differences([(actual.view(np.uint8), expected.view(np.uint8))])
        return None if offset is None else offset // int(actual.itemsize)

    def inspect_quickly(self, scratch: Sequence[Region]) -> None:
        """Large float inputs are left for a check: damage there cannot send another candidate astray, as a damaged
        index can."""
        cheap = [r for r in self._inputs if DTYPES[r.array.dtype].exact or r.array.nbytes <= _CHEAP_TO_COMPARE]
        self.inspect(scratch, cheap)

    def inspect(self, scratch: Sequence[Region], inputs: Sequence[Region]) -> None:
        """Raise `Rejection` if the last run wrote where it must not."""
        guarded, watched = [*self.regions.arguments, *scratch], [r for r in inputs if r.array.role == "in"]
        pairs = [pair for region in guarded for pair in region.guards] + [(r.raw, self._saved[r]) for r in watched]
        found = iter(self._device.first_differences(pairs))
        for region in guarded:
            before, after, name, size = next(found), next(found), region.array.name, region.values.itemsize
            if after is not None:
                beyond = f"at element {(region.array.extent + after) // size} of {region.array.extent // size}"
                raise Overrun(Status.WRONG_RESULT, f"it wrote past the end of {name}, {beyond}")
            if before is not None:
                index = (before - len(region.guards[0][0])) // size
                raise Overrun(Status.WRONG_RESULT, f"it wrote before the start of {name}, at element {index}")
            if (gap := region.first_write_in_a_gap()) is not None:
                strides = region.array.strides
                raise Rejection(
                    Status.WRONG_RESULT, f"it wrote in a gap of {name}, at element {gap} with strides {strides}"
                )
        for region, offset in zip(watched, found, strict=True):
            if offset is not None:
                array = region.array
                index = offset // region.values.itemsize
                where = (
                    f"element {index} of {array.name}"
                    if array.strides
                    else element_name(array.name, index, array.shape)
                )
                raise Rejection(Status.WRONG_RESULT, f'it changed {where}, but the role of {array.name} is "in"')

    def _outputs_of(self, function: BoundKernel) -> Outputs:
        function.kernel()
        self._device.synchronize()
        return {region.array.name: self._output(region.read(), rule) for region, rule in self._outputs.items()}

    def _output(self, array: DeviceArray, rule: Rule) -> Output:
        numbers = components(array)
        numbers = numbers.view(np.uint8) if numbers.dtype.kind == "b" else numbers
        return Output(array, rule, self, numbers, _dtype_name(numbers.dtype), array.shape)

    def _poison_outputs(self, scratch: Sequence[Region]) -> None:
        for region in [*self._outputs, *scratch]:
            if not region.array.is_input:
                with region.writing() as elements:
                    self._device.fill(elements, self._poison)

    def _change(self, region: Region, change: Change) -> None:
        with region.writing() as elements:
            dtype, flat = DTYPES[region.array.dtype].component, components(elements)
            for start in range(0, 0 if dtype.exact else flat.size, CHUNK):
                part = flat[start : start + CHUNK]
                changed = change(self._device.download(part).astype(np.float64), dtype.name, start, flat.size)
                self._device.upload(part, changed.astype(part.dtype))

    def _copy_of(self, raw: DeviceArray) -> DeviceArray:
        block = self._device.allocate(-(-raw.size // 8) * 8)  # checksums go by words
        self._device.fill(block[-8:], 0)
        self._device.copy(block[: raw.size], raw)
        if self._seal is None:
            self._copies.append(block)
        return block[: raw.size]

    def _on_the_host(self, array: DeviceArray) -> np.ndarray:
        return self._device.download(array.reshape(-1)).reshape(array.shape)


@cache
def _dtype_name(dtype: np.dtype) -> str:
    return dtype.name  # which NumPy works out anew each time
