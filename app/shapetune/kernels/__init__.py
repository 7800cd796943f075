"""The built-in sets, in the same form that users write."""

from functools import cache
from pathlib import Path

from shapetune.spec.files import read_set
from shapetune.spec.kernel_set import KernelSet


@cache
def builtin_sets() -> tuple[KernelSet, ...]:
    files = (folder / f"{folder.name}.toml" for folder in sorted(Path(__file__).parent.iterdir()))
    return tuple(KernelSet.parse(read_set(path)) for path in files if path.is_file())
