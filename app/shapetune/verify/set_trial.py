"""Trials of a set on a worker's device."""

import dataclasses
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shapetune.devices.protocol import KernelDevice
from shapetune.devices.python_kernel import PythonCall, PythonKernel
from shapetune.spec.recipe import Binary, Call, Layout
from shapetune.tuning.outcome import Rejection, Status
from shapetune.verify.guards import Region, Regions
from shapetune.verify.inputs import Pattern, Values
from shapetune.verify.trial import Summary, Trial, hard_trial
from shapetune.verify.workspace import BoundKernel, Workspace

# A few elements may all be NaN by chance, as the square roots of random numbers are.
_FEW_ELEMENTS, _REDRAWS, _CHEAP_BYTES = 64, 200, 2**18


class SetTrial(Trial[Workspace]):
    def __init__(
        self,
        workspace: Workspace,
        layout: Layout,
        values: Values,
        ordinary: Summary | None,
        private: bool,
    ) -> None:
        self.layout = layout
        self._values, self._is_hard = values, values.pattern is not Pattern.ORDINARY
        super().__init__(workspace, ordinary if self._is_hard else None, private)

    def check(self, function: BoundKernel, runs: int = 1, seconds: float = 0.0) -> None:
        try:
            super().check(function, runs, seconds)
        except Rejection as rejection:
            rejection.detail += f" (with {self._values})" if self._is_hard else ""
            raise
        if self.left_out and not self._is_hard and not self.is_peer:
            random = min(self.left_out)
            raise Rejection(Status.WRONG_RESULT, f"the reference's {random} differs from run to run; give it `compare`")


def bind(
    device: KernelDevice,
    binary: Binary,
    function: Callable[..., Any] | None,
    call: Call,
    layout: Layout,
    on: Sequence[Region],
) -> BoundKernel:
    """`on` has the arguments and then the scratch. `function` is a Python kernel's."""
    arrays, scratch = {region.array.name: region.values for region in on}, on[len(layout.arrays) :]
    if function is None:
        arrays |= {name: arrays[array].reshape(-1)[offset:] for name, array, offset in call.views}
        return BoundKernel(device.bind(binary, call, arrays, [a.name for a in layout.arrays if a.constant]), scratch)
    kernel = PythonKernel(function, call, layout, arrays, device.xp)
    return BoundKernel(kernel, scratch, lambda others: PythonCall(function, call, layout, device.xp)(others))


def make_trial(
    device: KernelDevice,
    regions: Regions,
    layout: Layout,
    reference: BoundKernel,
    values: Values,
    ordinary: Summary | None = None,
    data: Mapping[str, np.ndarray] = {},
) -> SetTrial | None:
    """None unless the reference takes these inputs as well as it takes the `ordinary` ones."""

    def attempt(values: Values) -> SetTrial:
        trial = SetTrial(Workspace(device, regions, layout, values, data), layout, values, ordinary, bool(data))
        trial.follow(reference)
        trial.buffers.seal()
        return trial

    if ordinary:
        return hard_trial(values, attempt, ordinary)
    trial = _with_numbers(values, attempt, bool(data))
    for label, expected in trial.expected.items():
        if expected.rule.compare and not trial.buffers.agree(expected.rule.compare, expected.output, expected.output):
            raise ValueError(f"compare refuses its own {label}")
    return trial


def _with_numbers(values: Values, attempt: Callable[[Values], SetTrial], is_given: bool) -> SetTrial:
    for _ in range(_REDRAWS):
        trial = attempt(values)
        blank = [label for label, expected in trial.expected.items() if np.isnan(expected.magnitudes).all()]
        if not blank:
            return trial
        if is_given or trial.layout.nbytes > _CHEAP_BYTES or trial.expected[blank[0]].output.size >= _FEW_ELEMENTS:
            break
        values = dataclasses.replace(values, seed=secrets.randbits(63))
    raise ValueError(f"it left {blank[0]} unwritten or NaN, so there is nothing to compare")
