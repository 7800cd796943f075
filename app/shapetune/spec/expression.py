"""A small, safe subset of Python's expressions.

There are no loops, attributes or containers, and text and values are bounded, so cost is bounded too.

    Expression("cdiv(N, BLOCK * VEC)").integer({"N": 1000, "BLOCK": 128, "VEC": 4})  # 2
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from shapetune.spec import span
from shapetune.spec.dtypes import dtype_named
from shapetune.spec.errors import SpecError, unknown
from shapetune.tuning.key import anchor

MAX_LENGTH = 500
MAX_DEPTH = 60
_MAX_BITS = 256
_WORD = re.compile(r"(?!.*  )[\w .+-]{1,64}", re.ASCII)  # two spaces would be read back as one
_FAULTS = (ArithmeticError, TypeError, ValueError)

Scope = Mapping[str, Any]
_Code = Callable[[Scope], Any]
_Operation = tuple[Callable[..., Any], Callable[..., Any]]  # on numbers, and how it extends to spans


def _power(base: float, exponent: float) -> float:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > _MAX_BITS:
        raise OverflowError("the result is too large")
    exact = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
    return base**exponent if exact else math.pow(base, exponent)


def _shift_left(value: int, bits: int) -> int:
    if bits > _MAX_BITS:
        raise OverflowError("the result is too large")
    return value << bits


_ARITHMETIC: dict[type, _Operation] = {
    ast.Add: (operator.add, span.monotonic),
    ast.Sub: (operator.sub, span.monotonic),
    ast.Mult: (operator.mul, span.monotonic),
    ast.Div: (operator.truediv, span.quotient),
    ast.FloorDiv: (operator.floordiv, span.quotient),
    ast.Mod: (operator.mod, span.remainder),
    ast.Pow: (_power, span.undecidable),
    ast.LShift: (_shift_left, span.monotonic),
    ast.RShift: (operator.rshift, span.monotonic),
    ast.BitAnd: (operator.and_, span.undecidable),
    ast.BitOr: (operator.or_, span.undecidable),
    ast.BitXor: (operator.xor, span.undecidable),
    ast.USub: (operator.neg, span.monotonic),
    ast.UAdd: (operator.pos, span.monotonic),
}
_COMPARISONS: dict[type, _Operation] = {
    ast.Eq: (operator.eq, span.equality),
    ast.NotEq: (operator.ne, span.equality),
    ast.Lt: (operator.lt, span.ordering),
    ast.LtE: (operator.le, span.ordering),
    ast.Gt: (operator.gt, span.ordering),
    ast.GtE: (operator.ge, span.ordering),
}
FUNCTIONS: dict[str, _Operation] = {
    "abs": (abs, span.undecidable),
    "anchor": (anchor, span.monotonic),
    "cdiv": (lambda top, bottom: -(-top // bottom), span.quotient),
    "ceil": (math.ceil, span.monotonic),
    "floor": (math.floor, span.monotonic),
    "int": (math.trunc, span.monotonic),
    "log2": (math.log2, span.monotonic),
    "max": (max, span.monotonic),
    "min": (min, span.monotonic),
    "sizeof": (lambda name: dtype_named(str(name)).size, span.undecidable),
    "sqrt": (math.sqrt, span.monotonic),
}
_ANCHOR_DEFAULTS = {"min": None, "max": None, "base": 2}
_MAX_ARGUMENTS = 8


def _bounded(value: Any) -> Any:
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise OverflowError("the result is too large")
    if isinstance(value, float) and not math.isfinite(value):
        raise OverflowError("the result is too large")
    return value


def _apply(operation: _Operation, *values: Any) -> Any:
    function, over_spans = operation
    if span.Span in map(type, values):
        return over_spans(function, *values)
    return _bounded(function(*values))


def _arithmetic(operation: _Operation, *values: Any) -> Any:
    if str in map(type, values):
        raise TypeError("arithmetic needs numbers, not text")
    return _apply(operation, *values)


def _compile(node: ast.expr, names: list[str], depth: int = 0) -> _Code:
    """The names that `node` reads are added to `names`."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
    before = len(names)
    names += [node.id] if isinstance(node, ast.Name) else []
    code = _compile_node(node, lambda child: _compile(child, names, depth + 1))
    if len(names) > before:
        return code
    constant = code({})  # so that 9**9**9 or 1/0 is refused with the set, not with a request
    return lambda scope: constant


def _compile_node(node: ast.expr, sub: Callable[[ast.expr], _Code]) -> _Code:
    match node:
        case ast.Constant(value=bool() | int() | float() as number):
            return lambda scope: _bounded(number)
        case ast.Constant(value=str() as word) if _WORD.fullmatch(word):
            return lambda scope: word
        case ast.Name(id=name):
            return lambda scope: scope[name]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            inner = sub(operand)
            return lambda scope: not inner(scope)
        case ast.UnaryOp(op=unary, operand=operand) if type(unary) in _ARITHMETIC:
            inner = sub(operand)
            return lambda scope: _arithmetic(_ARITHMETIC[type(unary)], inner(scope))
        case ast.BinOp(op=binary) if type(binary) in _ARITHMETIC:
            left, right, operation = sub(node.left), sub(node.right), _ARITHMETIC[type(binary)]
            return lambda scope: _arithmetic(operation, left(scope), right(scope))
        case ast.IfExp():
            test, then, otherwise = sub(node.test), sub(node.body), sub(node.orelse)
            return lambda scope: then(scope) if test(scope) else otherwise(scope)
        case ast.BoolOp():
            return _logic([sub(value) for value in node.values], isinstance(node.op, ast.Or))
        case ast.Compare(ops=[ast.In() | ast.NotIn() as op], comparators=[ast.Tuple(elts) | ast.List(elts)]):
            return _membership(sub(node.left), [sub(item) for item in elts], isinstance(op, ast.In))
        case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
            return _chain([sub(side) for side in [node.left, *node.comparators]], ops)
        case ast.Call(func=ast.Name(id=name)):
            return _call(name, node, sub)
    raise ValueError(f"{ast.unparse(node)[:60]} is not allowed in an expression")


def _logic(operands: list[_Code], stop_on: bool) -> _Code:
    def evaluate(scope: Scope) -> Any:
        for operand in operands[:-1]:
            if bool(value := operand(scope)) == stop_on:
                return value
        return operands[-1](scope)

    return evaluate


def _membership(needle: _Code, items: list[_Code], wanted: bool) -> _Code:
    def evaluate(scope: Scope) -> bool:
        value = needle(scope)
        return any(_apply(_COMPARISONS[ast.Eq], value, item(scope)) for item in items) == wanted

    return evaluate


def _chain(sides: list[_Code], ops: list[ast.cmpop]) -> _Code:
    def evaluate(scope: Scope) -> bool:
        left = sides[0](scope)
        for op, side in zip(ops, sides[1:], strict=True):
            if not _apply(_COMPARISONS[type(op)], left, left := side(scope)):
                return False
        return True

    return evaluate


def _call(name: str, node: ast.Call, sub: Callable[[ast.expr], _Code]) -> _Code:
    if name not in FUNCTIONS:
        raise ValueError(unknown("function", name, FUNCTIONS))
    if not 1 <= len(node.args) <= _MAX_ARGUMENTS:
        raise ValueError(f"{name} takes 1 to {_MAX_ARGUMENTS} arguments")
    nodes = list(node.args)
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    if name == "anchor":
        rest = list(_ANCHOR_DEFAULTS.items())[len(nodes) - 1 :]
        nodes += [keywords.pop(keyword, ast.Constant(default)) for keyword, default in rest]
    if keywords:
        raise ValueError(f"{name} does not take {next(iter(keywords))}=")
    absent = [name == "anchor" and isinstance(n, ast.Constant) and n.value is None for n in nodes]
    args = [(lambda scope: None) if none else sub(n) for n, none in zip(nodes, absent, strict=True)]
    apply = _apply if name == "sizeof" else _arithmetic
    return lambda scope: apply(FUNCTIONS[name], *(arg(scope) for arg in args))


@lru_cache(maxsize=4096)
def _parse(text: str) -> tuple[str, frozenset[str], _Code]:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"an expression may have {MAX_LENGTH} characters, and this has {len(text)}")
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
        names: list[str] = []
        code = _compile(tree, names)
    except SyntaxError as error:
        raise ValueError(f"{text!r} is not an expression: {error.msg}") from None
    except (RecursionError, MemoryError):  # from Python's parser, or from quoting a part that is not allowed
        raise ValueError(f"in {text!r}: it nests deeper than {MAX_DEPTH} levels") from None
    except _FAULTS as error:
        raise ValueError(f"in {text!r}: {error}") from None
    canonical = ast.unparse(tree)
    if len(canonical) > MAX_LENGTH:  # a set is stored with this spelling, and must read back
        raise ValueError(f"an expression may have {MAX_LENGTH} characters, and this has {len(canonical)} when spaced")
    return canonical, frozenset(names), code


class Expression:
    """`text` is canonical. `field` says where it stands in its set, for messages."""

    def __init__(self, source: str | float, field: str = "") -> None:
        self.text, self.names, self._code = _parse(str(source))
        self.field = field

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def is_name(self) -> bool:
        return self.text in self.names

    def value(self, scope: Scope) -> Any:
        try:
            return self._code(scope)
        except _FAULTS as error:
            raise self._error(scope, f"fails: {error}") from None

    def number(self, scope: Scope) -> float:
        value: float | str = self.value(scope)
        if isinstance(value, str):
            raise self._error(scope, f"must be a number, not {value!r}")
        return value

    def integer(self, scope: Scope, lowest: float = -math.inf, highest: float = math.inf) -> int:
        value = self.number(scope)
        if value != int(value):
            raise self._error(scope, f"must be a whole number, not {value} (use // or cdiv)")
        if not lowest <= value <= highest:
            limit = f"at least {lowest}" if value < lowest else f"at most {highest}"
            raise self._error(scope, f"must be {limit}, not {value}")
        return int(value)

    def bindings(self, scope: Scope) -> str:
        return ", ".join(f"{name}={scope[name]}" for name in sorted(self.names))

    def _error(self, scope: Scope, problem: str) -> SpecError:
        where = f" with {self.bindings(scope)}" if self.names else ""
        return SpecError(self.field, f"{self.text!r}{where} {problem}")
