"""A set, and the `NAME=VALUE` words that follow it on a command line."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.array_files import read_array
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


def document_in(set_or_file: str) -> dict[str, Any] | None:
    """None for the name of a registered set."""
    return read_set(Path(set_or_file)) if names_a_file(set_or_file) else None


def checked_choices(options: argparse.Namespace) -> dict[str, Any]:
    """The options of a tune or a sweep, refused here if the service would refuse them."""
    choices = session.tuning_choices(options)
    body_of(messages.Order, {"set": "", **choices})
    return choices


def words_of(arguments: list[str]) -> dict[str, str]:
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
