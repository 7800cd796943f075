"""The state behind the double's driver and its CuPy: contexts, memory, streams and the scripted clock.

Work runs as soon as it is queued. Each stream has a clock, in nanoseconds, which says when that work would have ended.
"""

import random
import threading
import weakref
from itertools import count

import numpy as np

from tests.devices.double import settings

INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE, INVALID_IMAGE, INVALID_CONTEXT = 1, 2, 101, 200, 201
INVALID_HANDLE, NOT_FOUND, ILLEGAL_ADDRESS, MISALIGNED, LAUNCH_FAILED, IN_CAPTURE = 400, 500, 700, 716, 719, 900
MESSAGES = {
    INVALID_VALUE: "invalid argument",
    OUT_OF_MEMORY: "out of memory",
    46: "CUDA-capable device(s) is/are busy or unavailable",
    INVALID_DEVICE: "invalid device ordinal",
    INVALID_IMAGE: "device kernel image is invalid",
    INVALID_CONTEXT: "invalid device context",
    INVALID_HANDLE: "invalid resource handle",
    NOT_FOUND: "named symbol not found",
    ILLEGAL_ADDRESS: "an illegal memory access was encountered",
    MISALIGNED: "misaligned address",
    LAUNCH_FAILED: "unspecified launch failure",
    IN_CAPTURE: "operation not permitted when stream is capturing",
}
LAUNCH_NANOSECONDS, BYTES_A_NANOSECOND = 2000, 100
_ALIGNMENT = 512
handles = {}
contexts = {}
lock = threading.RLock()  # the emulator runs one kernel at a time
_numbers = count(0x1000, 16)


class Failure(Exception):
    def __init__(self, status):
        super().__init__(MESSAGES[status])
        self.status = status


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.streams, self.capture_mode = [], {}, 0


thread = _Thread()


def restart():
    contexts.clear()
    handles.clear()
    thread.__init__()


def handle_for(thing):
    handles[number := next(_numbers)] = thing
    return number


def behind(handle):
    if handle not in handles:
        raise Failure(INVALID_HANDLE)
    return handles[handle]


def primary_context(ordinal):
    if not 0 <= ordinal < settings().devices:
        raise Failure(INVALID_DEVICE)
    with lock:
        if ordinal not in contexts:
            if settings().take("failed_opens"):
                raise Failure(settings().open_status)
            settings().opens[ordinal] += settings().apply_here()
            contexts[ordinal] = Context(ordinal)
    return contexts[ordinal]


def current():
    if not thread.contexts:
        raise Failure(INVALID_CONTEXT)
    if thread.contexts[-1].sticky:
        raise Failure(thread.contexts[-1].sticky)
    return thread.contexts[-1]


class Context:
    def __init__(self, ordinal):
        self.ordinal, self.handle = ordinal, handle_for(self)
        self.sticky = self.used_bytes = 0
        self.earliest = 0.0  # at which work that is queued now can start
        self.streams = []
        self.default_stream = Stream(self, blocking=True)
        self.on_wait = None
        self._random = random.Random(0)

    @property
    def free_bytes(self):
        return max(settings().memory_bytes - settings().taken_bytes - self.used_bytes, 0)

    def allocate(self, nbytes):
        """Bytes, which hold rubbish until they are written and again once they are freed."""
        is_chosen = nbytes >= settings().failed_allocation_bytes
        if nbytes > self.free_bytes or (is_chosen and settings().take("failed_allocations")):
            raise Failure(OUT_OF_MEMORY)
        spacious = np.full(nbytes + _ALIGNMENT, 0xCD, np.uint8)
        block = np.frombuffer(memoryview(spacious)[-spacious.ctypes.data % _ALIGNMENT :][:nbytes], np.uint8)
        self.used_bytes += nbytes
        graphs = [stream.captured for stream in self.streams if stream.captured is not None]
        weakref.finalize(block, self._free, nbytes, spacious, graphs).atexit = False
        return block

    def stream(self, handle):
        stream = behind(handle) if handle and handle > 2 else self.default_stream
        if stream.context is not self:
            raise Failure(INVALID_HANDLE)
        return stream

    def refuse_in_capture(self, streams):
        if capturing := [stream for stream in streams if stream.captured is not None]:
            for stream in capturing:
                stream.is_broken = True
            raise Failure(IN_CAPTURE)

    def wait(self, streams):
        self.refuse_in_capture(streams)
        if self.sticky:
            raise Failure(self.sticky)
        if self.on_wait:
            self.on_wait()
        # The host comes back at no particular point of the events' tick.
        self.earliest = max(self.earliest, *(stream.clock for stream in streams)) + self._random.uniform(5000, 9096)

    def _free(self, nbytes, spacious, graphs):
        self.used_bytes -= nbytes
        for graph in graphs:  # it was allocated in a capture, and is another's by the time of a replay
            graph[:] = [step for work in graph for step in (work, lambda: spacious.fill(0xCD))]


class Stream:
    def __init__(self, context, blocking):
        self.context, self.blocking, self.handle = context, blocking, handle_for(self)
        self.clock, self.captured, self.is_broken = 0.0, None, False
        context.streams.append(self)

    def queue(self, work):
        """`work` returns its nanoseconds."""
        if self.captured is not None:
            self.captured.append(work)
            return
        context = self.context
        before = [self, context.default_stream] if self.blocking else [self]
        if self is context.default_stream:
            before = [stream for stream in context.streams if stream.blocking]
        with lock:
            self.clock = max(context.earliest, *(stream.clock for stream in before))
            self.clock += work() or 0


def moving(nbytes):
    return LAUNCH_NANOSECONDS + nbytes / BYTES_A_NANOSECOND
