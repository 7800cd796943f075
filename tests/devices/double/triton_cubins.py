"""Triton's cubins on the double. What the compiler made of each parameter rides behind the cubin, and a launch reads
its arguments by that, and runs the kernel in Triton's interpreter."""

import ctypes
import importlib
import math
import os
import re
import struct
from unittest.mock import patch

import numpy as np

from shapetune.devices.python_kernel import load_module
from shapetune.spec.recipe import Binary

# A cubin describes each parameter in an attribute: its index, then its offset, then its size in the top 14 bits.
_PARAMETER = re.compile(rb"\x04\x17\x0c\x00\0\0\0\0(..)..(....)", re.DOTALL)
_FORMATS = {"i32": "i", "i64": "q", "fp32": "f", "u1": "?", "i1": "?"}


def parameter_sizes(cubin):
    sizes = {struct.unpack("<H", at)[0]: struct.unpack("<I", word)[0] >> 18 for at, word in _PARAMETER.findall(cubin)}
    return [sizes[index] for index in sorted(sizes)]


def with_description(compile_unit, carrying):
    def compile_and_describe(unit, compute_capability):
        compiler = importlib.import_module("shapetune.devices.triton.compiler")
        with patch.object(compiler, "_launch", wraps=compiler._launch) as spy:
            binary = compile_unit(unit, compute_capability)
        kernel, source = spy.call_args[0][0], spy.call_args[0][0].src
        names, named = list(source.signature), dict(unit.macros)
        described = {
            "symbol": binary.symbols[0],
            "source": unit.source,
            "entry": unit.entries[0].name,
            "types": dict(unit.types),
            "signature": source.signature,
            "constants": {names[at[0]]: named.get(names[at[0]], repr(v)) for at, v in source.constants.items()},
            "multiples": [names[at[0]] for at, hints in source.attrs.items() if ["tt.divisibility", 16] in hints],
            "threads": int(re.search(r"\.reqntid (\d+)", kernel.asm["ptx"])[1]),
            "shared": kernel.metadata.shared,
        }
        header, _, cubin = binary.code.partition(b"\n")
        described["sizes"] = parameter_sizes(cubin)
        return Binary.of(
            "triton", header + b"\n" + carrying(cubin, {"triton": described}), binary.symbols, binary.resources
        )

    return compile_and_describe


def launcher(described):
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    module = vars(load_module(described["source"], np))
    types = {name: getattr(tl, dtype) for name, dtype in described["types"].items()}
    constants = {name: eval(text, module, types) for name, text in described["constants"].items()}

    def launch(arguments, sizes, spent):
        addresses = iter(ctypes.cast(arguments, ctypes.POINTER(ctypes.c_void_p * len(arguments))).contents)

        def read(kind):
            if isinstance(kind, list):
                return tuple(map(read, kind))
            code = _FORMATS.get(kind, "Q")
            return struct.unpack(code, ctypes.string_at(next(addresses), struct.calcsize(code)))[0]

        kinds = {name: kind for name, kind in described["signature"].items() if kind != "constexpr"}
        values = {name: read(kind) for name, kind in kinds.items()}
        if any(values[name] % 16 for name in described["multiples"]):
            return b"a misaligned access"
        if (*sizes[3:6], sizes[6]) != (described["threads"], 1, 1, described["shared"]):
            return b"another block than it was compiled for"
        for name in (name for name, kind in kinds.items() if kind[0] == "*"):
            kind = tl.str_to_ty(kinds[name], None)
            values[name] = tl.tensor(TensorHandle(np.array([values[name]], np.uint64), kind), kind)
        module[described["entry"]][tuple(sizes[:3])](**values, **constants)
        spent._obj.value = 1_000_000 * math.prod(sizes[:3])
        return None

    return launch
