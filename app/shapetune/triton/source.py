"""A Triton kernel as a module of its own: its source, with its helpers and the globals that they name."""

import ast
import inspect
import math
import sys
import textwrap
from types import FunctionType, ModuleType
from typing import Any

import triton
import triton.language as tl

from shapetune.devices.triton.binding import is_constexpr

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "noinline", "debug")
_HEADER = "import importlib\n\nimport triton\nimport triton.language as tl\n"
_PLAIN_MODULES = ("triton", "math")  # which a worker has as well


class NotReplayable(Exception):
    """Says why a call cannot be made outside its program."""


class Module:
    """Functions from many modules end up in this one, so each global gets a name that no other has."""

    def __init__(self) -> None:
        self._parts: list[str] = []  # each after what it needs to be defined
        self._names: dict[int, str] = {id(triton): "triton", id(tl): "tl"}
        self._taken = {"importlib", "triton", "tl"}
        self._kept: list[object] = []  # so that no id is used again

    @property
    def source(self) -> str:
        return "\n".join([_HEADER, *self._parts])

    def expression(self, value: Any, what: str) -> str:
        """Python that gives this value in the module. `what` names it in an error."""
        if value is None or type(value) in (bool, int, str):
            return repr(value)
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f"float('{float(value)}')"
        if type(value) in (tuple, list):
            items = "".join(f"{self.expression(item, what)}, " for item in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if isinstance(value, tl.constexpr):
            return f"tl.constexpr({self.expression(value.value, what)})"
        if type(value) is tl.dtype:
            return next(f"tl.{n}" for n, each in vars(tl).items() if type(each) is tl.dtype and each == value)
        if isinstance(value, ModuleType) and _is_plain(value.__name__):
            return f"importlib.import_module({value.__name__!r})"
        function = value.fn if isinstance(getattr(value, "fn", None), FunctionType) else value
        home, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
        if _is_plain(home) and hasattr(sys.modules[home], name):
            return f"importlib.import_module({home!r}).{name}"
        if function is not value and _is_plain(type(value).__module__):
            return self._function(value)
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        raise NotReplayable(f"{what} is a {kind}, which exists only in the program")

    def name_for(self, value: Any, wanted: str, avoiding: set[str]) -> str:
        """A global that holds the value, and that is none of a function's own variables."""
        if (name := self._names.get(id(value))) is None:
            text = self.expression(value, wanted)
            if (name := self._names.get(id(value))) is None:  # a function has named itself
                name = self._claim(value, wanted, avoiding)
                self._parts.append(f"{name} = {text}")
        if name in avoiding:
            self._parts.append(f"{(alias := self._unused(wanted, avoiding))} = {name}")
            return alias
        return name

    def _function(self, jitted: Any) -> str:
        if name := self._names.get(id(jitted)):
            return name
        function = jitted.fn
        name, decorator = self._claim(jitted, function.__name__, set()), _decorator(jitted)
        try:
            (tree,) = ast.parse(getattr(jitted, "src", None) or textwrap.dedent(inspect.getsource(function))).body
        except (OSError, SyntaxError):
            raise NotReplayable(f"the source of {function.__name__} cannot be read") from None
        assert isinstance(tree, ast.FunctionDef)
        tree.name, tree.decorator_list, tree.returns = name, [], None
        _Globals(self, function, tree).rewrite()
        self._parts.append(f"\n@{decorator}\n{ast.unparse(tree)}\n")
        return name

    def _claim(self, value: Any, wanted: str, avoiding: set[str]) -> str:
        self._kept.append(value)
        self._names[id(value)] = name = self._unused(wanted, avoiding)
        return name

    def _unused(self, wanted: str, avoiding: set[str]) -> str:
        name = wanted
        while name in self._taken or name in avoiding:
            name += "_"
        self._taken.add(name)
        return name


class _Globals(ast.NodeTransformer):
    """Gives each global that one function names its name in the module."""

    def __init__(self, module: Module, function: FunctionType, tree: ast.FunctionDef) -> None:
        self._module, self._function, self._tree = module, function, tree
        self._scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        self._own = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        self._own |= {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}

    def rewrite(self) -> None:
        """Defaults and annotations were evaluated where the function was defined, so they go by their values."""
        arguments, parameters = self._tree.args, inspect.signature(self._function).parameters
        for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
            argument.annotation = self._annotation(parameters[argument.arg])
        defaults = [(name, each.default) for name, each in parameters.items() if each.default is not each.empty]
        arguments.defaults = [self._value(*each) for each in defaults[: len(arguments.defaults)]]
        arguments.kw_defaults = [
            default and self._value(argument.arg, parameters[argument.arg].default)
            for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        ]
        self._tree.body = [self.visit(statement) for statement in self._tree.body]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._global(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._global(node) if self._found(node) else self.generic_visit(node)

    def _global(self, node: ast.expr) -> ast.expr:
        found = self._found(node)
        return ast.Name(self._module.name_for(found[1], found[0], self._own)) if found else node

    def _found(self, node: ast.expr) -> tuple[str, Any] | None:
        """A global, or an attribute of something that a worker lacks, such as `utils.helper`: a name, and its value."""
        if isinstance(node, ast.Name):
            return (node.id, self._scope[node.id]) if node.id not in self._own and node.id in self._scope else None
        if isinstance(node, ast.Attribute) and (outer := self._found(node.value)):
            name, holder = outer
            is_foreign = isinstance(holder, ModuleType | type) and not _is_plain(
                getattr(holder, "__module__", holder.__name__)
            )
            if is_foreign and hasattr(holder, node.attr):
                return f"{name}_{node.attr}", getattr(holder, node.attr)
        return None

    def _annotation(self, parameter: inspect.Parameter) -> ast.expr | None:
        kind = parameter.annotation
        if kind is parameter.empty or kind is None:
            return None
        if is_constexpr(parameter):
            return ast.parse("tl.constexpr", mode="eval").body
        if isinstance(kind, type) and kind.__module__ == "builtins":
            return ast.Name(kind.__name__)
        # Triton reads a type in any form as its text, and passes over the rest.
        return ast.Constant(triton.runtime.jit._normalize_ty(kind))

    def _value(self, name: str, value: Any) -> ast.expr:
        return ast.parse(self._module.expression(value, f"the default of {name}"), mode="eval").body


def _decorator(jitted: Any) -> str:
    kind = type(jitted).__name__
    if kind == "ConstexprFunction":
        return "triton.constexpr_function"
    if kind not in ("JITFunction", "InterpretedFunction"):
        raise NotReplayable(f"{jitted.fn.__name__} is a {kind}, and workers take only @triton.jit")
    options = getattr(jitted, "kwargs", None) or vars(jitted)
    given = (f"{n}={v if isinstance(v, bool) else list(v)!r}" for n in _JIT_OPTIONS if (v := options.get(n)))
    return f"triton.jit({', '.join(given)})".removesuffix("()")


def _is_plain(module: str) -> bool:
    return module.partition(".")[0] in _PLAIN_MODULES
