"""A set, and the `NAME=VALUE` words that follow it on a command line."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from shapetune.cli.array_files import read_array
from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.client.operations import Shape
from shapetune.client.upload import name_of_dtype
from shapetune.spec.dtypes import is_dtype_variable
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.files import names_a_file, read_set
from shapetune.tuning.values import read_value


def document_in(set_or_file: str) -> dict[str, Any] | None:
    """None for the name of a registered set."""
    return read_set(Path(set_or_file)) if names_a_file(set_or_file) else None


def words_of(arguments: list[str]) -> dict[str, str]:
    words: dict[str, str] = {}
    for argument in arguments:
        name, _, value = (part.strip() for part in argument.partition("="))
        if not name or not value:
            raise Failure(f"expected NAME=VALUE, such as a=512x256, not {argument!r}", BAD_INPUT)
        if name in words:
            raise Failure(f"{name} is given twice", BAD_INPUT)
        words[name] = value
    return words


def arguments_of(words: dict[str, str], args: list[dict[str, Any]], dtype: str | None) -> dict[str, Any]:
    """`x=1000` is a shape or a number, whichever the set's `args` declare. `x=@x.npy` is the shape of that array."""
    declared = {arg["name"]: arg for arg in args}
    is_open = {arg["name"]: is_dtype_variable(arg["dtype"]) for arg in args if "shape" in arg}
    arguments: dict[str, Any] = {}
    for name, text in words.items():
        if name not in declared:
            raise SpecError("", unknown("argument", name, declared))
        if name in is_open:
            # In a set with no open dtype, --dtype goes to every array, so that a wrong one is refused.
            wanted = dtype if is_open[name] or not any(is_open.values()) else None
            arguments[name] = _shape_in(name, text[1:], wanted) if text[0] == "@" else shape_of(name, text, wanted)
        elif isinstance(number := read_value(text), str):
            raise SpecError(name, f"expected a number, not {text!r}")
        else:
            arguments[name] = number
    return arguments


def arrays_of(words: dict[str, str]) -> dict[str, np.ndarray]:
    """Those that are given as files."""
    return {name: read_array(name, text[1:]) for name, text in words.items() if text[0] == "@"}


def _shape_in(name: str, file: str, dtype: str | None) -> Shape:
    array = read_array(name, file)
    if dtype not in (None, held := name_of_dtype(array.dtype)):
        raise SpecError(name, f"{file} holds {held}, but --dtype says {dtype}")
    return Shape(array.shape, held)


def shape_of(name: str, text: str, dtype: str | None = None) -> Shape:
    """From `512x256` or `512x256:float16`."""
    sizes, _, own_dtype = text.partition(":")
    try:
        shape = [int(size) for size in re.split("[xX,*\u00d7]", sizes.strip("()[], "))]
    except ValueError:
        raise SpecError(name, f"expected a shape such as 512x256, not {sizes[:60]!r}") from None
    return Shape(shape, own_dtype.strip() or dtype)
