"""The double of `cupy`. What is defined here has CuPy's signature, and NumPy's functions stand in for the rest."""

import ctypes
import functools
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from tests.devices.double import machine

__name__ = "cupy"
_allocators = threading.local()


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(machine.MESSAGES[status])
        self.status = status


@contextmanager
def _runtime():
    """The current context. As in CUDA's runtime, a thread that has none opens GPU 0."""
    try:
        if not machine.thread.contexts:
            machine.thread.contexts.append(machine.primary_context(0))
        yield machine.current()
    except machine.Failure as failure:
        raise CUDARuntimeError(failure.status) from None


def getDevice():
    return machine.thread.contexts[-1].ordinal if machine.thread.contexts else 0


def memcpy2D(dst, dpitch, src, spitch, width, height, kind):
    def rows(address, pitch):
        return np.ndarray((height, width), np.uint8, _at(address, (height - 1) * pitch + width), 0, (pitch, 1))

    assert kind == cuda.runtime.memcpyDeviceToHost
    Stream.null.synchronize()
    rows(dst, dpitch)[...] = rows(src, spitch)


def _at(address, nbytes):
    return (ctypes.c_char * nbytes).from_address(address)


class Device:
    __hash__ = None

    def __init__(self, device=None):
        self.id = getDevice() if device is None else int(device)

    def __enter__(self):
        self._previous = getDevice()
        self.use()
        return self

    def __exit__(self, *_):
        Device(self._previous).use()

    def use(self):
        try:
            machine.thread.contexts[-1:] = [machine.primary_context(self.id)]
        except machine.Failure as failure:
            raise CUDARuntimeError(failure.status) from None


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr = 0
        if not null:
            with _runtime() as context:
                self.ptr = machine.Stream(context, blocking=not non_blocking).handle

    @classmethod
    def from_external(cls, obj):
        stream = cls(null=True)
        stream.ptr = obj.__cuda_stream__()[1]
        return stream

    def __enter__(self):
        machine.thread.streams.setdefault(getDevice(), [Stream.null]).append(self)
        return self

    def __exit__(self, *_):
        machine.thread.streams[getDevice()].pop()

    def use(self):
        machine.thread.streams.setdefault(getDevice(), [Stream.null])[-1] = self
        return self

    def synchronize(self):
        with _runtime() as context:
            context.wait([context.stream(self.ptr)])

    def is_capturing(self):
        return bool(self.ptr) and machine.behind(self.ptr).captured is not None

    def begin_capture(self, mode=None):
        stream = machine.behind(self.ptr)
        stream.captured, stream.is_broken = [], False

    def end_capture(self):
        stream = machine.behind(self.ptr)
        captured, stream.captured = stream.captured, None
        if stream.is_broken:
            raise CUDARuntimeError(machine.IN_CAPTURE)
        return _Graph(captured)


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return machine.thread.streams.get(getDevice() if device_id == -1 else device_id, [Stream.null])[-1]


class _Graph:
    def __init__(self, captured):
        self._captured = captured

    def launch(self, stream=None):
        with _runtime() as context:
            for work in self._captured:
                context.stream((stream or get_current_stream()).ptr).queue(work)


class Event:
    def record(self, stream=None):
        self._stream = stream or get_current_stream()

    def synchronize(self):
        self._stream.synchronize()


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self.device_id, self._owner = ptr, size, device_id, owner


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


class MemoryPool:
    """It keeps nothing."""

    def malloc(self, size):
        with _runtime() as context:
            try:
                block = context.allocate(size)
            except machine.Failure:
                raise OutOfMemoryError(size, context.used_bytes) from None
        return MemoryPointer(UnownedMemory(block.ctypes.data, size, block, context.ordinal), 0)

    def free_all_blocks(self, stream=None):
        pass

    def free_bytes(self):
        return 0


def get_default_memory_pool():
    return MemoryPool()


def get_allocator():
    return getattr(_allocators, "current", None) or MemoryPool().malloc


@contextmanager
def using_allocator(allocator=None):
    previous, _allocators.current = getattr(_allocators, "current", None), allocator
    try:
        yield
    finally:
        _allocators.current = previous


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    """`_host` is a NumPy view of the memory, which does not keep it alive."""

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        self.data = memptr or get_allocator()(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        memory = self.data.mem
        self._host = np.ndarray(shape, dtype, _at(memory.ptr, memory.size), self.data.ptr - memory.ptr, strides, order)
        self.base = None

    @property
    def device(self):
        return Device(self.data.device_id)

    def get(self, stream=None, order="C", out=None, blocking=True):
        (stream or get_current_stream()).synchronize()
        return self._host.copy()

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags"):
            return getattr(self._host, name)
        if name in ("T", "real", "imag"):
            return self._view(getattr(self._host, name))
        if name in ("item", "tolist", "tobytes"):
            return getattr(self.get(), name)
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(_apply, getattr(np.ndarray, name), self)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _apply(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return _apply(function, *args, **kwargs)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return _apply(np.ndarray.__getitem__, self, index if any(i is ... for i in index) else (*index, ...))

    def __setitem__(self, index, value):
        _apply(np.ndarray.__setitem__, self, index, value)

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def _view(self, host):
        view = object.__new__(ndarray)
        view._host, view.base = host, self if self.base is None else self.base
        view.data = self.data + (host.ctypes.data - self.data.ptr if host.size else 0)
        return view


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    host = obj._host if isinstance(obj, ndarray) else np.array(obj, dtype)
    return _apply(np.array, obj, dtype) if isinstance(obj, ndarray) else _apply(lambda: host)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return a if isinstance(a, ndarray) and dtype in (None, a.dtype) else array(a, dtype)


_VIEWS = {"__getitem__", "reshape", "view", "ravel", "transpose", "squeeze", "swapaxes", "broadcast_to"}
_IN_PLACE = {"__setitem__", "fill", "copyto", "at", "sort"}
_BLAS = {"matmul", "dot", "einsum", "tensordot"}


def _apply(function, *args, **kwargs):
    """NumPy's function, as work on the current stream."""
    arrays = []

    def on_host(value):
        if isinstance(value, np.ndarray) and value.ndim and function.__name__ not in ("__getitem__", "__setitem__"):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if isinstance(value, ndarray):
            arrays.append(value)
            return value._host
        return type(value)(map(on_host, value)) if type(value) in (list, tuple) else value

    name, out = function.__name__, kwargs.get("out")
    run = functools.partial(function, *on_host(args), **{key: on_host(value) for key, value in kwargs.items()})
    if name in _VIEWS and (host := run()).base is not None and _is_within(host, arrays[0].data.mem):
        return arrays[0]._view(host)
    with _runtime() as context, np.errstate(all="ignore"):
        if any(array.data.device_id != context.ordinal for array in arrays):
            raise ValueError("The device where the array resides is different from the current device")
        stream = context.stream(get_current_stream().ptr)
        if name in _BLAS and stream.captured is not None:
            raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
        nanoseconds = machine.moving(sum(array.nbytes for array in arrays))
        if out is not None or (name in _IN_PLACE and function is not np.sort):
            stream.queue(lambda: (run(), nanoseconds)[1])
            return out[0] if isinstance(out, tuple) else out
        if not isinstance(first := run(), np.ndarray | np.generic):
            return first
        result = ndarray(first.shape, first.dtype)
        target, again = result._host, stream.captured is not None
        stream.queue(lambda: np.copyto(target, run() if again else first) or nanoseconds)
        return result


def _is_within(host, memory):
    return not host.size or memory.ptr <= host.ctypes.data < memory.ptr + memory.size


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    found = getattr(np, name)
    is_plain = isinstance(found, type) or not callable(found) or name in ("result_type", "can_cast")
    return found if is_plain else functools.partial(_apply, found)


def _default_rng(seed=None):
    generator = np.random.default_rng(seed)
    return SimpleNamespace(random=functools.partial(_apply, generator.random))


random = SimpleNamespace(default_rng=_default_rng)
cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    MemoryPointer=MemoryPointer,
    MemoryPool=MemoryPool,
    Stream=Stream,
    UnownedMemory=UnownedMemory,
    get_allocator=get_allocator,
    get_current_stream=get_current_stream,
    using_allocator=using_allocator,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError, getDevice=getDevice, memcpy2D=memcpy2D, memcpyDeviceToHost=2
    ),
)
