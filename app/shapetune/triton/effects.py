"""What a Triton kernel may write, and what it takes indices from, read from its source. Where that cannot be told,
it may do either with anything."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import triton.language as tl

_STORE = re.compile(r"store|scatter|atomic_\w+|\w*descriptor_store|store_tensor_descriptor")
# Their results are values, whatever pointers they are given.
_LOAD = re.compile(r"load|gather|atomic_\w+|\w*descriptor_load|load_tensor_descriptor")
_RANDOM = re.compile(r"rand(n|int)?(4x)?|philox\w*")
_OPAQUE = re.compile(r"inline_asm_elementwise|extern\w*")
_NOT_POINTERS = ("dtype", "type", "shape")
_LOADED = "*"  # before a parameter's name: a value that was loaded through it


@dataclass
class Effects:
    """Each of `stores` has the parameters that one store's address may come from."""

    stores: list[frozenset[str]] = field(default_factory=list)
    escapes: set[str] = field(default_factory=set)  # parameters that reach code which cannot be read
    controls: set[str] = field(default_factory=set)  # what reaches an address, a mask, a loop or a branch
    unused: frozenset[str] = frozenset()  # parameters that it never names
    makes_pointers: bool = False  # from integers, as for a table of addresses
    draws_random: bool = False
    multiplies_matrices: bool = False

    @property
    def written(self) -> frozenset[str]:
        return frozenset(self.escapes).union(*self.stores)

    @property
    def finest_rounding(self) -> str:
        """`tl.dot` rounds float32 to TF32 for some tile sizes and not for others."""
        return "float16" if self.multiplies_matrices else "float64"

    @property
    def indices(self) -> frozenset[str]:
        """The parameters whose contents decide where it reads and writes, or how long it runs."""
        return frozenset(self.escapes | {name.lstrip(_LOADED) for name in self.controls if name.startswith(_LOADED)})


@cache
def effects_of(function: Callable[..., Any]) -> Effects:
    return _Analysis(function, frozenset()).effects


class _Analysis:
    """It ignores the order of statements: a name may hold whatever is assigned to it anywhere."""

    def __init__(self, function: Callable[..., Any], callers: frozenset[object]) -> None:
        parameters = list(inspect.signature(function).parameters)
        self._function, self._callers = function, callers | {function}
        self._sources = {name: {name} for name in parameters}
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
            nodes = [node for statement in getattr(tree, "body", ()) for node in ast.walk(statement)]
        except (OSError, SyntaxError):
            self.effects = Effects(escapes=set(parameters), multiplies_matrices=True)
            return
        self.effects = Effects(unused=frozenset(parameters) - {n.id for n in nodes if isinstance(n, ast.Name)})
        while self._follow_assignments(nodes):
            pass
        for node in nodes:
            self.effects.makes_pointers |= getattr(node, "attr", getattr(node, "id", "")) == "pointer_type"
            if isinstance(node, ast.Call):
                self._note_call(node)
            elif isinstance(node, ast.For | ast.While | ast.If):
                self.effects.controls |= self._sources_of(node.iter if isinstance(node, ast.For) else node.test)

    def _follow_assignments(self, nodes: list[ast.AST]) -> bool:
        """Whether anything new was learned."""
        before = sum(map(len, self._sources.values()))
        for node in nodes:
            match node:
                case ast.Assign(targets=targets, value=value):
                    self._assign(targets, value)
                case ast.AugAssign(target=target, value=value) | ast.AnnAssign(target=target, value=value) if value:
                    self._assign([target], value)
                case ast.NamedExpr(target=target, value=value):
                    self._assign([target], value)
                case ast.For(target=target, iter=value) | ast.comprehension(target=target, iter=value):
                    self._assign([target], value)
        return sum(map(len, self._sources.values())) > before

    def _assign(self, targets: Iterable[ast.expr], value: ast.expr) -> None:
        for target in targets:
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
                for pair in zip(target.elts, value.elts, strict=True):
                    self._assign(pair[:1], pair[1])
                continue
            for name in (node.id for node in ast.walk(target) if isinstance(node, ast.Name)):
                self._sources.setdefault(name, set()).update(self._sources_of(value))

    def _origins(self, *nodes: ast.AST) -> frozenset[str]:
        """The parameters that these expressions may point into."""
        return frozenset(name for name in self._sources_of(*nodes) if not name.startswith(_LOADED))

    def _sources_of(self, *nodes: ast.AST) -> frozenset[str]:
        """Those, and the loaded values that the expressions may depend on."""
        found: set[str] = set()
        for node in nodes:
            if isinstance(node, ast.Name):
                found |= self._sources.get(node.id, set())
            elif isinstance(node, ast.Attribute) and node.attr in _NOT_POINTERS:
                continue
            elif isinstance(node, ast.Call) and (self._helper(node) or _LOAD.fullmatch(_name(node))):
                inner = self._sources_of(*ast.iter_child_nodes(node))
                found |= _loaded(inner) | (inner if self._helper(node) else set())
            else:
                found |= self._sources_of(*ast.iter_child_nodes(node))
        return frozenset(found)

    def _note_call(self, call: ast.Call) -> None:
        name, effects = _name(call), self.effects
        callee = self._resolve(call.func)
        if helper := self._helper(call):
            self._note_helper(call, helper)
        elif _STORE.fullmatch(name):
            # A descriptor's or a pointer's own method, or else `tl.store(pointer, ...)`.
            own = [call.func] if callee is None else call.args[:1] or [each.value for each in call.keywords]
            effects.stores.append(self._origins(*own))
        elif _OPAQUE.fullmatch(name) or (callee is None and not hasattr(tl.tensor, name) and not _LOAD.fullmatch(name)):
            effects.escapes |= self._origins(call)
        if not helper and (_STORE.fullmatch(name) or _LOAD.fullmatch(name)):
            # `tl.store(pointer, value, mask)` and the atomics are given a value, which decides nothing.
            values = call.args[1:2] if _STORE.fullmatch(name) else []
            values += [each.value for each in call.keywords if each.arg in ("value", "val")]
            parts = (call.func, *call.args, *(each.value for each in call.keywords))
            effects.controls |= self._sources_of(*(part for part in parts if part not in values))
        effects.draws_random |= bool(_RANDOM.fullmatch(name))
        effects.multiplies_matrices |= name.startswith("dot")

    def _note_helper(self, call: ast.Call, helper: Callable[..., Any]) -> None:
        if helper in self._callers:  # what it does is being noted already, but not for these arguments
            self.effects.escapes |= self._origins(call)
            return
        inner, everything = _Analysis(helper, self._callers).effects, self._origins(call)
        given = dict(zip(inspect.signature(helper).parameters, call.args, strict=False))
        given |= {each.arg or "": each.value for each in call.keywords}
        is_plain = "" not in given and not any(isinstance(arg, ast.Starred) for arg in call.args)

        def in_our_terms(names: Iterable[str]) -> frozenset[str]:
            return self._origins(*(given[name] for name in names if name in given)) if is_plain else everything

        for name in inner.controls:
            argument = given.get(name.lstrip(_LOADED)) if is_plain else call
            sources = self._sources_of(argument) if argument else frozenset()
            self.effects.controls |= _loaded(sources) if name.startswith(_LOADED) else sources
        self.effects.stores += map(in_our_terms, inner.stores)
        self.effects.escapes |= in_our_terms(inner.escapes)
        self.effects.makes_pointers |= inner.makes_pointers
        self.effects.draws_random |= inner.draws_random
        self.effects.multiplies_matrices |= inner.multiplies_matrices

    def _helper(self, call: ast.Call) -> Callable[..., Any] | None:
        """The JIT function that it calls, unless that is Triton's own."""
        function = getattr(self._resolve(call.func), "fn", None)
        return function if inspect.isfunction(function) and not function.__module__.startswith("triton.") else None

    def _resolve(self, node: ast.expr) -> Any:
        """What a global name, or an attribute of one, stands for. None for anything local."""
        if isinstance(node, ast.Attribute):
            return getattr(self._resolve(node.value), node.attr, None)
        if not isinstance(node, ast.Name) or node.id in self._sources:
            return None
        found = inspect.getclosurevars(self._function)
        return {**found.builtins, **self._function.__globals__, **found.nonlocals}.get(node.id)


def _loaded(names: Iterable[str]) -> set[str]:
    return {_LOADED + name.lstrip(_LOADED) for name in names}


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))
