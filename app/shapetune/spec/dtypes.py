"""The element types that a set may use."""

import re
from dataclasses import dataclass
from typing import Literal

from shapetune.spec.errors import unknown


@dataclass(frozen=True)
class DType:
    name: str
    size: int
    kind: Literal["bool", "int", "float", "complex"]
    c: str
    cuda: str
    lowest: float
    highest: float

    @property
    def exact(self) -> bool:
        return self.kind in ("bool", "int")

    @property
    def component(self) -> "DType":
        """The real type that a complex one is a pair of; any other type itself."""
        return DTYPES[f"float{self.size * 4}"] if self.kind == "complex" else self


def _integers(bits: int, c: str) -> list[DType]:
    half = 2 ** (bits - 1)
    return [
        DType(f"int{bits}", bits // 8, "int", f"signed {c}", f"signed {c}", -half, half - 1),
        DType(f"uint{bits}", bits // 8, "int", f"unsigned {c}", f"unsigned {c}", 0, 2 * half - 1),
    ]


_FLOAT, _DOUBLE = 3.4028234663852886e38, 1.7976931348623157e308
DTYPES = {
    dtype.name: dtype
    for dtype in [
        DType("bool", 1, "bool", "unsigned char", "bool", 0, 1),
        *_integers(8, "char"),
        *_integers(16, "short"),
        *_integers(32, "int"),
        *_integers(64, "long"),
        # C has no such types, and sees their bits.
        DType("float8_e4m3fn", 1, "float", "unsigned char", "__nv_fp8_e4m3", -448, 448),
        DType("float8_e5m2", 1, "float", "unsigned char", "__nv_fp8_e5m2", -57344, 57344),
        DType("float16", 2, "float", "_Float16", "__half", -65504, 65504),
        # GCC has no arithmetic on bfloat16 before version 13, so C sees its bits.
        DType("bfloat16", 2, "float", "unsigned short", "__nv_bfloat16", -3.38e38, 3.38e38),
        DType("float32", 4, "float", "float", "float", -_FLOAT, _FLOAT),
        DType("float64", 8, "float", "double", "double", -_DOUBLE, _DOUBLE),
        DType("complex64", 8, "complex", "float _Complex", "float2", -_FLOAT, _FLOAT),
        DType("complex128", 16, "complex", "double _Complex", "double2", -_DOUBLE, _DOUBLE),
    ]
}
# Two elements in one register. No array has such a dtype: only a packed operand does.
PAIR_OF = {"float16": "float16x2", "bfloat16": "bfloat16x2"}
CUDA_TYPES = {name: dtype.cuda for name, dtype in DTYPES.items()}
CUDA_TYPES |= {"float16x2": "__half2", "bfloat16x2": "__nv_bfloat162"}


def dtype_named(name: str) -> DType:
    if name in DTYPES:
        return DTYPES[name]
    if name.startswith(("float8", "fp8", "float4", "e4m3", "e5m2")):
        raise ValueError(f"of the 8-bit and smaller floats, sets take float8_e4m3fn and float8_e5m2, not {name[:40]}")
    if name.startswith(("struct", "void", "tensor_map", "tensormap", "CUtensorMap")):
        raise ValueError("structs and tensor maps are not in the set format yet; a python tunable can pass one")
    raise ValueError(unknown("dtype", name, DTYPES))


def is_dtype_variable(name: str) -> bool:
    """`T` or `Acc`, but not a misspelt `Float32`."""
    return bool(re.fullmatch(r"[A-Z]\w{0,31}", name, re.ASCII)) and name.lower() not in (*DTYPES, "cutensormap")
