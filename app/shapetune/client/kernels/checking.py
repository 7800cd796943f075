"""The first-call check of a set's candidate: its launcher against the reference's, on the caller's own arrays."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shapetune.client.arrays import NumPyArrays, library_of
from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.buffers import OutOfMemory, Run, Writes
from shapetune.client.calls.signature import array_words, signature_text
from shapetune.client.calls.trials import LocalCandidates
from shapetune.client.calls.values import CompareOptions
from shapetune.client.kernels.launcher import Launcher
from shapetune.devices.protocol import ALIGNMENTS
from shapetune.spec.problem import Problem
from shapetune.spec.recipe import Array
from shapetune.verify.first_call import Finding
from shapetune.verify.guards import NAN_BYTE
from shapetune.verify.tolerance import Rule
from shapetune.verify.voting import Origin
from shapetune.verify.workspace import rule_of


class KernelCall:
    """One call's values: the arrays that it gives, and the floats that may change from call to call."""

    def __init__(self, library: NumPyArrays, ordinal: int | None, values: Mapping[str, Any]) -> None:
        self._library, self._ordinal, self._values = library, ordinal, values

    def signature(self, problem: Problem) -> str:
        """It has the arrays as the kernel gets them, which is row-major unless the set takes their strides."""
        scalars = {arg.name: problem.values[arg.name] for arg in problem.kernel_set.spec.scalars if arg.is_free}
        words = (
            f"{array.name}={array_words(array.dtype, array.shape)}{_strides(array)}" for array in problem.layout.arrays
        )
        return signature_text({name: self._values.get(name, value) for name, value in scalars.items()}, *words)

    def check(
        self, problem: Problem, name: str, launchers: Mapping[str, Launcher], reference: Launcher | None
    ) -> Finding:
        """Of the candidate `name`. With no reference, the other `launchers` vote."""
        library, outputs = self._library, [array for array in problem.layout.arrays if array.is_output]
        alignment = ALIGNMENTS[problem.device.kind]
        fresh = {a.name: library.aligned(a, self._ordinal, alignment)[0] for a in outputs if not a.is_input}
        # Without their leading dimensions, as the set's `compare` expects them.
        inputs = (a for a in problem.layout.arrays if a.is_input and tuple(self._values[a.name].shape) != a.shape)
        folded = {array.name: self._values[array.name].reshape(array.shape) for array in inputs}
        call = Arguments((), {**self._values, **folded, **fresh}, views_only=True)
        positions = {name: position for position, name in enumerate(call.kwargs)}

        def run_of(launcher: Launcher) -> Run:
            def run(on: Arguments) -> None:
                """It returns nothing: the outputs are among the arguments, and are compared there."""
                values = tuple(on.kwargs.values())
                launcher.taking(library, self._ordinal, positions, values)(values)

            return run

        candidates = LocalCandidates(
            {name: run_of(launcher) for name, launcher in launchers.items()},
            {name: Origin(problem.kernel_set.candidates[name].kernel.name, name) for name in launchers},
            run_of(reference) if reference else None,
            CompareOptions(stated={array.name: self._on_the_host(rule_of(array)) for array in outputs}),
            Writes([array.name for array in outputs], may_widen=bool(reference and reference.is_python)),
        )
        finding = candidates.check(call, [name], dict.fromkeys(fresh, NAN_BYTE))
        # A set's candidate says in `requires` what it declines, so one that raises is at fault.
        if isinstance(error := finding.raised.pop(name, None), OutOfMemory):
            raise MemoryError(str(error))
        if error:
            finding.wrong[name] = f"it raised {type(error).__name__}"
        return finding

    def _on_the_host(self, rule: Rule) -> Rule:
        """A set's `compare` takes NumPy arrays, whatever the caller's are."""
        if not (compare := rule.compare):
            return rule

        def host(value: Any) -> Any:
            return self._library.to_host(value) if library_of(value) else value

        @functools.wraps(compare)
        def converting(got: Any, expected: Any, **inputs: Any) -> Any:
            return compare(host(got), host(expected), **{name: host(value) for name, value in inputs.items()})

        return replace(rule, compare=converting)


def _strides(array: Array) -> str:
    return f"/[{','.join(map(str, array.strides))}]" if array.strides else ""
