"""The headers that a CUDA source can include: NVIDIA's, and in `include/` the standard ones that NVRTC lacks."""

import os
import re
import sys
from functools import cache
from pathlib import Path

from cuda import pathfinder

from shapetune.spec.recipe import Unit

_STANDARD = Path(__file__).with_name("include")
# Each part of NVIDIA's headers: one of its files, its name to the pathfinder, and its folder in CUDA 12's wheels.
_PARTS = {
    "cudart": ("cuda_runtime.h", "cudart", "cuda_runtime"),
    "cccl": ("cuda/std/version", "cccl", "cuda_cccl"),
    "crt": ("crt/mma.h", "nvcc", "cuda_nvcc"),
}
_INCLUDED = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](\w+(?:/\w+)*(?:\.\w+)?)[>"]', re.MULTILINE | re.ASCII)
_CHANGED = re.compile(r"#[ \t]*(?:define|undef)[ \t]+(\w+)")
_DEFAULTED = re.compile(r"(?:#[ \t]*ifndef[ \t]|![ \t]*defined\b)[ \t(]*(\w+)")


@cache
def nvidia_folders(major: int) -> dict[str, Path | None]:
    """Where each part is, for CUDA `major`: in that version's wheels, or else in an installed toolkit.

    The pathfinder alone would give CUDA 13's wheels to NVRTC 12, where both are installed."""
    found = {}
    for part, (file, name, wheel) in _PARTS.items():
        places = [f"{wheel}/include"] if major == 12 else [f"cu{major}/include", f"cu{major}/include/cccl"]
        folders = (Path(root, "nvidia", place) for root in sys.path if root for place in places)
        found[part] = next((folder for folder in folders if (folder / file).is_file()), None) or _toolkit(name)
    return found


def folders(major: int) -> list[Path]:
    """In the order of search."""
    return list(dict.fromkeys([_STANDARD, *filter(None, nvidia_folders(major).values())]))


def hide_macros(unit: Unit, libraries: list[Path], folder: Path) -> None:
    """Keep a candidate's params out of the library headers that it includes, by wrappers written to `folder`.

    CUB has template parameters named BLOCK_THREADS and ITEMS_PER_THREAD, and so do the sets that tune it."""
    text = "\n".join([unit.source, *dict(unit.headers).values()])
    changed = set(_CHANGED.findall(text)) - set(_DEFAULTED.findall(text))
    hidden = {name: value for name, value in unit.macros if name not in {"NDEBUG", *changed} and name[0] != "_"}
    if not hidden:
        return
    # NVRTC has no push_macro. The test is false inside another library header, where they are hidden already.
    hide = f"#ifdef {next(iter(hidden))}\n" + "".join(f"#undef {name}\n" for name in hidden)
    restore = "".join(f"#undef {name}\n#define {name} {value}\n" for name, value in hidden.items())
    for name in set(_INCLUDED.findall(text)):
        if any(os.path.isfile(library / name) for library in libraries):
            include = f"#include_next <{name}>\n"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"{hide}{include}{restore}#else\n{include}#endif\n", encoding="utf-8")


def _toolkit(name: str) -> Path | None:
    try:
        folder = pathfinder.find_nvidia_header_directory(name)
    except RuntimeError:
        return None
    return Path(folder) if folder else None
