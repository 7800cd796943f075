"""The kernels that CuPy has compiled for each version of a set, handed from one of its runners to the next.

A runner is confined before it is known which set it will serve. So the version's folder is moved into the runner's own,
before any of the set's code runs, and moved out as the runner ends. No runner can reach another version's.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from shapetune.server.sandbox import usage
from shapetune.server.sandbox.limiter import remove_folder

FOLDER = ".cupy-cache"  # relative, because CuPy reads its setting once, before there is a runner
MOST_BYTES = 64 * 2**20
MOST_VERSIONS = 32


class CuPyCaches:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._kept: list[Path] = []  # the least recently used first
        self._lent: dict[Path, Path] = {}  # by the runner's working folder

    def lend(self, version: str, scratch: Path) -> None:
        self._lent[scratch] = kept = self._root / f"cupy-{hashlib.sha256(version.encode()).hexdigest()}"
        if kept in self._kept:
            self._kept.remove(kept)
            try:
                kept.rename(scratch / FOLDER)
            except OSError:
                remove_folder(kept)

    @contextmanager
    def taking_back(self, scratch: Path) -> Iterator[None]:
        """Around the end of a runner, which removes its working folder. What it left is looked at once it is dead."""
        kept = self._lent.pop(scratch, None)
        if kept is None or kept in self._kept:
            yield
            return
        with suppress(OSError):
            (scratch / FOLDER).rename(kept)
        yield
        if kept.is_symlink():  # never followed, not even to remove it
            kept.unlink()
        elif _is_a_small_folder(kept):
            self._kept.append(kept)
        else:
            remove_folder(kept)
        if len(self._kept) > MOST_VERSIONS:
            remove_folder(self._kept.pop(0))


def _is_a_small_folder(path: Path) -> bool:
    with suppress(OSError):
        sizes = accumulate(usage.file_sizes(path, []))
        return path.is_dir() and all(total <= MOST_BYTES for total in sizes)
    return False
