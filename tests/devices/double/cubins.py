"""Cubins that carry the same kernels built for the emulator, and loading them."""

import ctypes
import json
import re
import struct
import subprocess
import sys
from dataclasses import dataclass, replace
from itertools import count

from shapetune.devices.cpu import cc, launcher
from shapetune.spec.recipe import Binary
from tests.devices import double
from tests.devices.double import triton_cubins
from tests.kernels import on_the_host

_FLAGS = [*on_the_host.FLAGS, "-std=c++20", "-fsanitize-coverage=trace-pc"]
_TRAILER = struct.Struct("8sQQ")  # a mark, then the sizes of the index and of the library
_MARK = b"emulated"
_serials = count()


def precompile_header():
    (header := double.folder / "prelude.h").write_text('#include "module.h"\n')
    subprocess.run([*cc.command("c++"), *_FLAGS, f"-I{on_the_host.HOST}", "-xc++-header", header], check=True)


def with_host_code(compile_unit):
    def compile_both(unit, *args, **kwargs):
        binary = compile_unit(unit, *args, **kwargs)
        source = on_the_host.host_source(unit)
        entries = dict(zip(binary.symbols, (entry.name for entry in unit.entries), strict=True))
        entries = entries or {name: name for name in re.findall(r"^KERNEL (\w+)", source, re.MULTILINE)}
        constants = re.findall(r"__constant__ [\w ]+ (\w+)\[", source)
        for number, name in enumerate(entries.values()):
            source += f"""
EXPORT const int *sizes_{number}() {{ return host::parameter_sizes({name}); }}
EXPORT const char *launch_{number}(void **args, unsigned *sizes, long long *spent) {{
    return host::guarded_launch([](void **args) {{ host::call({name}, args); }}, args, sizes, spent);
}}"""
        source += "".join(
            f"\nEXPORT size_t global_{n}(void **at) {{ *at = {n}; return sizeof {n}; }}" for n in constants
        )
        # The device's own kernels go over every array, so they are worth optimising.
        flags = [*_FLAGS, "-include", str(double.folder / "prelude.h"), *([] if unit.entries else ["-O1"])]
        index, library = {"functions": list(entries), "globals": constants}, b""
        try:
            library = on_the_host.library(source, flags)
        except AssertionError as error:
            index["error"] = str(error)
        code = carrying(binary.code, index, library)
        return replace(binary, code=code, digest=Binary.of("cuda", code, ()).digest)

    return compile_both


def carrying(cubin, index, library=b""):
    text = json.dumps(index).encode()
    return cubin[: _elf_size(cubin)] + _TRAILER.pack(_MARK, len(text), len(library)) + text + library


@dataclass
class Function:
    name: str
    sizes: list
    launch: object = None  # None where it is scripted
    most_shared: int = 48 * 1024


def load(address):
    """Name -> function, and name -> a variable's address and size. None if it is no image that we can run."""
    if ctypes.string_at(address, 4) != b"\x7fELF":
        entries = re.findall(r"\.entry (\w+)\((.*)\)", ctypes.string_at(address).decode(errors="replace"))
        sizes = {name: [int(bits) // 8 for bits in re.findall(r"\.param \.u(\d+)", rest)] for name, rest in entries}
        return ({name: Function(name, sizes[name]) for name in sizes}, {}) if entries else None
    address += _elf_size(ctypes.string_at(address, 64))
    mark, index_size, library_size = _TRAILER.unpack(ctypes.string_at(address, _TRAILER.size))
    if mark != _MARK:
        return None
    index = json.loads(ctypes.string_at(address + _TRAILER.size, index_size))
    if kernel := index.get("triton"):
        return {kernel["symbol"]: Function(kernel["symbol"], kernel["sizes"], triton_cubins.launcher(kernel))}, {}
    if "error" in index:
        print("the emulator cannot build this kernel:", index["error"], file=sys.stderr)
        return None
    code = ctypes.string_at(address + _TRAILER.size + index_size, library_size)
    # Each module has variables of its own.
    library = launcher.load(Binary("c", f"module-{next(_serials)}", (), code))
    functions, variables = {}, {}
    for number, name in enumerate(index["functions"]):
        launch, sizes = library[f"launch_{number}"], library[f"sizes_{number}"]
        launch.restype, sizes.restype = ctypes.c_char_p, ctypes.POINTER(ctypes.c_int)
        functions[name] = Function(name, list(iter(iter(sizes()).__next__, 0)), launch)
    for name in index["globals"]:
        size = library[f"global_{name}"](ctypes.byref(at := ctypes.c_void_p()))
        variables[name] = at.value, size
    return functions, variables


def _elf_size(header):
    programs, sections, _, _, program_size, program_count, section_size, section_count = struct.unpack_from(
        "QQIHHHHH", header, 32
    )
    return max(programs + program_size * program_count, sections + section_size * section_count)
