"""Trials of a recorded call on a worker's device. It has no reference, so its configs vote."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from shapetune.devices.protocol import KernelDevice
from shapetune.spec.recipe import Layout
from shapetune.verify.buffers import Outputs
from shapetune.verify.guards import Regions, typed
from shapetune.verify.inputs import Values
from shapetune.verify.outputs import Output
from shapetune.verify.set_trial import SetTrial
from shapetune.verify.voting import Origin, vote
from shapetune.verify.workspace import BoundKernel, Workspace


class _CallWorkspace(Workspace):
    """A kernel may write only a part of a tensor, so each output also has what was there before."""

    def keep(self, output: Output) -> Output:
        return replace(super().keep(output), before=output.before)

    def _outputs_of(self, function: BoundKernel) -> Outputs:
        outputs = super()._outputs_of(function)
        for region, rule in self._outputs.items():
            before = self._output(typed(self._saved[region], region.array), rule)
            outputs[region.array.name] = replace(outputs[region.array.name], before=before)
        return outputs


def voted_trial(
    device: KernelDevice,
    regions: Regions,
    layout: Layout,
    voters: Mapping[str, BoundKernel],
    values: Values,
    draws_random: bool,
) -> SetTrial:
    """It follows what most `voters` make. A lone voter's own errors pass through."""
    trial = SetTrial(_CallWorkspace(device, regions, layout, values), layout, values, None, private=False)
    if len(voters) == 1:
        trial.follow(next(iter(voters.values())), is_peer=True)
    else:
        ballot = vote(trial, voters, {name: Origin("", name) for name in voters}, may_be_random=draws_random)
        if ballot.oracle is None:
            raise ValueError(f"its configs disagree, with no majority: {next(iter(ballot.split.values()), 'all fail')}")
        if not any(np.isfinite(expected.magnitudes).any() for expected in trial.expected.values()):
            raise ValueError("on random inputs it writes no number, so there is nothing to compare")
    trial.buffers.seal()
    return trial
