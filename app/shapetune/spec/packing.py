"""Which operands are handled two elements at a time. The rule is that of CubeCL's CUDA compiler.

>>> OptimizedArgs.of([Operand("float16", 8), Operand("float16", 8)]).optimization_factor
2
>>> OptimizedArgs.of([Operand("float16", 8), Operand("float32", 8)]).optimization_factor is None
True
"""

from collections.abc import Iterable
from dataclasses import dataclass

from shapetune.spec.dtypes import CUDA_TYPES, PAIR_OF, dtype_named

# What a kernel's source is told: `x_item`, `x_width` and the factor.
ITEM_SUFFIX, WIDTH_SUFFIX, FACTOR_MACRO = "_item", "_width", "OPTIMIZATION_FACTOR"


@dataclass(frozen=True)
class Operand:
    """A vector of `width` items. Once packed, its dtype is `float16x2` or `bfloat16x2`."""

    dtype: str
    width: int

    def __post_init__(self) -> None:
        if not self.is_packed:
            dtype_named(self.dtype)
        if not isinstance(self.width, int) or self.width < 1:
            raise ValueError(f"an operand's width is a whole number of at least 1, not {self.width!r}")

    @property
    def is_packed(self) -> bool:
        return self.dtype in PAIR_OF.values()

    @property
    def cuda_type(self) -> str:
        return CUDA_TYPES[self.dtype]

    def packed(self) -> "Operand":
        """Itself, if it cannot be packed."""
        return Operand(PAIR_OF[self.dtype], self.width // 2) if self.dtype in PAIR_OF and self.width % 2 == 0 else self


@dataclass(frozen=True)
class OptimizedArgs:
    """`optimization_factor` is the widest operand's old width over its new one, or None if nothing was packed."""

    args: tuple[Operand, ...]
    optimization_factor: int | None

    @classmethod
    def of(cls, operands: Iterable[Operand]) -> "OptimizedArgs":
        """All of them packed, if they all pack to one type. Otherwise they stay as they are."""
        before = tuple(operands)
        after = tuple(operand.packed() for operand in before)
        if len({operand.dtype for operand in after}) != 1 or not after[0].is_packed:
            return cls(before, None)
        return cls(after, max(operand.width for operand in before) // max(operand.width for operand in after))
