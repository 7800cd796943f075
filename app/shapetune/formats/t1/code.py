"""The kernel file that a T1 input names, with the headers beside it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from shapetune.formats.notes import Notes
from shapetune.formats.t1.model import T1Kernel
from shapetune.spec.errors import SpecError
from shapetune.spec.files import read_text

_FIELD = "KernelSpecification.KernelFile"
_LANGUAGES = {"cuda": "cuda", "nvcuda": "cuda", "pycuda": "cuda", "cupy": "cuda", "c": "c", "c++": "c++"}
_SUFFIXES = {".cu": "cuda", ".c": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++"}
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]{1,200})"', re.MULTILINE)


@dataclass(frozen=True)
class KernelCode:
    language: str
    path: Path
    source: str
    headers: dict[str, str]  # each name is its path from the kernel's folder

    def mentions(self, name: str) -> bool:
        return any(re.search(rf"\b{name}\b", text) for text in [self.source, *self.headers.values()])


def code_of(kernel: T1Kernel, folder: Path, instead: Path | None, notes: Notes) -> KernelCode:
    """A file given `instead` may be a port to another language, which its suffix tells."""
    stated = _LANGUAGES.get(kernel.language.lower())
    language = _SUFFIXES.get(instead.suffix.lower(), stated) if instead else stated
    if language is None:
        advice = "port the kernel, and name its .cu, .c or .cpp file with --kernel"
        raise SpecError("KernelSpecification.Language", f"{kernel.language:.40} does not run here; {advice}")
    if instead and language != stated:
        notes.add("KernelSpecification.Language", f"not used; {instead.name} is taken for {language}, by its suffix")
    path = instead or _find(kernel.kernel_file, folder)
    source = read_text(_FIELD, path)
    if language == "c" and (_SUFFIXES.get(path.suffix) == "c++" or 'extern "C"' in source):
        language = "c++"  # Kernel Tuner's "C" is built as C++
    return KernelCode(language, path, source, _headers(source, path.parent, notes))


def _find(name: str, folder: Path) -> Path:
    """Kernel Tuner also looks one folder up."""
    for base in (folder, folder.resolve().parent):
        if os.path.isfile(path := base / name.replace("\\", "/")):
            return path
    raise SpecError(_FIELD, f"there is no {name:.200} in {folder.resolve()} or above it; name the file with --kernel")


def _headers(source: str, folder: Path, notes: Notes) -> dict[str, str]:
    headers: dict[str, str] = {}
    unread = [("", source)]
    while unread:
        beside, text = unread.pop()
        for included in _INCLUDE.findall(text):
            names = (os.path.normpath(os.path.join(base, included)) for base in (beside, ""))
            name = next((n for n in names if not n.startswith(("..", "/")) and os.path.isfile(folder / n)), None)
            if name is None:
                notes.add(_FIELD, f'"{included}" is not in or below its folder, so the compiler must have it')
            elif name not in headers:
                headers[name] = read_text(_FIELD, folder / name)
                unread.append((os.path.dirname(name), headers[name]))
    return headers
