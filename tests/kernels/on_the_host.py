"""CUDA candidates built by the C++ compiler against `host/cuda.h`, which runs their threads as fibers."""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

from shapetune.devices.cpu import cc, launcher
from shapetune.devices.sources import with_macros
from shapetune.spec.dtypes import CUDA_TYPES
from shapetune.spec.recipe import Binary

HOST = Path(__file__).with_name("host")
STAND_INS = {path.name: path.read_text() for path in HOST.glob("*.cuh")}
FLAGS = "-O0 -w -fPIC -fvisibility=hidden -fno-strict-aliasing -U_FORTIFY_SOURCE -fsanitize=alignment,bounds".split()


def compile_units(units):
    """One library. Units that differ only in their entries share a namespace."""
    text, spaces, symbols = '#include "cuda.h"\n#include "halves.h"\n', {}, {}
    for index, unit in enumerate(units):
        spaces.setdefault((unit.source, unit.headers, unit.macros, unit.types), []).append(unit)
        symbols[unit] = [f"launch_{index}_{step}" for step in range(len(unit.entries))]
    for index, members in enumerate(spaces.values()):
        code = host_source(members[0])
        code += "".join(_export(*pair) for unit in members for pair in zip(symbols[unit], unit.entries, strict=True))
        forget = "".join(f"#undef {name}\n" for name in re.findall(r"#define (\w+)", code))
        text += f"namespace unit{index} {{\n{code}}}\n{forget}"
    code = library(text, FLAGS)
    return [Binary.of("cuda", code, symbols[unit]) for unit in units]


def host_source(unit):
    types = "".join(f"typedef {CUDA_TYPES[dtype]} {name};\n" for name, dtype in unit.types)
    return types + _flattened(with_macros(unit), dict(unit.headers) | STAND_INS)


def library(text, flags):
    with tempfile.TemporaryDirectory() as folder:
        # Linked apart, so that the sanitizer's own library stays out.
        for arguments in ([*flags, f"-I{HOST}", "-c", "-xc++", "-", "-o", "object"], ["-shared", "object", "-o", "so"]):
            done = subprocess.run(cc.command("c++") + arguments, input=text, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[:4000]
        return Path(folder, "so").read_bytes()


def bind(binary, call, arrays, last_blocks=None):
    """With `last_blocks`, only that many at the far end of the grid's x run."""
    kernel = launcher.NativeKernel(binary, call, arrays)

    def run():
        for symbol, step, (_, arguments) in zip(binary.symbols, call.steps, kernel.steps, strict=True):
            first = max(0, step.grid[0] - last_blocks) if last_blocks else 0
            sizes = [*(*step.grid, 1, 1)[:3], *(*step.block, 1, 1)[:3], step.shared, first]
            launch = getattr(launcher.load(binary), symbol)
            launch.restype = ctypes.c_char_p
            if fault := launch(arguments, (ctypes.c_uint * 8)(*sizes)):
                raise RuntimeError(fault.decode())

    return run


def _flattened(text, headers):
    """With each header in place of its first #include, since a namespace needs its own copy."""
    text = re.sub(r"#pragma once|#include <cuda_\w+\.h>", "", text)
    shared = r"extern __shared__ (?:__align__\(\w+\) )?(.*?)(\w+)\[\];"
    text = re.sub(shared, r"\1 *\2 = host::Pointer{host::dynamic_shared};", text)
    return re.sub(r'#include "(.+)"', lambda found: _flattened(headers.pop(found[1], ""), headers), text)


def _export(symbol, entry):
    arguments = ", ".join(
        f"*({CUDA_TYPES[dtype]} *)args[{index}]" if dtype else f"host::Pointer{{args[{index}]}}"
        for index, dtype in enumerate(entry.parameters)
    )
    return (
        f'extern "C" __attribute__((visibility("default"))) const char *{symbol}(void **args, unsigned *sizes) '
        f"{{ return host::launch([](void **args) {{ {entry.name}({arguments}); }}, args, sizes); }}\n"
    )
