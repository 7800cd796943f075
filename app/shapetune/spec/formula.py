"""An element-wise expression, parsed into a few primitive operations.

    parse("relu(a * x)").term  # ("maximum", ("multiply", "a", "x"), 0.0)

All that has another spelling is rewritten here, once, so that no two languages can read it differently.
"""

import ast
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, TypeAlias

from shapetune.spec.errors import SpecError, unknown

MAX_LENGTH = 2000
MAX_NAMES = 16
MAX_OPERATIONS = 200
MAX_DEPTH = 60

# A name, a constant, or an operation's name and then its operands.
Term: TypeAlias = str | float | tuple[Any, ...]
# These never round, and give the same whether their operands or their results are rounded.
_EXACT = ("negative", "absolute", "minimum", "maximum")


def _primitive(name: str) -> Callable[..., Term]:
    return lambda *operands: (name, *operands)


def _truth(term: Term) -> Term:
    is_one_already = isinstance(term, tuple) and term[0] in ("less", "less_equal", "equal", "not_equal")
    return term if is_one_already else ("not_equal", term, 0.0)


def _power(base: Term, exponent: Term) -> Term:
    """pow() is slow and inexact, and the usual exponents do without it."""
    match exponent:
        case 1.0:
            return base
        case 2.0:
            return ("square", base)
        case 3.0:
            return ("cube", base)
        case 4.0:
            return ("square", ("square", base))
        case 0.5:
            return ("sqrt", base)
        case ("negative", 0.5 | 1.0 | 2.0 | 3.0 | 4.0 as positive):
            return ("divide", 1.0, _power(base, positive))
    return ("pow", base, exponent)


_CONSTANTS = {"pi": math.pi, "inf": math.inf}
_OPERATORS: dict[type, Callable[..., Term]] = {
    ast.Add: _primitive("add"),
    ast.Sub: _primitive("subtract"),
    ast.Mult: _primitive("multiply"),
    ast.Div: _primitive("divide"),
    ast.Pow: _power,
    ast.USub: _primitive("negative"),
    ast.UAdd: lambda a: a,
    ast.Lt: _primitive("less"),
    ast.LtE: _primitive("less_equal"),
    ast.Gt: lambda a, b: ("less", b, a),
    ast.GtE: lambda a, b: ("less_equal", b, a),
    ast.Eq: _primitive("equal"),
    ast.NotEq: _primitive("not_equal"),
    ast.Not: lambda a: ("equal", a, 0.0),
    ast.And: lambda a, b: ("minimum", _truth(a), _truth(b)),
    ast.Or: lambda a, b: ("maximum", _truth(a), _truth(b)),
}
# name -> (how many operands it takes, what it makes of them)
FUNCTIONS: dict[str, tuple[int, Callable[..., Term]]] = {
    **{name: (1, _primitive(name)) for name in "sqrt exp expm1 log log1p sin cos tanh floor ceil".split()},
    **dict.fromkeys(["min", "minimum"], (2, _primitive("minimum"))),
    **dict.fromkeys(["max", "maximum"], (2, _primitive("maximum"))),
    "abs": (1, _primitive("absolute")),
    "rsqrt": (1, lambda a: ("divide", 1.0, ("sqrt", a))),
    "relu": (1, lambda a: ("maximum", a, 0.0)),
    "sigmoid": (1, lambda a: ("divide", 1.0, ("add", 1.0, ("exp", ("negative", a))))),
    "clip": (3, lambda a, low, high: ("minimum", ("maximum", a, low), high)),
    "where": (3, _primitive("where")),
}


@dataclass(frozen=True)
class Formula:
    text: str  # canonical
    term: Term
    names: tuple[str, ...]  # in the order in which the text first has them
    constants: tuple[float, ...]  # none is negative


def parse(text: str) -> Formula:
    if not isinstance(text, str):
        raise SpecError("expression", f"expected text, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise SpecError("expression", f"it may have {MAX_LENGTH} characters, and has {len(text)}")
    if "#" in text:
        raise SpecError("expression", "it may have no comments")
    names: list[ast.Name] = []
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
        term = _read(tree, names, depth=0)
        leaves = list(_leaves(term))
    except SyntaxError as error:
        raise SpecError("expression", f"{text[:200]!r} is not an expression: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise SpecError("expression", f"it nests deeper than {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise SpecError("expression", str(error)) from None
    ordered = tuple(dict.fromkeys(name.id for name in sorted(names, key=lambda name: name.col_offset)))
    if len(ordered) > MAX_NAMES:
        raise SpecError("expression", f"it may have {MAX_NAMES} names, and has {len(ordered)}")
    return Formula(ast.unparse(tree), term, ordered, tuple(dict.fromkeys(c for c in leaves if isinstance(c, float))))


def _leaves(term: Term) -> Iterator[str | float]:
    """Counts as it goes, since a chain of comparisons repeats its operands."""
    pending, operations = [(term, 0)], 0
    while pending:
        part, depth = pending.pop()
        if not isinstance(part, tuple):
            yield part
        elif (operations := operations + 1) > MAX_OPERATIONS:
            raise ValueError(f"it comes to more than {MAX_OPERATIONS} operations")
        elif depth >= MAX_DEPTH:
            raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
        else:
            pending += [(operand, depth + 1) for operand in reversed(part[1:])]


def _read(node: ast.expr, names: list[ast.Name], depth: int) -> Term:
    def read(child: ast.expr) -> Term:
        return _read(child, names, depth + 1)

    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
    match node:
        case ast.Constant(value=int() | float() as number):
            if number > 1e308:
                raise ValueError("a number in it is too large; write inf for infinity")
            return float(number)
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Name(id=name):
            if name in FUNCTIONS or not re.fullmatch(r"[A-Za-z_]\w{0,47}", name, re.ASCII):
                raise ValueError(f"{name[:60]!r} cannot name an argument: use up to 48 ASCII letters, and no function")
            names.append(node)
            return name
        case ast.UnaryOp(op=unary) if type(unary) in _OPERATORS:
            return _OPERATORS[type(unary)](read(node.operand))
        case ast.BinOp(op=binary) if type(binary) in _OPERATORS:
            return _OPERATORS[type(binary)](read(node.left), read(node.right))
        case ast.BoolOp():
            return reduce(_OPERATORS[type(node.op)], map(read, node.values))
        case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
            sides = pairwise(map(read, [node.left, *node.comparators]))
            links = (_OPERATORS[type(op)](*pair) for op, pair in zip(ops, sides, strict=True))
            return reduce(_primitive("minimum"), links)
        case ast.IfExp():
            return ("where", read(node.test), read(node.body), read(node.orelse))
        case ast.Call(func=ast.Name(id=name)):
            if name not in FUNCTIONS:
                raise ValueError(unknown("function", name, FUNCTIONS))
            count, build = FUNCTIONS[name]
            if node.keywords or len(node.args) != count:
                raise ValueError(f"{name} takes {count} argument{'s' * (count > 1)}, by position")
            return build(*map(read, node.args))
    raise ValueError(f"{ast.unparse(node)[:60]} is not allowed in an element-wise expression")


def in_pairs(term: Term) -> Term | None:
    """The term with a product and its sum made one `multiply_add`, or None if it needs float32."""
    match term:
        case str() | float():
            return term
        case (operation, *operands) if operation in _EXACT:
            paired = [in_pairs(operand) for operand in operands]
            return None if None in paired else (operation, *paired)
        case ("add", ("multiply", a, b), c) | ("add", c, ("multiply", a, b)):
            step: tuple[Term, ...] = ("multiply_add", a, b, c)
        case ("subtract", ("multiply", a, b), c):
            step = ("multiply_add", a, b, ("negative", c))
        case ("subtract", c, ("multiply", a, b)):
            step = ("multiply_add", ("negative", a), b, c)
        case ("add" | "subtract" | "multiply" | "square", *_):
            step = term
        case _:
            return None
    return step if all(map(_is_exact, step[1:])) else None


def _is_exact(term: Term) -> bool:
    return not isinstance(term, tuple) or (term[0] in _EXACT and all(map(_is_exact, term[1:])))
