"""A set's expressions in C.

Every value is a double, which holds integers exactly up to 2**53. A word is its place among the known words, and a
failure is NaN. Each operation is a step of its own, so the text grows no faster than the expression does.
"""

import ast
import math
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError
from shapetune.spec.expression import Expression
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.properties import Properties

_OPERATORS: dict[type, str] = {
    ast.Add: "{0} + {1}",
    ast.Sub: "{0} - {1}",
    ast.Mult: "{0} * {1}",
    ast.Div: "{p}_div({0}, {1})",
    ast.FloorDiv: "{p}_floor({p}_div({0}, {1}))",
    ast.Mod: "{p}_mod({0}, {1})",
    ast.Pow: "{p}_both({0}, {1}, {p}_finite(pow({0}, {1})))",
    ast.LShift: "{0} * {p}_bit({1})",
    ast.RShift: "{p}_floor({0} / {p}_bit({1}))",
    ast.BitAnd: "{p}_bits({0}, '&', {1})",
    ast.BitOr: "{p}_bits({0}, '|', {1})",
    ast.BitXor: "{p}_bits({0}, '^', {1})",
    ast.USub: "-{0}",
    ast.UAdd: "{0}",
    ast.Not: "{p}_if({0}, 0, 1)",
    ast.And: "{p}_if({0}, {1}, {0})",
    ast.Or: "{p}_if({0}, {0}, {1})",
    ast.IfExp: "{p}_if({0}, {1}, {2})",
    ast.Eq: "{p}_both({0}, {1}, {0} == {1})",
    ast.NotEq: "{p}_both({0}, {1}, {0} != {1})",
    ast.Lt: "{p}_both({0}, {1}, {0} < {1})",
    ast.LtE: "{p}_both({0}, {1}, {0} <= {1})",
    ast.Gt: "{p}_both({0}, {1}, {0} > {1})",
    ast.GtE: "{p}_both({0}, {1}, {0} >= {1})",
}
_FUNCTIONS = {
    "abs": "{0} < 0 ? -{0} : {0}",
    "anchor": "{p}_anchor({0}, {1}, {2}, {3})",
    "cdiv": "-{p}_floor({p}_div(-{0}, {1}))",
    "ceil": "-{p}_floor(-{0})",
    "floor": "{p}_floor({0})",
    "int": "{0} < 0 ? -{p}_floor(-{0}) : {p}_floor({0})",
    "log2": "{p}_finite(log2({0}))",
    "max": "{p}_both({0}, {1}, {0} < {1} ? {1} : {0})",
    "min": "{p}_both({0}, {1}, {1} < {0} ? {1} : {0})",
    "sizeof": "{p}_sizeof({0})",
    "sqrt": "sqrt({0})",
}
_ANCHOR_DEFAULTS = {"min": "(-INFINITY)", "max": "INFINITY", "base": "2.0"}
_FIRST_WORD = 2**60  # far from any number that a word could be compared with
_WORD_STEP = 2**10


def number(value: float) -> str:
    text = repr(float(value)) if math.isfinite(value) else "NAN"
    return f"({text})" if value < 0 else text


class Translator:
    """It gathers the `steps` that compute the values asked for, the function's `parameters`, and the `words`."""

    def __init__(self, kernel_set: KernelSet, properties: Properties, prefix: str) -> None:
        spec = kernel_set.spec
        self.prefix, self._kernel_set, self._device = prefix, kernel_set, vars(properties)
        self._derived = {arg.name: arg.value for arg in spec.scalars if isinstance(arg.value, Expression)}
        self._steps: dict[str, str] = {}
        self.words = dict.fromkeys(DTYPES)
        deciding = [*kernel_set.key_fields.values(), *spec.requires, *(c for t in spec.tunables for c in t.requires)]
        read = {name for expression in deciding for name in expression.names}
        for arg in reversed(spec.scalars):
            read |= self._derived[arg.name].names if arg.name in read & self._derived.keys() else set()
        # They depend on the set alone, so a header from later tunes fits the same callers.
        self.parameters = {name: f"long long arg_{name}" for name in kernel_set.dimensions}
        self.parameters |= {name: f"const char *arg_{name}" for name in (*spec.dtype_variables, *spec.layout_variables)}
        self.parameters |= {name: f"long long arg_{name}" for name in spec.stride_names if name in read}
        for arg in spec.scalars:
            is_integer = arg.dtype in DTYPES and DTYPES[arg.dtype].exact
            if arg.is_free and (is_integer or arg.name in read):
                self.parameters[arg.name] = f"{'long long' if is_integer else 'double'} arg_{arg.name}"

    @property
    def steps(self) -> list[str]:
        return [f"const double {name} = {code};" for code, name in self._steps.items()]

    def encode(self, value: Any) -> float:
        if not isinstance(value, str):
            return float(value)
        self.words.setdefault(value)
        return float(_FIRST_WORD + _WORD_STEP * list(self.words).index(value))

    def variable(self, name: str) -> str:
        if name in self._derived:
            return self.value(self._derived[name])
        if array := self._kernel_set.layout_variables.get(name):
            usual = number(self.encode(array.row_major))
            return self._step(f"arg_{name} ? {self.prefix}_word(arg_{name}) : {usual}")
        is_word = "*" in self.parameters[name]
        return self._step(f"{self.prefix}_word(arg_{name})" if is_word else f"(double)arg_{name}")

    def value(self, expression: Expression, params: Mapping[str, Any] | None = None, of_the_key: bool = False) -> str:
        """An expression `of_the_key` reads the key's fields, and not the shape."""
        fields = self._kernel_set.key_fields if of_the_key else {}
        known = {name: value for name, value in self._device.items() if name not in fields} | dict(params or {})
        return self._node(ast.parse(expression.text, mode="eval").body, known, fields)

    def all_of(self, values: Iterable[str]) -> str:
        return " && ".join(f"{self.prefix}_holds({value})" for value in values) or "1"

    def _node(self, node: ast.expr, known: Mapping[str, Any], fields: Mapping[str, Expression]) -> str:
        def sub(child: ast.expr) -> str:
            return self._node(child, known, fields)

        def apply(operator: type, *operands: str) -> str:
            return self._step(_OPERATORS[operator].format(*operands, p=self.prefix))

        def fold(operator: type, operands: Iterable[str]) -> str:
            return reduce(lambda left, right: apply(operator, left, right), operands)

        if (whole := Expression(ast.unparse(node))).names <= known.keys():
            try:
                return number(self.encode(whole.value(known)))
            except SpecError:
                return "NAN"
        match node:
            case ast.Name(id=name):
                return self.value(fields[name]) if name in fields else self.variable(name)
            case ast.UnaryOp():
                return apply(type(node.op), sub(node.operand))
            case ast.BinOp():
                return apply(type(node.op), sub(node.left), sub(node.right))
            case ast.BoolOp():
                return fold(type(node.op), map(sub, node.values))
            case ast.IfExp():
                return apply(ast.IfExp, sub(node.test), sub(node.body), sub(node.orelse))
            case ast.Compare(ops=[ast.In() | ast.NotIn() as op], comparators=[ast.Tuple(items) | ast.List(items)]):
                needle = sub(node.left)
                found = fold(ast.Or, [f"(0 * {needle})", *(apply(ast.Eq, needle, sub(item)) for item in items)])
                return found if isinstance(op, ast.In) else apply(ast.Not, found)
            case ast.Compare():
                sides = pairwise(map(sub, [node.left, *node.comparators]))
                return fold(ast.And, (apply(type(op), *pair) for op, pair in zip(node.ops, sides, strict=True)))
        assert isinstance(node, ast.Call)
        assert isinstance(node.func, ast.Name)
        form = _FUNCTIONS[node.func.id]
        if node.func.id == "anchor":
            given = dict(zip(_ANCHOR_DEFAULTS, node.args[1:], strict=False)) | {k.arg: k.value for k in node.keywords}
            stated = {name: sub(value) for name, value in given.items() if ast.unparse(value) != "None"}
            return self._step(form.format(sub(node.args[0]), *(_ANCHOR_DEFAULTS | stated).values(), p=self.prefix))
        if node.func.id in ("min", "max"):
            return reduce(lambda a, b: self._step(form.format(a, b, p=self.prefix)), map(sub, node.args))
        operands = [*map(sub, node.args)]
        if len(operands) == 1 + (node.func.id == "cdiv"):
            return self._step(form.format(*operands, p=self.prefix))
        return self._step(" + ".join([*operands, "NAN"]))  # as Python fails for the wrong number of arguments

    def _step(self, code: str) -> str:
        return self._steps.setdefault(code, f"v{len(self._steps)}")
