"""A call's signature: its exact shapes, strides, dtypes and integers, and which of its floats are 0 or 1."""

import hashlib
import os
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from shapetune.client import arrays
from shapetune.client.calls.arguments import leaves
from shapetune.protocol import messages

SignatureReader = Callable[..., Hashable]
_PLAIN = (int, bool, str, type(None))
_MOST_ITEMS = 64  # of a list of numbers, past which it is data


def signature_text(values: Mapping[str, Any], *first: str) -> str:
    """As in `x=float32[100,48] shift=2 beta=0`. It goes to the service, so it holds no data and no text."""
    parts = (f"{name}={_words(leaf)}" for label, value in values.items() for name, leaf in _parts(value, label))
    text = " ".join([*first, *parts]).replace("\0", "").encode(errors="replace").decode()
    room = messages.MAX_SIGNATURE - 20
    return text if len(text) <= room else f"{text[:room]}...{_digest(text)}"


def array_words(dtype: str, shape: Iterable[int]) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"


def reader_for(
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    first: Callable[..., Any] | None = None,
    exact: Collection[int | str] = (),
) -> SignatureReader:
    """A function of such a call that gives a key for a dictionary: the signature, and what `first` returns.
    The arguments whose places or names are in `exact` count by their values. It is written out for these types and
    keywords, since a loop would double the time of a warm call. Another form of call raises, or gives another key."""
    form = tuple((place, "exact" if place in exact else _sort(v)) for place, v in [*enumerate(args), *kwargs.items()])
    return _reader_factory(form, first is not None)(first)


@lru_cache(maxsize=1024)
def _reader_factory(form: tuple[tuple[int | str, str], ...], has_first: bool) -> Callable[..., SignatureReader]:
    keywords = [place for place, _ in form if isinstance(place, str)]
    # Keywords need not be identifiers, so they go into the source only as quoted text.
    names = [f"a{place}" if isinstance(place, int) else f"k[{place!r}]" for place, _ in form]
    parameters = ", ".join([*names[: len(form) - len(keywords)], *(["**k"] if keywords else [])])
    parts = [_EXPRESSIONS[sort].format(name) for name, (_, sort) in zip(names, form, strict=True)]
    parts += ["len(k)"] if keywords else []
    parts += [f"first({parameters})"] if has_first else []
    source = f"lambda first: lambda {parameters}: (form, {', '.join(parts)})"
    factory: Callable[..., SignatureReader] = eval(source, {"form": object(), "describe": _describe})
    return factory


_EXPRESSIONS = {
    "numpy": "{0}.shape, {0}.strides, {0}.dtype",
    "cupy": "{0}.shape, {0}.strides, {0}.dtype, {0}.device.id",
    "torch": "{0}.shape, {0}.stride(), {0}.dtype, {0}.device",
    "float": "{0} if {0} in (0, 1) else None",
    "exact": "{0}",
    "other": "describe({0})",
}


def _sort(value: Any) -> str:
    if library := arrays.library_of(value):
        return str(library.xp.__name__)
    return "float" if isinstance(value, float | np.floating) else "exact" if type(value) in _PLAIN else "other"


def _describe(value: Any) -> Hashable:
    return type(value), *((_words(leaf), _place(leaf)) for _, leaf in _parts(value, ""))


def _parts(value: Any, label: str) -> Any:
    """An object counts by the arrays in it. Its other attributes may well be counters."""
    found = list(leaves(value, label))
    is_container = isinstance(value, Mapping | list | tuple)
    return [(name, leaf) for name, leaf in found if is_container or arrays.library_of(leaf)] or [(label, value)]


def _place(value: Any) -> Hashable:
    library = arrays.library_of(value)
    return library and (library, library.ordinal(value))


def _words(value: Any) -> str:
    if library := arrays.library_of(value):
        strides = "" if library.is_contiguous(value) else f"/{library.strides(value)}".replace(" ", "")
        return array_words(library.dtype_name(value), value.shape) + strides
    if value is None or isinstance(value, int | np.integer | np.bool_):
        return str(value)
    if isinstance(value, float | np.floating):
        return f"{value:g}" if value in (0, 1) else "float"
    if isinstance(value, str):
        return f"text:{_digest(value)}"
    if isinstance(value, tuple) and len(value) <= _MOST_ITEMS:
        return f"({','.join(map(_words, value))})"
    if isinstance(value, list | tuple | bytes | bytearray):
        return f"{type(value).__name__}[{len(value)}]"
    shape = getattr(value, "shape", None)
    return type(value).__name__ + (str(list(shape)) if isinstance(shape, tuple) else "")


def _digest(text: str) -> str:
    """In letters, since digits would pass for sizes."""
    digest = hashlib.sha256(os.fsencode(text)).digest()[:8]
    return "".join(chr(ord("a") + byte % 26) for byte in digest)
