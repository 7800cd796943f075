"""A function set's version: a hash of its functions' code, and of all that the code captures.

It follows closures, defaults, partials, bound objects, and the user's own helpers and constants that a
function names. An installed library counts by its version. Mutable globals do not count: they are mostly
caches and counters, which would give every process a version of its own.
"""

import dataclasses
import functools
import hashlib
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Hashable, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from shapetune.client import arrays, errors
from shapetune.client.functions.keys import key_text

_MAX_DEPTH = 40
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# Where JIT compilers and decorators keep the function that they wrap.
_WRAPPED = ("__wrapped__", "py_func", "fn")


def fingerprint(value: Any) -> str:
    digest = hashlib.sha256(sys.implementation.cache_tag.encode())
    for part in _Walk().parts(value, 0):
        digest.update(part if isinstance(part, bytes) else part.encode(errors="replace"))
        digest.update(b"\0")
    return digest.hexdigest()[:24]


class Origin(NamedTuple):
    family: Hashable  # shared by closures of one factory, and by instances of one class
    member: Hashable  # shared only by one function under several names, and by its partials


def origin_of(function: Any) -> Origin:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, MethodType):
        return Origin(id(function.__func__), (id(function.__func__), id(function.__self__)))
    if isinstance(function, FunctionType):
        # One decorator around two functions leaves them two.
        wrapped = [c.cell_contents for c in function.__closure__ or () if _is_filled(c) and callable(c.cell_contents)]
        return Origin((id(function.__code__), *map(id, wrapped)), id(function))
    return Origin(id(function) if _is_installed(type(function)) else id(type(function)), id(function))


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that its id is not reused

    def parts(self, value: Any, depth: int) -> Iterator[str | bytes]:
        if value is None or isinstance(value, int | float | complex | str | bytes):
            yield repr(value)
        elif depth > _MAX_DEPTH:
            yield "..."
        elif not isinstance(value, tuple | frozenset) and id(value) in self._seen:
            yield f"@{self._seen[id(value)][0]}"
        else:
            if not isinstance(value, tuple | frozenset):
                self._seen[id(value)] = (len(self._seen), value)
            yield type(value).__name__
            for member in _members(value):
                yield from [member] if isinstance(member, bytes) else self.parts(member, depth + 1)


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
            return own + ([_release(value)] if _is_installed(value) else _named_by(value))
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
        case type() if not _is_installed(value):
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
    if not _is_installed(kind):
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
    names = list(dict.fromkeys(_names(function.__code__)))
    spaces = [function.__globals__]
    modules = [m for name in names if isinstance(m := function.__globals__.get(name), ModuleType)]
    spaces += [vars(module) for module in modules if not _is_installed(module)]
    return [(name, _dependency(space[name])) for space in spaces for name in names if name in space]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _dependency(value: Any) -> Any:
    if isinstance(value, FunctionType) and _is_installed(value):
        return value.__qualname__, _release(value)
    frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    constant = isinstance(
        value, int | float | complex | str | bytes | tuple | frozenset | np.generic | np.dtype | Enum | ModuleType
    )
    return value if constant or frozen or callable(value) or type(value).__name__ in ("constexpr", "dtype") else None


def _module_of(value: Any) -> ModuleType | None:
    return value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", None) or "")


def _is_installed(value: Any) -> bool:
    module = _module_of(value)
    # `functools.wraps` lends a wrapper the wrapped function's module, so a function goes by its code.
    path = value.__code__.co_filename if isinstance(value, FunctionType) else getattr(module, "__file__", None)
    if path is None:
        return module is not None and module.__name__ != "__main__"
    return "-packages/" in path or path.startswith((_STANDARD_LIBRARY, "<frozen"))


def _release(value: Any) -> str:
    module = _module_of(value)
    package = sys.modules.get(module.__name__.partition(".")[0]) if module else None
    return f"{package.__name__} {vars(package).get('__version__', '')}" if package and _is_installed(package) else ""
