"""What a runner child does: hold the device, and run one set's code on it."""

import dataclasses
import gc
import importlib
import os
import socket
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy

from shapetune.devices import identity
from shapetune.devices.protocol import Device, Kernel
from shapetune.devices.python_kernel import PythonKernel, load_function
from shapetune.devices.trial import Bound, Overrun, Tampered, Trial
from shapetune.devices.workspace import Workspace
from shapetune.spec.recipe import Binary, Call, Layout

TIMED = 0  # the trial that candidates are timed on


@dataclass(frozen=True)
class Program:
    """A candidate at one shape. Its binary comes without the code once this runner has had that."""

    owner: str
    binary: Binary
    call: Call


class Runner:
    _device: Device

    def __init__(self) -> None:
        self._code: dict[str, bytes] = {}
        self._functions: dict[tuple[str, str], Callable[..., Any]] = {}
        self._trials: dict[int, Trial] = {}
        self._programs: dict[str, Program] = {}
        self._bound: dict[str, Bound] = {}
        self._staged = False

    @staticmethod
    def preload(kind: str) -> None:
        for module in ("ml_dtypes", "numpy.random", f"shapetune.devices.{kind}"):
            importlib.import_module(module)
        gc.freeze()  # a collection would otherwise copy every inherited page

    def survives(self, error: BaseException) -> bool:
        self._staged = False
        try:
            self._device.synchronize()
        except Exception:  # a sticky CUDA error, or no device at all
            return False
        # Beside a host array lies the heap. Beside a GPU's lie only other arrays, and trials watch those.
        return not isinstance(error, (Tampered, Overrun) if self._device.xp is numpy else Tampered)

    def describe(self, ordinal: int | None) -> dict[str, Any]:
        hardware = identity.hardware_at(ordinal)
        return {"hardware": dataclasses.asdict(hardware), "versions": identity.runtime_versions(hardware)}

    def open(self, support: Binary, ordinal: int | None) -> None:
        if ordinal is None:
            from shapetune.devices.cpu import CpuDevice

            self._device = CpuDevice(support)
        else:
            from shapetune.devices.cuda import CudaDevice

            self._device = CudaDevice(support, ordinal)

    def escapes(self, canary: str) -> list[str]:
        """What this process can do that a confined one must not."""
        attempts: dict[str, Callable[[], object]] = {
            "read the service's files": lambda: open(canary, "rb").close(),
            "open a network socket": lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM).close(),
            "signal another process": lambda: os.kill(os.getppid(), 0),
        }
        escaped = []
        for name, attempt in attempts.items():
            try:
                attempt()
            except PermissionError:
                continue
            escaped.append(name)
        return escaped

    def peaks(self) -> dict[str, float]:
        return self._device.peaks()

    def make_trial(self, number: int, layout: Layout, reference: Program, large: bool, drop: list[int]) -> None:
        for old in drop:
            del self._trials[old]
        self._staged = False
        ordinary = self._trials[TIMED] if large else None
        workspace = ordinary.workspace if ordinary else Workspace(self._device, layout)
        bound = self._bind(reference, workspace, layout)
        self._trials[number] = Trial(self._device, workspace, layout, bound, ordinary)

    def check(self, number: int, program: Program, shifted: bool) -> None:
        trial = self._trials[number]
        if trial.workspace is self._trials[TIMED].workspace:
            self._staged = False
        with trial.workspace.shifted() if shifted else nullcontext():
            trial.check(self._bind(program, trial.workspace, trial.layout), may_redraw=not shifted)

    def sample(self, owner: str, program: Program | None, cold: bool, cutoff: float | None) -> tuple[float, bool]:
        """`program` comes with a candidate's first sample, after which what it wrote is inspected."""
        trial = self._trials[TIMED]
        if program:
            self._programs[owner] = program
        bound = self._bound.get(owner) or self._bind(self._programs[owner], trial.workspace, trial.layout)
        self._bound[owner] = bound
        if not self._staged:
            trial.stage()
            self._staged = True
        for region in bound.scratch if program else ():
            region.arm()
        if program and trial.has_indices:  # a second run would trip over what the first did to them
            bound.kernel()
            trial.inspect(bound.scratch, every_input=False)
        sample = self._device.time(bound.kernel, trial.restores, cold, cutoff)
        if program:
            trial.inspect(bound.scratch, every_input=False)
        return sample.seconds, sample.stopped

    def load(self, program: Program) -> None:
        """A Python kernel's imports run here, outside the timeout of its runs."""
        binary = self._complete(program.binary)
        if binary.language == "python":
            self._function(program.owner, binary)

    def reset(self) -> None:
        self._trials.clear()
        self._programs.clear()
        self._bound.clear()

    def release(self) -> None:
        gc.collect()
        self._device.release()

    def _complete(self, binary: Binary) -> Binary:
        return dataclasses.replace(binary, code=self._code.setdefault(binary.digest, binary.code))

    def _function(self, owner: str, binary: Binary) -> Callable[..., Any]:
        # A module for each owner: a candidate and the reference share no globals, even from one file.
        if (owner, binary.digest) not in self._functions:
            function = load_function(binary.code.decode(), binary.symbols[0], self._device.xp)
            self._functions[owner, binary.digest] = function
        return self._functions[owner, binary.digest]

    def _bind(self, program: Program, workspace: Workspace, layout: Layout) -> Bound:
        binary, call = self._complete(program.binary), program.call
        generation = workspace.generation
        scratch = workspace.scratch(call.scratch)
        if workspace.generation != generation:  # let go of the scratch that was outgrown
            self._bound = {owner: bound for owner, bound in self._bound.items() if not bound.scratch}
        arrays = {region.array.name: region.values for region in [*workspace.regions, *scratch]}
        kernel: Kernel
        if binary.language == "python":
            kernel = PythonKernel(self._function(program.owner, binary), call, layout, arrays, self._device.xp)
        else:
            kernel = self._device.bind(binary, call, arrays, [a.name for a in layout.arrays if a.constant])
        return Bound(kernel, scratch)
