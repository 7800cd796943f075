"""A T1 kernel's grid and block. The schema states a grid outright, and Kernel Tuner divides a problem's size."""

from collections.abc import Collection, Sequence

from shapetune.formats.notes import Notes
from shapetune.formats.t1.formulas import Formulas
from shapetune.formats.t1.model import Extent, T1Kernel
from shapetune.spec.errors import SpecError

_PLACE = "KernelSpecification"
AXES = "xyz"
_USUAL_BLOCK = {"block_size_x": "256", "block_size_y": "1", "block_size_z": "1"}  # Kernel Tuner's names and defaults


def block_of(kernel: T1Kernel, formulas: Formulas, params: Collection[str], notes: Notes) -> list[str]:
    block = []
    for field, text in _sides(kernel.local_size, "LocalSize").items():
        if text in _USUAL_BLOCK and text not in params:
            notes.add(field, f"{text} is not a param, so this is {_USUAL_BLOCK[text]}, as in Kernel Tuner")
            text = _USUAL_BLOCK[text]
        block.append(formulas.size(text, field).text)
    return block or [name if name in params else size for name, size in _USUAL_BLOCK.items()]


def grid_of(kernel: T1Kernel, formulas: Formulas, block: Sequence[str], notes: Notes) -> list[str]:
    divisors = [kernel.grid_div_x, kernel.grid_div_y, kernel.grid_div_z]
    if kernel.global_size and not any(divisors):
        sizes = [formulas.size(text, field).text for field, text in _sides(kernel.global_size, "GlobalSize").items()]
        counts_threads = kernel.global_size_type == "OpenCL"
        return [_covering(size, [side]) for size, side in zip(sizes, block, strict=True)] if counts_threads else sizes

    if not kernel.problem_size:
        raise SpecError(f"{_PLACE}.ProblemSize", "the grid needs this, or a GlobalSize and no GridDiv")
    if kernel.global_size:
        notes.add(f"{_PLACE}.GlobalSize", "not used; the grid is ProblemSize over GridDiv, as in Kernel Tuner")
    grid = ["1"] * len(AXES)
    for axis, text in enumerate(kernel.problem_size):
        field = f"{_PLACE}.GridDiv{AXES[axis].upper()}"
        factors = [formulas.size(factor, field).text for factor in divisors[axis] or ()]
        grid[axis] = _covering(formulas.size(text, f"{_PLACE}.ProblemSize").text, factors or [block[axis]])
        if not factors and grid[axis] != "1" and kernel.global_size:
            notes.add(field, f"there is none, so the grid has {grid[axis]} blocks there, as in Kernel Tuner")
    return grid


def product(factors: Sequence[str]) -> str:
    return " * ".join(factor if factor.isidentifier() else f"({factor})" for factor in factors)


def _covering(size: str, factors: Sequence[str]) -> str:
    return size if size == "1" or set(factors) == {"1"} else f"cdiv({size}, {product(factors)})"


def _sides(extent: Extent | None, name: str) -> dict[str, str]:
    return {f"{_PLACE}.{name}.{axis.upper()}": getattr(extent, axis).strip() for axis in AXES} if extent else {}
