"""Running every candidate of a set in this process, with no race to choose which are checked."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from importlib import resources

import numpy as np

from shapetune.devices import identity
from shapetune.devices.cpu import cc, unity
from shapetune.devices.cpu.device import CpuDevice
from shapetune.devices.cpu.memory import HostMemory
from shapetune.devices.cuda import nvrtc
from shapetune.devices.cuda.limits import why_unlaunchable
from shapetune.devices.python_kernel import load_function
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.problem.shapes import bind_named
from shapetune.spec.recipe import Binary, Unit
from shapetune.tuning.outcome import Rejection
from shapetune.verify.guards import Regions
from shapetune.verify.inputs import Pattern, Values, large_magnitude
from shapetune.verify.set_trial import bind, make_trial
from tests.kernels import on_the_host
from tests.sets import GPU


def in_parallel(function, items):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


class Emulator(HostMemory):
    def bind(self, binary, call, arrays, constants):
        return on_the_host.bind(binary, call, arrays)

    def synchronize(self):
        pass


class Rig:
    """`cpu` runs C. `emulated` runs CUDA on the host, and `cuda` on a GPU."""

    def __init__(self, name):
        self.name, self._binaries = name, {}
        self.properties = GPU if name == "emulated" else identity.hardware_at(0 if name == "cuda" else None).properties
        if name == "cuda":
            from shapetune.devices.cuda.device import CudaDevice

            self.device = CudaDevice(self._support("cuda", "cuda/support.cu"), 0)
        else:
            self.device = CpuDevice(self._support("c", "cpu/support.c")) if name == "cpu" else Emulator()

    def problem(self, kernel_set, **named):
        return bind_named(kernel_set, self.properties, named)

    def programs(self, problem, names):
        """Name -> binary and call, without those that the device could not launch."""
        resolved = {name: resolve(problem.kernel_set.candidates[name], problem) for name in names}
        self.build(unit for unit, _ in resolved.values())
        programs = {name: (self._binaries[unit], call) for name, (unit, call) in resolved.items()}
        return {name: program for name, program in programs.items() if not why_unlaunchable(*program, self.properties)}

    def check(self, problem, names, large=False):
        """Name -> what the workers' checker has against it."""
        regions = Regions(self.device, problem.layout.arrays)
        unit, call = resolve(problem.reference, problem)
        reference = self._bound(Binary.of_source(unit), call, problem, regions)
        trial_on = partial(make_trial, self.device, regions, problem.layout, reference)
        trials = [trial_on(Values())]
        magnitude = large_magnitude(array.dtype for array in problem.layout.arrays if array.is_output)
        trials += [trial_on(Values(Pattern.LARGE, magnitude), trials[0].summary)] if large else []
        faults = {}
        # Those that would do just the same here are checked once.
        for program, name in {program: name for name, program in self.programs(problem, names).items()}.items():
            try:
                for trial in trials:
                    trial.check(self._bound(*program, problem, regions))
            except (Rejection, RuntimeError) as error:
                faults[name] = str(error)
        return faults

    def kernels(self, problem, names, inputs, regions=None):
        """Name -> a function that runs it on the device's copy of `inputs`."""
        regions = regions or Regions(self.device, problem.layout.arrays)
        for region in regions.arguments:
            if region.array.is_input:
                values = inputs[region.array.name].astype(region.values.dtype, order="C", copy=False)
                with region.writing() as elements:
                    (self.device.upload if isinstance(values, np.ndarray) else self.device.copy)(elements, values)
        return {n: self._bound(*p, problem, regions).kernel for n, p in self.programs(problem, names).items()}

    def results(self, problem, names, **inputs):
        """Name -> its one output for these NumPy arrays, as float64."""
        regions, found = Regions(self.device, problem.layout.arrays), {}
        (output,) = (region.values for region in regions.arguments if region.array.is_output)
        with np.errstate(all="ignore"):
            for name, kernel in self.kernels(problem, names, inputs, regions).items():
                self.device.fill(output, 0x55)
                kernel()
                found[name] = self.device.download(output.reshape(-1)).reshape(output.shape).astype(np.float64)
        return found

    def build(self, units):
        units = sorted(set(units) - self._binaries.keys(), key=lambda unit: (unit.source, unit.types, unit.macros))
        batches = {}
        for index, unit in enumerate(units):
            if unit.language == "python":
                self._binaries[unit] = Binary.of_source(unit)
            elif self.name == "emulated":
                batches.setdefault(index * os.cpu_count() // len(units), []).append(unit)
            else:
                batches.setdefault(replace(unit, macros=()) if unity.can_share(unit) else unit, []).append(unit)
        for batch, binaries in zip(batches.values(), in_parallel(self._compile, batches.values()), strict=True):
            self._binaries.update(zip(batch, binaries, strict=True))

    def _bound(self, binary, call, problem, regions):
        is_python = binary.language == "python"
        function = load_function(binary.code.decode(), binary.symbols[0], self.device.xp) if is_python else None
        on = [*regions.arguments, *regions.scratch(call.scratch)]
        return bind(self.device, binary, function, call, problem.layout, on)

    def _support(self, language, file):
        return self._compile([Unit(language, resources.files("shapetune.devices").joinpath(file).read_text(), ())])[0]

    def _compile(self, batch):
        if self.name == "cuda":
            return [nvrtc.compile_unit(batch[0], nvrtc.architecture(self.properties.compute_capability))]
        return (cc if self.name == "cpu" else on_the_host).compile_units(batch)


rig_named = cache(Rig)
