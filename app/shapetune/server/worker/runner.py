"""What a runner child does: hold the device, and run one set's code on it."""

import atexit
import dataclasses
import gc
import importlib
import os
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy

from shapetune.devices import identity
from shapetune.devices.protocol import KernelDevice
from shapetune.devices.python_kernel import load_function
from shapetune.spec.recipe import Array, Binary, Call, Layout
from shapetune.verify.guards import Placement, Regions
from shapetune.verify.inputs import Values
from shapetune.verify.recorded_trial import voted_trial
from shapetune.verify.set_trial import SetTrial, bind, make_trial
from shapetune.verify.trial import Summary
from shapetune.verify.workspace import BoundKernel, Overrun, Tampered

TIMED = 0  # the trial that candidates are timed on


@dataclass(frozen=True)
class Program:
    """A candidate at one shape. Its binary comes without the code once this runner has had that."""

    owner: str
    binary: Binary
    call: Call


@dataclass(frozen=True)
class Voters:
    programs: list[Program]
    draws_random: bool


@dataclass(frozen=True)
class TrialOrder:
    """`ordinary` is the number of the trial to hold it against, and `data` has a user's own inputs. A recorded call
    has `voters` in place of a reference."""

    number: int
    layout: Layout
    reference: Program | Voters
    values: Values
    ordinary: int | None
    data: Mapping[str, numpy.ndarray]


@dataclass(frozen=True)
class DeviceDescription:
    hardware: identity.Hardware
    versions: dict[str, str]  # of its driver and libraries


class Runner:
    """The handler in a runner child. The worker calls its public methods with a `RemoteCall`."""

    _device: KernelDevice

    def __init__(self) -> None:
        self._code: dict[str, bytes] = {}
        self._functions: dict[tuple[str, str], Callable[..., Any]] = {}
        self._trials: dict[int, SetTrial] = {}
        self._summaries: dict[int, Summary] = {}
        self._regions: WeakValueDictionary[tuple[Array, ...], Regions] = WeakValueDictionary()
        self._programs: dict[str, Program] = {}
        self._bound: dict[str, BoundKernel] = {}
        self._staged = self._was_out_of_memory = False

    @staticmethod
    def preload(kind: str) -> None:
        for module in ("ml_dtypes", "numpy.random", f"shapetune.devices.{kind}.device"):
            importlib.import_module(module)
        if os.environ.get("TRITON_INTERPRET"):
            with suppress(ImportError):
                importlib.import_module("shapetune.devices.triton.interpreter")
        gc.freeze()  # a collection would otherwise copy every inherited page
        atexit.register(gc.unfreeze)  # or Triton's bindings report what is frozen as leaked

    def survives(self, error: BaseException) -> bool:
        self._staged, self._was_out_of_memory = False, isinstance(error, MemoryError)
        try:
            self._device.synchronize()
        except Exception:  # a sticky CUDA error, or no device at all
            return False
        # Beside a host array lies the heap. Beside a GPU's lie only other arrays, and trials watch those.
        return not isinstance(error, (Tampered, Overrun) if self._device.xp is numpy else Tampered)

    def describe(self, ordinal: int | None) -> DeviceDescription:
        hardware = identity.hardware_at(ordinal)
        return DeviceDescription(hardware, identity.runtime_versions(hardware))

    def open(self, support: Binary, ordinal: int | None) -> None:
        if ordinal is None:
            from shapetune.devices.cpu.device import CpuDevice

            self._device = CpuDevice(support)
        else:
            from shapetune.devices.cuda.device import CudaDevice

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

    def ran_out_of_memory(self) -> bool:
        """Was that the last error? If so, this gives back what memory it can."""
        if self._was_out_of_memory:
            self.release()
        return self._was_out_of_memory

    def free_memory(self) -> int:
        return self._device.free_memory()

    def disturbance(self) -> str | None:
        return self._device.disturbance()

    def peaks(self) -> dict[str, float]:
        return self._device.peaks()

    def make_trial(self, order: TrialOrder, drop: list[int]) -> bool:
        """Whether the reference copes with its inputs."""
        for old in drop:
            self._trials.pop(old, None)  # it may be gone already, if this call is a retry
        self._staged = False
        arrays = tuple(order.layout.arrays)
        regions = self._regions[arrays] = self._regions.get(arrays) or Regions(self._device, arrays)
        trial: SetTrial | None
        if isinstance(voters := order.reference, Voters):
            bound = {program.owner: self._bind(program, regions, order.layout) for program in voters.programs}
            trial = voted_trial(self._device, regions, order.layout, bound, order.values, voters.draws_random)
        else:
            reference = self._bind(voters, regions, order.layout)
            ordinary = None if order.ordinary is None else self._summaries[order.ordinary]
            trial = make_trial(self._device, regions, order.layout, reference, order.values, ordinary, order.data)
        if trial:
            self._trials[order.number], self._summaries[order.number] = trial, trial.summary
        return trial is not None

    def left_out(self) -> list[str]:
        """The outputs that are not compared, since they are random."""
        return sorted(self._trials[TIMED].left_out)

    def check(self, number: int, program: Program, placement: Placement, runs: int, seconds: float) -> None:
        trial = self._trials[number]
        regions = trial.buffers.regions
        if regions is self._trials[TIMED].buffers.regions:
            self._staged = False
        with regions.placed(placement):
            trial.check(self._bind(program, regions, trial.layout), runs, seconds)

    def sample(self, owner: str, program: Program | None, cold: bool, cutoff: float | None) -> tuple[float, bool]:
        """The seconds of one run, and whether it was stopped at the cutoff. `program` comes with a candidate's first
        sample, after which what it wrote is inspected."""
        trial = self._trials[TIMED]
        workspace = trial.buffers
        if program:
            self._programs[owner] = program
        bound = self._bound.get(owner) or self._bind(self._programs[owner], workspace.regions, trial.layout)
        self._bound[owner] = bound
        if not self._staged:
            workspace.stage()
            self._staged = True
        for region in bound.scratch if program else ():
            region.arm()
        if program and workspace.has_indices:  # a second run would trip over what the first did to them
            bound.kernel()
            workspace.inspect_quickly(bound.scratch)
        sample = self._device.time(bound.kernel, workspace.restores, cold, cutoff)
        if program:
            workspace.inspect_quickly(bound.scratch)
        return sample.seconds, sample.stopped

    def load(self, program: Program) -> None:
        """A Python kernel's imports run here, outside the timeout of its runs."""
        binary = self._complete(program.binary)
        if binary.language == "python":
            self._function(program.owner, binary)

    def reset(self) -> None:
        self._trials.clear()
        self._summaries.clear()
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

    def _bind(self, program: Program, regions: Regions, layout: Layout) -> BoundKernel:
        binary, call = self._complete(program.binary), program.call
        generation = regions.generation
        scratch = regions.scratch(call.scratch)
        if regions.generation != generation:  # let go of the scratch that was outgrown
            self._bound = {owner: bound for owner, bound in self._bound.items() if not bound.scratch}
        function = self._function(program.owner, binary) if binary.language == "python" else None
        return bind(self._device, binary, function, call, layout, [*regions.arguments, *scratch])
