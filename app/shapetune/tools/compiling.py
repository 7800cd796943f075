"""A set's CUDA candidates, compiled with no GPU."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shapetune.client import Client, Unavailable
from shapetune.client.errors import refusal
from shapetune.client.operations import form_of
from shapetune.kernels import builtin_sets
from shapetune.server.worker.dry_run import DryRun, Report
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.files import names_a_file, read_set
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.properties import typical_gpu

Source = str | os.PathLike[str] | Mapping[str, Any]


def compile_set(source: Source, arch: str = "sm_90", given: Mapping[str, Any] | None = None) -> list[Report]:
    """What each candidate uses, or why it fails. `given` has dimensions, dtypes, scalars and arrays by name."""
    forms = {name: value if isinstance(value, str) else form_of(name, value) for name, value in (given or {}).items()}
    plain = {name: (form["shape"], form["dtype"]) if isinstance(form, dict) else form for name, form in forms.items()}
    try:
        return list(DryRun(set_from(source), typical_gpu(arch), plain).reports())
    except SpecError as error:
        raise refusal(error) from None


def set_from(source: Source) -> KernelSet:
    """A set itself, a file, a built-in set, or one that the running service has."""
    if isinstance(source, Mapping):
        return KernelSet.parse(dict(source))
    if not isinstance(source, str) or names_a_file(source):
        return KernelSet.parse(read_set(Path(source)))
    builtin = {kernel_set.name: kernel_set for kernel_set in builtin_sets()}
    if source in builtin:
        return builtin[source]
    try:
        with Client() as client:
            stored = client.get_set(source)
    except Unavailable:
        raise SpecError("", f"{unknown('set', source, builtin)} (no service is running to ask)") from None
    return KernelSet.stored(stored.document, stored.version)
