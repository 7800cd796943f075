"""The checker. A trial is one draw of inputs and what the reference made of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapetune.devices import comparison
from shapetune.devices.inputs import fill_input
from shapetune.devices.protocol import Device, DeviceArray, Kernel, Pair
from shapetune.devices.workspace import GUARD_BYTES, NAN_BYTE, Region, Workspace, typed
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Layout
from shapetune.tuning.outcome import Rejection, Status

_HEADROOM = 8
_OTHER_POISON = 0xA5
_CHEAP_TO_COMPARE = 2**18
_REDRAWS = 200


class Tampered(Exception):
    """Something wrote over the trial's own copies. Nothing in this process can be trusted any more."""


class Overrun(Rejection):
    """A kernel wrote outside its arrays, so it may have damaged more than the guard zone that caught it."""


@dataclass(frozen=True)
class Bound:
    """A kernel bound to a workspace, and the scratch that it has there."""

    kernel: Kernel
    scratch: Sequence[Region]


class Trial:
    """Given the `ordinary` trial of its shape, this is the one at large magnitudes."""

    def __init__(
        self, device: Device, workspace: Workspace, layout: Layout, reference: Bound, ordinary: "Trial | None"
    ) -> None:
        self.workspace = workspace
        self.layout = layout
        self._device = device
        self._reference = reference
        self._rng = np.random.default_rng()
        self._ordinary_sizes = ordinary._sizes if ordinary else None
        # NaN is -1 in an integer array, which may be the right answer, so the large trial differs.
        self._poison = _OTHER_POISON if ordinary else NAN_BYTE
        self._inputs = [region for region in workspace.regions if region.array.is_input]
        self._outputs = [region for region in workspace.regions if region.array.is_output]
        self._saved = {region: self._private(region) for region in self._inputs}
        self._expected = {region: self._private(region) for region in self._outputs}

        large = comparison.large_magnitude(DTYPES[region.array.dtype].component.size for region in self._outputs)
        self._magnitude = large if ordinary else 1.0
        self._values = self._draw(keep=True)
        while ordinary and self._magnitude > 1 and self._overflowed(ordinary):
            self._magnitude /= 4
            self._values = self._draw(keep=True)
        if not ordinary:
            self._ensure_numbers()
        self._sizes: dict[Region, float] = self._typical_sizes()
        self._pooled = False
        self._seal = self._checksums()

    @property
    def restores(self) -> list[Pair]:
        """What a timed run changes and the next one needs back."""
        return [self._pair(region) for region in self._inputs if region.array.role == "inout"]

    @property
    def has_indices(self) -> bool:
        return any(r.array.role == "in" and DTYPES[r.array.dtype].kind == "int" for r in self._inputs)

    def stage(self, scratch: Sequence[Region] = ()) -> None:
        """Set the workspace up for a run of this trial."""
        for region in self._inputs:
            self._device.copy(*self._pair(region))
        self._poison_and_arm(scratch)

    def check(self, bound: Bound, may_redraw: bool = True) -> None:
        """Run the kernel, and raise `Rejection` unless it does what the reference did and nothing else."""
        self.stage(bound.scratch)
        bound.kernel()
        self._device.synchronize()
        self.inspect(bound.scratch, every_input=True)
        if self._checksums() != self._seal:
            raise Tampered("memory outside every argument was overwritten")
        for region in self._outputs:
            actual, expected = region.values, typed(self._expected[region], region.array)
            before = self._ordinary_sizes[region] if self._ordinary_sizes else None
            allowed = comparison.tolerance_for(region.array, self._sizes[region], before)
            if wrong := comparison.mismatch(self._device, region.array.name, actual, expected, allowed):
                if actual.size < comparison.FEW_ELEMENTS and may_redraw and not self._pooled:
                    self._pool_sizes()
                    return self.check(bound)
                large = f" (with inputs up to {self._magnitude:g})" if self._magnitude > 1 else ""
                raise Rejection(Status.WRONG_RESULT, wrong + large)
        return None

    def inspect(self, scratch: Sequence[Region], every_input: bool) -> None:
        """Raise `Rejection` if the last run wrote where it must not. Large float inputs may be left for a
        check: damage there cannot send another candidate astray, as a damaged index can."""
        guarded = [*self.workspace.regions, *scratch]
        watched = [
            region
            for region in self._inputs
            if region.array.role == "in"
            and (every_input or DTYPES[region.array.dtype].exact or region.array.nbytes <= _CHEAP_TO_COMPARE)
        ]
        pairs = [pair for region in guarded for pair in region.guards] + [self._pair(r) for r in watched]
        found = iter(self._device.first_differences(pairs))
        for region in guarded:
            before, after, name, size = next(found), next(found), region.array.name, region.values.itemsize
            if after is not None:
                beyond = f"at element {region.values.size + after // size} of {region.values.size}"
                raise Overrun(Status.WRONG_RESULT, f"it wrote past the end of {name}, {beyond}")
            if before is not None:
                index = (before - GUARD_BYTES) // size
                raise Overrun(Status.WRONG_RESULT, f"it wrote before the start of {name}, at element {index}")
        for region, offset in zip(watched, found, strict=True):
            if offset is not None:
                array = region.array
                where = comparison.element_name(array.name, offset // region.values.itemsize, array.shape)
                raise Rejection(Status.WRONG_RESULT, f'it changed {where}, but the role of {array.name} is "in"')

    def _private(self, region: Region) -> DeviceArray:
        block = self._device.allocate(-(-region.array.nbytes // 8) * 8)
        self._device.fill(block[-8:], 0)
        return block

    def _pair(self, region: Region) -> Pair:
        return region.raw, self._saved[region][: region.array.nbytes]

    def _poison_and_arm(self, scratch: Sequence[Region]) -> None:
        for region in [*self.workspace.regions, *scratch]:
            region.arm()
            if not region.array.is_input:
                self._device.fill(region.raw, self._poison)

    def _draw(self, keep: bool) -> dict[Region, np.ndarray]:
        """Run the reference on fresh inputs, and return a sample of each output's magnitudes."""
        for region in self._inputs:
            fill_input(self._device, region.values, region.array, self.layout, self._magnitude, self._rng)
            if keep:
                self._device.copy(*reversed(self._pair(region)))
        self._poison_and_arm(self._reference.scratch)
        with np.errstate(all="ignore"):
            self._reference.kernel()
        self._device.synchronize()
        if keep:
            self.inspect(self._reference.scratch, every_input=True)
            for region in self._outputs:
                self._device.copy(self._expected[region][: region.array.nbytes], region.raw)
        return {region: comparison.magnitudes(self._device, region.values) for region in self._outputs}

    def _ensure_numbers(self) -> None:
        """A few elements may all be NaN by chance, as the square roots of random numbers are."""
        draws, allowed = 1, _REDRAWS if self.layout.nbytes <= _CHEAP_TO_COMPARE else 1
        while blank := next((region for region, values in self._values.items() if np.isnan(values).all()), None):
            if blank.values.size >= comparison.FEW_ELEMENTS or draws >= allowed:
                raise ValueError(f"it left {blank.array.name} unwritten or NaN, so there is nothing to compare")
            self._values, draws = self._draw(keep=True), draws + 1

    def _overflowed(self, ordinary: "Trial") -> bool:
        """Did large inputs take the reference itself to the edge of its type? Nothing agrees there."""

        def extreme(trial: Trial, region: Region) -> bool:
            dtype = DTYPES[region.array.dtype]
            return not dtype.exact and not (trial._values[region] < dtype.highest / _HEADROOM).all()

        return any(extreme(self, region) and not extreme(ordinary, region) for region in self._outputs)

    def _typical_sizes(self) -> dict[Region, float]:
        robust = self._ordinary_sizes is None
        return {region: comparison.typical_size(values, robust) for region, values in self._values.items()}

    def _pool_sizes(self) -> None:
        """A sum can come out near zero by chance, with the rounding error of its usual size. So a handful
        of values is not trusted to say what is typical until more draws agree."""
        draws = [self._values, *(self._draw(keep=False) for _ in range(comparison.EXTRA_DRAWS))]
        self._values = {region: np.concatenate([draw[region] for draw in draws]) for region in self._outputs}
        self._sizes = self._typical_sizes()
        self._pooled = True

    def _checksums(self) -> list[int]:
        return self._device.checksums([*self._saved.values(), *self._expected.values()])
