"""A set that evaluates one expression for every element, in a single pass.

    axpy = client.kernel(st.elementwise("a * x + y"))
    z = axpy(2.5, x, y)

The set is in the public format. Its code is in `fused/`.
"""

import copy
import hashlib
import json
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.files import read_set
from shapetune.spec.formula import Formula, Term, in_pairs, parse
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.properties import PROPERTY_NAMES

OUTPUT = "out"
MAX_RANK = 16
_DIMENSIONS = [f"D{axis}" for axis in range(MAX_RANK)]
_TAKEN = {OUTPUT, "COUNT", "T", "VEC", "PACK", "ITEMS", "BLOCK", *_DIMENSIONS, *PROPERTY_NAMES}
_MOST_VECTORS = 16  # that a thread holds at once


class Elementwise(dict[str, Any]):
    """A set's document, which can also be made again for other kinds of arguments."""

    def __init__(
        self, formula: Formula, scalars: Collection[str], ndim: int, ranges: Mapping[str, tuple[float, float]]
    ) -> None:
        self.formula, self.scalars, self._ranges = formula, frozenset(scalars), dict(ranges)
        super().__init__(_document(formula, self.scalars, ndim, self._ranges))

    def taking(self, scalars: Collection[str], ndim: int) -> "Elementwise":
        return Elementwise(self.formula, scalars, ndim, self._ranges)


def elementwise(
    expression: str,
    *,
    scalars: str | Collection[str] = (),
    ndim: int = 1,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Elementwise:
    """The set for `expression`. Its arguments are the expression's names, as they first appear, and then `out`.

    Registered as it is, it takes numbers for `scalars` and arrays of `ndim` dimensions for the rest. Given to
    `client.kernel`, each call's own arguments settle both. `ranges` has (low, high) for arrays on which the
    expression means nothing between -1 and 1: checks then draw from that range.

    Raises `ValueError` for an expression that is not allowed.
    """
    formula = parse(expression)
    scalars = scalars.replace(",", " ").split() if isinstance(scalars, str) else scalars
    for field, names in {"scalars": scalars, "ranges": ranges or {}}.items():
        for name in set(names) - set(formula.names):
            raise SpecError(field, unknown("name", str(name), formula.names))
    for name in _TAKEN.intersection(formula.names):
        raise SpecError("expression", f"the set itself uses the name {name!r}; choose another")
    made = Elementwise(formula, scalars, ndim, ranges or {})
    KernelSet.parse(made)
    return made


def _document(
    formula: Formula, scalars: Collection[str], ndim: int, ranges: Mapping[str, tuple[float, float]]
) -> dict[str, Any]:
    arrays = [name for name in formula.names if name not in scalars]
    if not arrays:
        raise SpecError("expression", "at least one of its names must be an array")
    if not isinstance(ndim, int) or not 1 <= ndim <= MAX_RANK:
        raise SpecError("ndim", f"arrays may have from 1 to {MAX_RANK} dimensions, not {ndim!r}")
    shape = _DIMENSIONS[:ndim]

    def argument(name: str) -> dict[str, Any]:
        if name in scalars:
            return {"name": name, "dtype": "float64", "value": 1.0}
        return {"name": name, "dtype": "T", "shape": shape} | _init(name, ranges)

    document = copy.deepcopy(_template())
    document |= {
        "description": formula.text,
        "args": [
            *map(argument, formula.names),
            {"name": OUTPUT, "dtype": "T", "shape": shape, "role": "out"},
            {"name": "COUNT", "dtype": "int64", "value": " * ".join(shape)},
        ],
    }
    document["bounds"][0]["ops_count"] += f" * {len(arrays) + 1}"
    # Code sees positions, never the user's own words.
    numbers = [*(name for name in formula.names if name in scalars), *formula.constants]
    places = {leaf: f"x[{i}]" for i, leaf in enumerate(arrays)} | {leaf: f"s[{i}]" for i, leaf in enumerate(numbers)}
    for kernel in (document["reference"], *document["tunables"]):
        if kernel["language"] == "python":
            kernel["source"] += _python(formula, places)
            continue
        kernel["headers"]["formula.h"] = _header(formula, scalars, places)
        if kernel["language"] == "cuda":
            kernel["requires"].append(f"ITEMS * {len(arrays)} <= {_MOST_VECTORS}")
    digest = hashlib.sha256(json.dumps([document["description"], document["args"]]).encode()).hexdigest()
    return {"name": f"elementwise-{digest[:12]}", **document}


@cache
def _template() -> dict[str, Any]:
    return read_set(Path(__file__).with_name("fused") / "template.toml")


def _init(name: str, ranges: Mapping[str, tuple[float, float]]) -> dict[str, Any]:
    match ranges.get(name):
        case None:
            return {}
        case (int() | float() as low, int() | float() as high) if low < high:
            return {"init": {"kind": "range", "low": low, "high": high}}
    raise SpecError(f"ranges.{name}", f"expected (low, high), not {ranges[name]!r:.60}")


def _c_code(term: Term, places: Mapping[Any, str]) -> str:
    if not isinstance(term, tuple):
        return places[term]
    return f"{term[0]}({', '.join(_c_code(operand, places) for operand in term[1:])})"


def _python_code(term: Term, places: Mapping[Any, str], out: str | None) -> str:
    """One chain of operations, down from the outermost, may use the output for its values on the way."""
    if not isinstance(term, tuple):
        return places[term]
    operands, spare = [], out and "spare"
    for operand in term[1:]:
        takes_it = spare and isinstance(operand, tuple) and "x[" in _c_code(operand, places)
        operands.append(_python_code(operand, places, spare if takes_it else None))
        spare = None if takes_it else spare
    return f"do.{term[0]}({', '.join(operands)}{f', out={out}' if out else ''})"


def _header(formula: Formula, scalars: Collection[str], places: Mapping[Any, str]) -> str:
    parameters = {f"p{position}": name in scalars for position, name in enumerate(formula.names)}
    numbers = [*(p for p, is_scalar in parameters.items() if is_scalar), *map(repr, formula.constants)]
    paired = in_pairs(formula.term)
    macros = {
        "PARAMETERS": ", ".join(f"double {p}" if s else f"const T *__restrict__ {p}" for p, s in parameters.items()),
        "ARRAYS": ", ".join(p for p, is_scalar in parameters.items() if not is_scalar),
        "ARRAY_COUNT": len(formula.names) - len(scalars),
        "NUMBERS": ", ".join(f"(Wide){number}" for number in numbers or ["0"]),
        "FORMULA": _c_code(formula.term, places),
    } | ({} if paired is None else {"PACKED_FORMULA": _c_code(paired, places)})
    return "".join(f"#define {name} {text}\n" for name, text in macros.items())


def _python(formula: Formula, places: Mapping[Any, str]) -> str:
    body = _python_code(formula.term, places, "out")
    return f"\n\nCONSTANTS = {formula.constants}\n\n\ndef formula(do, x, s, spare, out):\n    return {body}\n"
