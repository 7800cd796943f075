"""What a command that tunes is given: a set or its file, `NAME=VALUE` words, `.npy` files, and a budget."""

import math
import stat
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeVar

import numpy as np
from numpy.lib import format as npy

from shapetune import client as sdk
from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.client.operations import body_of
from shapetune.client.upload import name_of_dtype
from shapetune.protocol import messages
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.files import names_a_file, read_set
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.problem.shape_text import default_dtypes, read_named
from shapetune.spec.problem.shapes import inputs_of
from shapetune.spec.properties import LANGUAGES, Properties

T = TypeVar("T")


class GivenSet:
    """A command `read`s it, checks its own arguments, `store`s it, and calls `make_current` once it has tuned. The
    last two do nothing to a registered set. The check comes first because a set's first version is current as soon
    as it is stored."""

    def __init__(self, set_or_file: str, version: str | None) -> None:
        document = read_set(Path(set_or_file)) if names_a_file(set_or_file) else None
        if document is not None and version:
            raise Failure("a file is a version of its own, so it does not go with --version", BAD_INPUT)
        self._file = None if document is None else KernelSet.parse(document)
        self.name, self._version = (self._file.name, self._file.version) if self._file else (set_or_file, version)
        self.is_a_file = self._file is not None

    def read(self, client: sdk.Client) -> KernelSet:
        if self._file:
            return self._file
        stored = client.get_set(self.name, version=self._version)
        if stored.kind == "functions":
            raise SpecError("set", f"{stored.name} is a set of functions, which only the programs that call it can run")
        self._version = stored.version
        return KernelSet.stored(stored.document, stored.version)

    def store(self, client: sdk.Client) -> str | None:
        """Returns its version."""
        if self._file:
            self._version = client.register(self._file.document, current=False).version
        return self._version

    def make_current(self, client: sdk.Client) -> None:
        if self._file:
            client.register(self._file.document)

    def waits_to_be_current(self, client: sdk.Client) -> bool:
        return self.is_a_file and client.get_set(self.name).version != self._version

    def other_version(self, client: sdk.Client, wanted: str) -> str:
        """To a file that is not current yet, `previous` is the version that it will replace."""
        is_the_current = wanted == "previous" and self.waits_to_be_current(client)
        return client.get_set(self.name, version=None if is_the_current else wanted).version


def checked_choices(seconds: float | None, evaluations: int | None, exhaustive: bool, **others: Any) -> dict[str, Any]:
    """The options of a tune or a sweep as the SDK takes them, refused here if the service would refuse them."""
    limits = {name: value for name, value in (("seconds", seconds), ("evaluations", evaluations)) if value is not None}
    if limits and exhaustive:
        raise Failure(f"--exhaustive has no limit, so it does not go with --{min(limits)}", BAD_INPUT)
    choices = others | {"budget": "exhaustive" if exhaustive else limits or None}
    body_of(messages.Order, {"set": "", **choices})
    return choices


def words_of(arguments: Sequence[str]) -> dict[str, str]:
    words: dict[str, str] = {}
    for argument in arguments:
        name, _, value = (part.strip() for part in argument.partition("="))
        if not name or not value:
            raise Failure(f"expected NAME=VALUE, such as M=512 or a=512x256, not {argument!r}", BAD_INPUT)
        if name in words:
            raise Failure(f"{name} is given twice", BAD_INPUT)
        words[name] = value
    return words


def read_shape(kernel_set: KernelSet, words: Mapping[str, str], dtype: str | None) -> dict[str, Any]:
    """One shape, as `bind_named` takes it."""
    named = {name: read_word(kernel_set, name, text, dtype) for name, text in words.items()}
    return default_dtypes(kernel_set, named, dtype) | named


def read_word(kernel_set: KernelSet, name: str, text: str, dtype: str | None) -> Any:
    """`x=@x.npy` is the shape and the dtype of that array."""
    declared = {arg.name: arg.dtype for arg in kernel_set.spec.arrays}
    if name not in declared or not text.startswith("@"):
        return read_named(kernel_set, name, text)
    array = read_array(name, text[1:])
    if dtype not in (None, held := name_of_dtype(array.dtype)) and declared[name] in kernel_set.spec.dtype_variables:
        raise SpecError(name, f"{text[1:]} holds {held}, but --dtype says {dtype}")
    return array.shape, held


def arrays_of(words: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Those that are given as files."""
    return {name: read_array(name, text[1:]) for name, text in words.items() if text[0] == "@"}


def arguments_of(problem: Problem, named: Mapping[str, Any]) -> dict[str, Any]:
    """A request for one shape takes arrays and scalars, whatever it was `named` by."""
    scalars = {arg.name: named[arg.name] for arg in problem.kernel_set.spec.scalars if arg.name in named}
    return scalars | {name: for_the_sdk(form) for name, form in inputs_of(problem, named).items()}


def for_the_sdk(value: Any) -> Any:
    return sdk.Shape(*value) if isinstance(value, tuple) else value


def on_a_device(client: sdk.Client, wanted: str | None, kernel_set: KernelSet, bind: Callable[[Properties], T]) -> T:
    """Bind a shape here. The service chooses the device, so this fails only if it does on each that `wanted` may be."""
    devices = client.devices()
    matches = [device for device in devices if wanted in (None, device.id, device.hardware, device.kind)]
    if not matches:
        names = {name for device in devices for name in (device.id, device.kind)}
        raise SpecError(
            "device", unknown("device", wanted, names) if wanted else "no worker has joined this service yet"
        )
    languages = {tunable.language for tunable in kernel_set.spec.tunables}
    matches.sort(key=lambda one: (not one.workers, languages.isdisjoint(LANGUAGES[one.kind]), one.kind != "cuda"))
    errors = []
    for device in matches:
        try:
            return bind(Properties(**device.properties))
        except SpecError as error:
            errors.append(error)
    raise errors[0]


def read_array(name: str, file: str) -> np.ndarray:
    """Mapped, so that nothing but its header is read until it is sent. It never unpickles."""
    try:
        return _mapped(Path(file).expanduser())
    except OSError as error:
        raise SpecError(name, f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RuntimeError) as error:
        raise SpecError(name, f"{file}: {error}") from None


def _mapped(path: Path) -> np.ndarray:
    if not stat.S_ISREG((facts := path.stat()).st_mode):
        raise ValueError("it is not a regular file")
    with path.open("rb") as file:
        if not (magic := file.read(npy.MAGIC_LEN)).startswith(npy.MAGIC_PREFIX):
            kind = "an archive, such as .npz or .pt" if magic.startswith(b"PK") else "not a .npy file"
            raise ValueError(f"it is {kind if magic else 'empty'}; write each array with numpy.save")
        read_header = npy.read_array_header_1_0 if magic.endswith(b"\1\0") else npy.read_array_header_2_0
        try:
            shape, is_fortran, dtype = read_header(file)
        except (ValueError, SyntaxError, TokenError, TypeError, LookupError):
            raise ValueError("its .npy header is damaged or cut short") from None
        start = file.tell()
    if dtype.hasobject:
        raise ValueError("it holds Python objects, not numbers")
    if min(shape, default=1) < 1:
        raise ValueError(f"each dimension must be 1 or more, and its shape is {shape}")
    if (needed := math.prod(shape) * dtype.itemsize) > facts.st_size - start:
        raise ValueError(f"it is cut short: its array takes {needed:,} bytes, and it has {facts.st_size - start:,}")
    return np.memmap(path, dtype, "r", start, shape, "F" if is_fortran else "C")
