"""T1's expressions, which other tuners hand to Python's `eval`. Here they are parsed, and become a set's own."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.expression import Expression, Scope

MAX_VALUES = 10_000
_LONGEST = 100_000
_FLAGS = {"true": True, "false": False}
_LISTS = "lists, range(), list(), + and [... for i in ...]"


def values_of(text: str, field: str) -> list[Any]:
    """From `[1, 2] + list(range(32, 1025, 32))` or `[2**i for i in range(6) if i != 3]`."""
    with _blaming(field):
        return _sequence(_parse(text))


class Formulas(ast.NodeTransformer):
    """Rewrites `ProblemSize[0]`, `max(param)` and the names of `constants` as what they stand for."""

    def __init__(
        self, params: Mapping[str, Sequence[Any]], problem_size: Sequence[str], constants: Mapping[str, Any]
    ) -> None:
        self._params, self._problem_size = params, problem_size
        self._constants = _FLAGS | {name: value for name, value in constants.items() if isinstance(value, int | float)}

    def expression(self, text: str, field: str) -> Expression:
        with _blaming(field):
            expression = Expression(ast.unparse(self.visit(_parse(text))), field)
        for name in sorted(expression.names - self._params.keys()):
            raise SpecError(field, unknown("param", name, self._params))
        return expression

    def size(self, text: str, field: str) -> Expression:
        """Rounded down, as Kernel Tuner does."""
        expression = self.expression(text, field)
        if not expression.names:
            return Expression(int(expression.number({})), field)
        may_be_fractional = "." in expression.text or " / " in expression.text
        return self.expression(f"int({expression.text})", field) if may_be_fractional else expression

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_constant = node.id in self._constants and node.id not in self._params
        return ast.Constant(self._constants[node.id]) if is_constant else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(ast.Name("ProblemSize"), ast.Constant(int() as axis)):
                if axis >= len(self._problem_size):
                    raise ValueError(f"there is no ProblemSize[{axis}]")
                return _parse(self._problem_size[axis])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("max" | "min" as end), [ast.Name(param)], []) if param in self._params:
                return ast.Constant((max if end == "max" else min)(self._params[param]))
        return self.generic_visit(node)


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        raise SpecError(field, f"not an expression: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise SpecError(field, "it nests too deeply") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise SpecError(field, str(error)) from None


def _parse(text: str) -> ast.expr:
    if len(text) > _LONGEST:
        raise ValueError(f"it has more than {_LONGEST:,} characters")
    return ast.parse(text.strip(), mode="eval").body


def _sequence(node: ast.expr) -> list[Any]:
    values = list(islice(_items(node), MAX_VALUES + 1))
    if len(values) > MAX_VALUES:
        raise ValueError(f"a param may have {MAX_VALUES:,} values, and this makes more")
    return values


def _items(node: ast.expr) -> Iterator[Any]:
    match node:
        case ast.List(items) | ast.Tuple(items):
            yield from (item.value if isinstance(item, ast.Constant) else _value(item) for item in items)
        case ast.BinOp(left, ast.Add(), right):
            yield from _items(left)
            yield from _items(right)
        case ast.Call(ast.Name("list" | "tuple"), [inner], []):
            yield from _items(inner)
        case ast.Call(ast.Name("range"), limits, []):
            yield from range(*map(_value, limits))
        case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]) if isinstance(loop.target, ast.Name):
            known = {loop.target.id, *_FLAGS}
            element, *tests = (_expression(part, known) for part in [item, *loop.ifs])
            scopes: list[Scope] = [{**_FLAGS, loop.target.id: value} for value in _sequence(loop.iter)]
            yield from (element.value(scope) for scope in scopes if all(test.value(scope) for test in tests))
        case _:
            raise ValueError(f"{ast.unparse(node)[:60]} is not read; values are made of {_LISTS}")


def _value(node: ast.expr) -> Any:
    return _expression(node, set(_FLAGS)).value(_FLAGS)


def _expression(node: ast.expr, known: set[str]) -> Expression:
    expression = Expression(ast.unparse(node))
    for name in sorted(expression.names - known):
        raise ValueError(f"{name} has no value here; a word needs quotes")
    return expression
