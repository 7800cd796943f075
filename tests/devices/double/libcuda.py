"""The double of libcuda.so.1. Each function is called through ctypes, with the prototype that cuda.h gives it."""

import ctypes
import math
import re
import struct
import traceback
from ctypes import c_float, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from tests.devices.double import cubins, machine, settings
from tests.devices.double.machine import Failure, behind, current, handle_for, thread

_SHARED_BYTES, _LANES = 232448, 256
_ATTRIBUTES = {
    "MAX_THREADS_PER_BLOCK": 1024,
    "WARP_SIZE": 32,
    "MULTIPROCESSOR_COUNT": 2,
    "L2_CACHE_SIZE": 2**20,
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": _SHARED_BYTES,
}
_NUMBERS = {"size_t": c_size_t, "unsigned int": c_uint, "unsigned char": ctypes.c_ubyte, "CUdeviceptr": c_uint64}
_NUMBERS |= dict.fromkeys(["int", "CUdevice", "CUresult", "CUdevice_attribute", "CUfunction_attribute"], c_int)
_TEXTS = {status: ctypes.create_string_buffer(text.encode()) for status, text in machine.MESSAGES.items()}


@cache
def header():
    from cuda import pathfinder

    return Path(pathfinder.find_nvidia_header_directory("cudart"), "cuda.h").read_text()


@cache
def constant(name):
    return int(re.search(rf"{name} += (\w+)", header())[1], 0)


def prototype(name):
    declared = re.search(rf"CUresult CUDAAPI {name.removesuffix('_v2')}\(([^)]*)\)", header())[1]
    kinds = [" ".join(parameter.split()[:-1]) for parameter in declared.split(",") if parameter != "void"]
    is_pointer = ["*" in parameter for parameter in declared.split(",")]
    return tuple(c_void_p if is_pointer[i] else _NUMBERS.get(kind, c_void_p) for i, kind in enumerate(kinds))


@cache
def _callback(name):
    function = globals()[name]

    def answer(*args):
        try:
            function(*args)
        except Failure as failure:
            return failure.status
        except BaseException:  # which ctypes would turn into success
            traceback.print_exc()
            return 999
        return 0

    return ctypes.CFUNCTYPE(c_int, *prototype(name))(answer)


class Library:
    def __getitem__(self, name):
        if name not in globals():
            raise AttributeError(name)
        return ctypes.CFUNCTYPE(c_int)(ctypes.cast(_callback(name), c_void_p).value)


def _put(address, kind, value):
    kind.from_address(address).value = value


def cuInit(flags):
    pass


def cuDriverGetVersion(version):
    _put(version, c_int, settings().driver_version)


def cuGetErrorString(status, text):
    _put(text, c_void_p, ctypes.addressof(_TEXTS[status]) if status in _TEXTS else None)


def cuDeviceGetCount(number):
    _put(number, c_int, settings().devices)


def cuDeviceGet(device, ordinal):
    if not 0 <= ordinal < settings().devices:
        raise Failure(machine.INVALID_DEVICE)
    _put(device, c_int, ordinal)


def cuDeviceGetName(name, size, device):
    _put(name, ctypes.c_char * size, b"Test double")


def cuDeviceGetUuid_v2(uuid, device):
    # Of this session alone, so that its locks are too.
    ctypes.memmove(uuid, struct.pack("QQ", (cubins.double.folder / "settings").stat().st_ino, device), 16)


def cuDeviceGetAttribute(value, attribute, device):
    (found,) = (number for name, number in _ATTRIBUTES.items() if constant(f"CU_DEVICE_ATTRIBUTE_{name}") == attribute)
    _put(value, c_int, found)


def cuDeviceTotalMem_v2(nbytes, device):
    _put(nbytes, c_size_t, settings().memory_bytes)


def cuDevicePrimaryCtxRetain(context, device):
    _put(context, c_void_p, machine.primary_context(device).handle)


def cuCtxPushCurrent_v2(context):
    thread.contexts.append(behind(context))


def cuCtxPopCurrent_v2(context):
    _put(context, c_void_p, thread.contexts.pop().handle)


def cuCtxGetDevice(device):
    _put(device, c_int, current().ordinal)


def cuCtxSynchronize():
    current().wait(current().streams)


def cuStreamSynchronize(stream):
    current().wait([current().stream(stream)])


def cuStreamIsCapturing(stream, status):
    _put(status, c_int, (behind(stream) if stream and stream > 2 else current().default_stream).captured is not None)


def cuThreadExchangeStreamCaptureMode(mode):
    held = c_int.from_address(mode)
    held.value, thread.capture_mode = thread.capture_mode, held.value


def cuMemGetInfo_v2(free, total):
    _put(free, c_size_t, current().free_bytes)
    _put(total, c_size_t, settings().memory_bytes)


def cuMemHostAlloc(address, nbytes, flags):
    current()
    _put(address, c_void_p, ctypes.addressof(behind(handle_for(ctypes.create_string_buffer(b"\xcd" * nbytes)))))


def cuMemsetD8Async(target, byte, nbytes, stream):
    current().stream(stream).queue(lambda: ctypes.memset(target, byte, nbytes) and machine.moving(nbytes))


def cuMemcpyDtoDAsync_v2(target, source, nbytes, stream):
    current().stream(stream).queue(lambda: ctypes.memmove(target, source, nbytes) and machine.moving(2 * nbytes))


def cuMemcpyHtoD_v2(target, source, nbytes):
    cuMemcpyDtoDAsync_v2(target, source, nbytes, None)
    cuStreamSynchronize(None)


cuMemcpyDtoH_v2 = cuMemcpyHtoD_v2


def cuEventCreate(event, flags):
    _put(event, c_void_p, handle_for(SimpleNamespace(context=current())))


def cuEventRecord(event, stream):
    queue = current().stream(stream)
    queue.queue(lambda: 1000)
    behind(event).time = queue.clock


def cuEventElapsedTime(milliseconds, start, stop):
    current()
    tick = settings().tick_nanoseconds
    _put(milliseconds, c_float, (behind(stop).time // tick - behind(start).time // tick) * tick / 1e6)


def cuStreamWaitEvent(stream, event, flags):
    queue = current().stream(stream)
    queue.clock = max(queue.clock, behind(event).time)


def cuCtxRecordEvent(context, event):
    behind(context).refuse_in_capture(behind(context).streams)
    behind(event).time = max(stream.clock for stream in behind(context).streams)


def cuCtxWaitEvent(context, event):
    behind(context).refuse_in_capture(behind(context).streams)
    behind(context).earliest = max(behind(context).earliest, behind(event).time)


def cuModuleLoadData(module, image):
    context, loaded = current(), cubins.load(image)
    if not loaded or (ctypes.string_at(image, 4) == b"\x7fELF" and settings().take("failed_loads")):
        raise Failure(machine.INVALID_IMAGE)
    functions = {name: handle_for((context, function)) for name, function in loaded[0].items()}
    _put(module, c_void_p, handle_for(SimpleNamespace(functions=functions, variables=loaded[1])))


def _named(table, name):
    if (found := table.get(ctypes.string_at(name).decode())) is None:
        raise Failure(machine.NOT_FOUND)
    return found


def cuModuleGetFunction(function, module, name):
    _put(function, c_void_p, _named(behind(module).functions, name))


def cuModuleGetGlobal_v2(address, size, module, name):
    found = _named(behind(module).variables, name)
    _put(address, c_uint64, found[0])
    _put(size, c_size_t, found[1])


def cuFuncGetParamInfo(function, index, offset, size):
    sizes = behind(function)[1].sizes
    if index >= len(sizes):
        raise Failure(machine.INVALID_VALUE)
    _put(size, c_size_t, sizes[index])


def cuFuncGetAttribute(value, attribute, function):
    assert attribute == constant("CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES")
    _put(value, c_int, behind(function)[1].most_shared)


def cuFuncSetAttribute(function, attribute, value):
    assert attribute == constant("CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES")
    if value > _SHARED_BYTES:
        raise Failure(machine.INVALID_VALUE)
    behind(function)[1].most_shared = value


def cuLaunchKernelEx(config, function, parameters, extra):
    *sizes, stream, attributes, count = struct.unpack("7IPPI", ctypes.string_at(config, struct.calcsize("7IPPI")))
    assert (attributes, count) == (0, 0)
    cuLaunchKernel(function, *sizes, stream, parameters, extra)


def cuLaunchKernel(handle, *rest):
    *sizes, stream, parameters, extra = rest
    assert not extra
    context, (owner, function) = current(), behind(handle)
    if owner is not context:
        raise Failure(machine.INVALID_HANDLE)
    if not all(sizes[:6]) or math.prod(sizes[3:6]) > 1024 or sizes[6] > function.most_shared:
        raise Failure(machine.INVALID_VALUE)
    places = (c_void_p * len(function.sizes)).from_address(parameters) if function.sizes else ()
    values = [ctypes.string_at(*pair) for pair in zip(places, function.sizes, strict=True)]
    threads = math.prod(sizes[:6])

    def work():
        if settings().take("launches_until_sticky") and not settings().launches_until_sticky:
            context.sticky = machine.ILLEGAL_ADDRESS
        if script := _SCRIPTED.get(function.name):
            cycles = script(context, threads, *(int.from_bytes(value, "little") for value in values))
        else:
            arguments, spent = (ctypes.c_char_p * len(values))(*values), ctypes.c_longlong()
            if fault := function.launch(arguments, (c_uint * 8)(*sizes, 0), ctypes.byref(spent)):
                context.sticky = _FAULTS.get(fault, machine.LAUNCH_FAILED)
            cycles = spent.value / min(threads, _LANES)
        return machine.LAUNCH_NANOSECONDS + 1000 * cycles / settings().megahertz / (1 - settings().other_process_share)

    context.stream(stream).queue(work)


def _hold_stream(context, threads, address, ticket, cycles):
    flags = (c_uint32 * 2).from_address(address)

    def give_up_unless_released():
        context.on_wait = None
        if flags[0] != ticket:
            flags[1] = ticket

    context.on_wait = give_up_unless_released
    return 0


def _spin(context, threads, address, cycles, gap):
    nanoseconds, share = 1000 * cycles / settings().megahertz, settings().other_process_share
    (c_uint64 * 3).from_address(address)[:] = cycles, int(nanoseconds), int(nanoseconds * share / (1 - share))
    return cycles


_FAULTS = {b"an illegal address": machine.ILLEGAL_ADDRESS, b"a misaligned access": machine.MISALIGNED}
# The timer's PTX, and the one kernel that is there only to take long. Each gives its cycles.
_SCRIPTED = {
    "do_nothing": lambda context, threads: 0,
    "evict": lambda context, threads, buffer, count: count / 8,
    "hold_stream": _hold_stream,
    "spin": _spin,
    "multiply_add": lambda context, threads, sink, factor, rounds: 8 * rounds * threads / _LANES,
}
