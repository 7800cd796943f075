"""Loading and launching cubins, for workers and the SDK alike. It takes only the driver."""

import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from ctypes import addressof, byref, c_void_p, create_string_buffer
from functools import cache, partial
from typing import Any

from shapetune.devices.cpu.launcher import scalar_value
from shapetune.devices.cuda import driver
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Arrays, Binary, Call, Scalar, Step

# Takes a stream, and then an array's address or a scalar's value for each of the names that it was bound to.
Launch = Callable[[Sequence[Any]], None]
# A CUlaunchConfig is the grid, the block and the shared bytes; then the stream, and attributes, of which we have none.
_SIZES, _STREAM = struct.Struct("7I4x"), "P16x"
_FLOAT_FORMATS = {"float32": "f", "float64": "d"}
_constants_in_use = threading.Lock()


@cache
def load(binary: Binary, ordinal: int, owner: object = None) -> int:
    """The module. Each `owner` gets a copy of its own."""
    with driver.using(ordinal):
        return driver.load_module(binary.code)


class CudaCall:
    """A cubin at one shape, loaded on the current GPU. `constants` has the bytes of each constant array."""

    def __init__(self, binary: Binary, call: Call, constants: Mapping[str, int], owner: object = None) -> None:
        self._ordinal = driver.current_ordinal()
        self._for_owner = partial(CudaCall, binary, call, constants)
        self._zeroed = {array.name: array.nbytes for array in call.scratch if array.role == "zeroed"}
        module = load(binary, self._ordinal, owner)
        self._constants: dict[str, tuple[int, int]] = {}
        for name, nbytes in constants.items():
            if symbol := driver.module_global(module, name):
                if nbytes > symbol[1]:
                    raise ValueError(f"{name} takes {nbytes} bytes, but its symbol holds {symbol[1]}")
                self._constants[name] = symbol[0], nbytes

        self._steps: list[tuple[int, Step]] = []
        for name, step in zip(binary.symbols, call.steps, strict=True):
            function = driver.module_function(module, name)
            sizes = driver.parameter_sizes(function)
            args = tuple(arg for arg in step.args if len(step.args) == len(sizes) or arg not in self._constants)
            _match_parameters(name, sizes, args)
            if step.shared:
                driver.allow_shared(function, step.shared)
            self._steps.append((function, Step(args, step.grid, step.block, step.shared)))

    def bind(self, names: Sequence[str]) -> Launch:
        """The whole call, from any thread and on any stream. `names` has every array, and the scalars that vary."""
        if not self._constants:
            return self.bind_launches(names)
        by_stream: dict[object, tuple[Launch, Launch]] = {}

        def launch(values: Sequence[Any]) -> None:
            # Constant memory belongs to the module, so streams that may overlap each get their own.
            stream = values[0]
            owner = (stream, threading.get_ident()) if stream == driver.PER_THREAD_STREAM else stream or None
            with driver.using(self._ordinal), _constants_in_use:
                if owner not in by_stream:
                    own = self._for_owner(owner)
                    by_stream[owner] = own.bind_constants(names), own.bind_launches(names)
                for part in by_stream[owner]:
                    part(values)

        return launch

    def bind_constants(self, names: Sequence[str]) -> Launch:
        """The copies into constant memory."""
        copies = [(1 + names.index(name), *symbol) for name, symbol in self._constants.items()]

        def copy(values: Sequence[Any]) -> None:
            for place, address, nbytes in copies:
                driver.call("cuMemcpyDtoDAsync_v2", address, values[place], nbytes, values[0])

        return copy

    def bind_launches(self, names: Sequence[str]) -> Launch:
        """All but those copies."""
        steps = [_bind_step(function, step, names, self._ordinal) for function, step in self._steps]
        zeroed = [(1 + names.index(name), nbytes) for name, nbytes in self._zeroed.items()]
        if len(steps) == 1 and not zeroed:
            return steps[0]

        def launch(values: Sequence[Any]) -> None:
            for place, nbytes in zeroed:
                with driver.using(self._ordinal):
                    driver.call("cuMemsetD8Async", values[place], 0, nbytes, values[0])
            for step in steps:
                step(values)

        return launch


class CudaKernel:
    """A call bound to CuPy arrays, on the default stream."""

    def __init__(self, binary: Binary, call: Call, arrays: Arrays, constants: Sequence[str]) -> None:
        loaded = CudaCall(binary, call, {name: arrays[name].nbytes for name in constants})
        self._arrays = arrays  # which must outlive their addresses
        values = [0, *(array.data.ptr for array in arrays.values())]
        self.load_constants = partial(loaded.bind_constants(list(arrays)), values)
        self.launch = partial(loaded.bind_launches(list(arrays)), values)

    def __call__(self) -> None:
        self.load_constants()
        self.launch()


def _bind_step(function: int, step: Step, names: Sequence[str], ordinal: int) -> Launch:
    """One buffer holds the launch's configuration, the values that vary, and the other scalars. So a launch is one
    `pack_into` and one call of the driver, which has copied the buffer by the time that it returns."""
    scalars = {arg.name: arg for arg in step.args if isinstance(arg, Scalar)}
    arrays = {arg for arg in step.args if isinstance(arg, str)}
    layout, offsets, as_bytes = _STREAM, {}, []
    for place, name in enumerate(names, 1):
        if name not in scalars:
            code = "P" if name in arrays else "?"  # which takes any value
        elif not (code := _FLOAT_FORMATS.get(scalars[name].dtype, "")):
            code = f"{DTYPES[scalars[name].dtype].size}s"
            as_bytes.append((place, scalars[name]))
        layout += code
        offsets[name] = _SIZES.size + struct.calcsize(layout) - struct.calcsize(code)
    varying = struct.Struct(layout)

    template = _SIZES.pack(*(*step.grid, 1, 1)[:3], *(*step.block, 1, 1)[:3], step.shared) + bytes(varying.size)
    places = []
    for arg in step.args:
        if isinstance(arg, Scalar) and arg.name not in offsets:
            places.append(len(template))
            template += scalar_value(arg, {}).tobytes()
        else:
            places.append(offsets[arg if isinstance(arg, str) else arg.name])

    def new_buffer() -> tuple[Callable[..., None], Callable[[], int]]:
        buffer = create_string_buffer(template)
        parameters = (c_void_p * len(places))(*(addressof(buffer) + place for place in places))
        start = partial(driver.unchecked("cuLaunchKernelEx"), byref(buffer), c_void_p(function), parameters, None)
        return partial(varying.pack_into, buffer, _SIZES.size), start

    idle = [new_buffer()]  # a thread takes one for as long as its launch lasts

    def launch(values: Sequence[Any]) -> None:
        try:
            fill, start = taken = idle.pop()
        except IndexError:
            fill, start = taken = new_buffer()
        fill(*values)
        if start():
            with driver.using(ordinal):  # a new thread has no current context
                driver.check(start(), f"the launch at grid {step.grid}, block {step.block}, shared {step.shared}")
        idle.append(taken)

    def convert_and_launch(values: Sequence[Any]) -> None:
        converted = list(values)
        for place, scalar in as_bytes:
            converted[place] = scalar_value(scalar, {scalar.name: values[place]}).tobytes()
        launch(converted)

    return convert_and_launch if as_bytes else launch


def _match_parameters(symbol: str, sizes: list[int], args: Sequence[str | Scalar]) -> None:
    """The driver takes arguments on trust, and reads whatever lies past a short one."""
    names = [arg if isinstance(arg, str) else arg.name for arg in args]
    if len(args) != len(sizes):
        raise TypeError(f"{symbol} takes {len(sizes)} arguments, but is given {len(args)}: {', '.join(names)}")
    for name, size, arg in zip(names, sizes, args, strict=True):
        given = 8 if isinstance(arg, str) else DTYPES[arg.dtype].size
        if given != size:
            raise TypeError(f"{symbol} takes {size} bytes for {name}, but its dtype in the set has {given}")
