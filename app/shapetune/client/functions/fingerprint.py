"""A function set's version: a hash of its functions' code, and of all that the code captures.

It follows closures, defaults, partials, bound objects, and the helpers and constants that a function names,
wherever they are installed. The standard library and the great numerical libraries count by their versions
instead. Mutable globals do not count: they are mostly caches and counters, which would give every process a
version of its own.
"""

import dataclasses
import dis
import functools
import hashlib
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from shapetune.client import arrays, errors
from shapetune.client.functions.keys import key_text
from shapetune.verify.voting import Origin

_MAX_DEPTH = 40
# Too large to follow, and not edited without a new version.
_LIBRARIES = sys.stdlib_module_names | frozenset(
    """cupy cupyx cupy_backends jax jaxlib ml_dtypes numba numpy pandas scipy shapetune sklearn tensorflow torch
    torchvision transformers triton""".split()
)
# Where JIT compilers and decorators keep the function that they wrap.
_WRAPPED = ("__wrapped__", "py_func", "fn")


def fingerprint(value: Any) -> str:
    return _Walk(_members).text(value)


def fingerprints(values: Iterable[Any]) -> list[str]:
    """Each depends on its own value alone, but the code and the arrays that they share are read only once."""
    read: dict[int, tuple[list[Any], Any]] = {}  # with each object, so that its id is not reused

    def members_of(value: Any) -> list[Any]:
        if id(value) not in read:
            read[id(value)] = (
                [hashlib.sha256(m).digest() if isinstance(m, bytes) else m for m in _members(value)],
                value,
            )
        return read[id(value)][0]

    return [_Walk(members_of).text(value) for value in values]


def origin_of(function: Any) -> Origin:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, MethodType):
        return Origin(id(function.__func__), (id(function.__func__), id(function.__self__)))
    if isinstance(function, FunctionType):
        # One decorator around two functions leaves them two.
        wrapped = [c.cell_contents for c in function.__closure__ or () if _is_filled(c) and callable(c.cell_contents)]
        return Origin((id(function.__code__), *map(id, wrapped)), id(function))
    return Origin(id(function) if _is_library(type(function)) else id(type(function)), id(function))


class _Walk:
    def __init__(self, members_of: Callable[[Any], list[Any]]) -> None:
        self._members_of = members_of
        self._digest = hashlib.sha256(sys.implementation.cache_tag.encode())
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that its id is not reused

    def text(self, value: Any) -> str:
        self._visit(value, 0)
        return self._digest.hexdigest()[:24]

    def _visit(self, value: Any, depth: int) -> None:
        if value is None or isinstance(value, int | float | complex | str | bytes):
            self._add(repr(value))
        elif depth > _MAX_DEPTH:
            self._add("...")
        elif not isinstance(value, tuple | frozenset) and id(value) in self._seen:
            self._add(f"@{self._seen[id(value)][0]}")
        else:
            if not isinstance(value, tuple | frozenset):
                self._seen[id(value)] = (len(self._seen), value)
            self._add(type(value).__name__)
            for member in self._members_of(value):
                self._add(member) if isinstance(member, bytes) else self._visit(member, depth + 1)

    def _add(self, part: str | bytes) -> None:
        self._digest.update(part if isinstance(part, bytes) else part.encode(errors="replace"))
        self._digest.update(b"\0")


def _members(value: Any) -> list[Any]:
    if library := arrays.library_of(value):
        return [library.dtype_name(value), tuple(value.shape), library.to_host(value).tobytes()]
    match value:
        case tuple() | list():
            return [len(value), *value]
        case Mapping():
            return [len(value), *value.items()]
        case Set():
            return sorted(map(fingerprint, value))
        case CodeType():
            return [value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, value.co_varnames]
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
            own = [value.__code__, value.__defaults__, value.__kwdefaults__, cells]
            return own + ([_release(value)] if _is_library(value) else _named_by(value))
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case ModuleType():
            return [_release(value)]
        case type() if not _is_library(value):
            named = {name: member for name, member in vars(value).items() if callable(member) or name[0] != "_"}
            return [value.__name__, value.__bases__, named]
        case type():
            return [value.__name__, _release(value)]
    return _state(value)


def _is_filled(cell: CellType) -> bool:
    with suppress(ValueError):
        return cell.cell_contents is not cell
    return False


def _state(value: Any) -> list[Any]:
    kind = type(value)
    attributes = dict(getattr(value, "__dict__", {}))
    for slot in (slot for base in kind.__mro__ for slot in getattr(base, "__slots__", ()) if slot[:2] != "__"):
        attributes[slot] = getattr(value, slot, None)
    if isinstance(value, Enum):
        return [key_text(value), value.value]
    if not _is_library(kind):
        return [kind, attributes]
    if not dataclasses.is_dataclass(value):
        with suppress(errors.InvalidRequest):
            return [key_text(value)]
    wrapped = [attributes[name] for name in _WRAPPED if callable(attributes.get(name))]
    if wrapped:
        return [kind, wrapped[0]]
    # A library's object counts by its settings and a layer's weights. A logger's or a queue's state is no setting.
    kept = ("_parameters", "_buffers", "_modules")
    settings = {name: member for name, member in attributes.items() if name[0] != "_" or name in kept}
    is_plumbing = kind.__module__.partition(".")[0] in (*sys.stdlib_module_names, "shapetune")
    name = getattr(value, "__name__", None)
    own = {} if is_plumbing and not isinstance(value, SimpleNamespace | Namespace) else settings
    return [kind, name if isinstance(name, str) else None, getattr(value, "__self__", None), own]


def _named_by(function: FunctionType) -> list[Any]:
    codes = list(_codes(function.__code__))
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))
    spaces = [function.__globals__]
    for space in spaces:  # it grows, for a helper such as `package.module.helper`
        modules = (m for name in names if isinstance(m := space.get(name), ModuleType) and not _is_library(m))
        spaces += [vars(module) for module in modules if not any(vars(module) is other for other in spaces)]
    named = [
        (name, _dependency(_without_location(space[name], space)))
        for space in spaces
        for name in names
        if name in space
    ]
    return named + [source for code in codes for source in _imported_by(code, function.__globals__.get("__package__"))]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _imported_by(code: CodeType, package: str | None) -> Iterator[str]:
    """The sources of the modules that it imports as it runs. They may not be loaded yet, and are left so."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (level.argval or step.argval.partition(".")[0] not in _LIBRARIES):
            with suppress(ImportError, OSError, ValueError):
                name = resolve_name("." * level.argval + step.argval, package)
                yield from filter(None, map(_source, [name, *(f"{name}.{each}" for each in members.argval or ())]))


def _source(name: str) -> str | None:
    top, *rest = name.split(".")
    spec = find_spec(top)
    for part in rest:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, folders) if folders else None
    return spec.loader.get_source(spec.name) if spec and isinstance(spec.loader, SourceFileLoader) else None


def _without_location(value: Any, space: Mapping[str, Any]) -> Any:
    """A path into a module's own package, as from `__file__`, counts from that package."""
    if not isinstance(value, str) or not (file := space.get("__file__")):
        return value
    depth = len((space.get("__package__") or "").split(".")) - 1
    return value.replace(str(Path(file).parents[depth]), "") if os.path.isabs(value) else value


def _dependency(value: Any) -> Any:
    if isinstance(value, FunctionType) and _is_library(value):
        return value.__qualname__, _release(value)
    frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    constant = isinstance(
        value, int | float | complex | str | bytes | tuple | frozenset | np.generic | np.dtype | Enum | ModuleType
    )
    return value if constant or frozen or callable(value) or type(value).__name__ in ("constexpr", "dtype") else None


def _module_of(value: Any) -> ModuleType | None:
    return value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", None) or "")


def _is_library(value: Any) -> bool:
    """Compiled code has no source to follow, so it counts as a library too."""
    # `functools.wraps` lends a wrapper the wrapped function's module, so a function goes by its globals.
    space = value.__globals__ if isinstance(value, FunctionType) else getattr(_module_of(value), "__dict__", {})
    name, path = str(space.get("__name__", "__main__")), space.get("__file__")
    if name.partition(".")[0] in _LIBRARIES:
        return True
    is_package = "__path__" in space
    return name != "__main__" and not isinstance(value, FunctionType) and not (is_package or str(path).endswith(".py"))


def _release(value: Any) -> str:
    module = _module_of(value)
    if module is None or not _is_library(module):
        return ""
    top = module.__name__.partition(".")[0]
    version = getattr(sys.modules.get(top), "__dict__", {}).get("__version__", "")
    path = None if top in _LIBRARIES else getattr(module, "__file__", None)
    return f"{top} {_digest_of_file(path) if path else version}"


@functools.cache
def _digest_of_file(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
