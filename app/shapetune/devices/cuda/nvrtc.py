"""CUDA C++ to a cubin. NVRTC needs neither a driver nor a GPU."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cuda.bindings import nvrtc

from shapetune.devices.cuda import headers as cuda_headers
from shapetune.devices.cuda import ptxas, signature
from shapetune.devices.sources import CompileError, with_macros, write_headers
from shapetune.spec.dtypes import CUDA_TYPES
from shapetune.spec.recipe import Binary, Unit

_TYPE_HEADERS = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
_TYPE_HEADERS |= dict.fromkeys(["float8_e4m3fn", "float8_e5m2"], "cuda_fp8.h")


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(result[0].name)
    return result[1] if len(result) == 2 else result[1:]


@cache
def release() -> tuple[int, int]:
    major, minor = _checked(nvrtc.nvrtcVersion())
    return major, minor


def version() -> str:
    return "NVRTC {}.{}".format(*release())


def include_folders() -> list[Path]:
    return cuda_headers.folders(release()[0])


def architecture(compute_capability: int) -> str:
    """A cubin serves one model of GPU, so it may use that model's own instructions (`sm_90a`)."""
    return f"sm_{compute_capability}{'a' if compute_capability >= 90 else ''}"


def compile_unit(unit: Unit, arch: str) -> Binary:
    return compile_with_ptx(unit, arch)[0]


def compile_with_ptx(unit: Unit, arch: str) -> tuple[Binary, str]:
    headers = dict.fromkeys(_TYPE_HEADERS.get(dtype.removesuffix("x2")) for _, dtype in unit.types)
    text, signatures = signature.request(unit)
    text += "".join(f"#include <{header}>\n" for header in headers if header)
    text += "".join(f"typedef {CUDA_TYPES[dtype]} {name};\n" for name, dtype in unit.types)
    program = _checked(nvrtc.nvrtcCreateProgram((text + with_macros(unit)).encode(), b"source", 0, [], []))
    try:
        names = [entry.name.encode() for entry in unit.entries]
        for name in dict.fromkeys([*names, *map(str.encode, signatures)]):
            _checked(nvrtc.nvrtcAddNameExpression(program, name))
        with TemporaryDirectory() as folder:
            own, wrappers = Path(folder, "set"), Path(folder, "wrappers")
            write_headers(unit, own)
            cuda_headers.hide_macros(unit, include_folders(), wrappers)
            options = [f"-arch={arch}", "--ptxas-options=-v"]
            options += [f"-I{path}" for path in [own, wrappers, *include_folders()]]
            # NVRTC's own cache, new in 12.9, would start the driver. It always optimises, and refuses -O.
            options += ["--no-cache"] if release() >= (12, 9) else []
            options += [flag for flag in unit.flags if not flag.startswith("-O")]
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = _text(_output(program, "ProgramLog"))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(ptxas.without_report(log) or status.name)
        ptx = _text(_output(program, "PTX"))
        symbols = [_checked(nvrtc.nvrtcGetLoweredName(program, name)).decode() for name in names]
        reports = [report for symbol in symbols if (report := ptxas.resources(log, ptx, symbol))]
        return Binary.of("cuda", _output(program, "CUBIN"), symbols, reports if len(reports) == len(names) else ()), ptx
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, name: str) -> bytes:
    buffer = bytes(_checked(getattr(nvrtc, f"nvrtcGet{name}Size")(program)))
    _checked(getattr(nvrtc, f"nvrtcGet{name}")(program, buffer))
    return buffer


def _text(output: bytes) -> str:
    return output.rstrip(b"\0").decode(errors="replace")
