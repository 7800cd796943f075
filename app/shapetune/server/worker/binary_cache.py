"""Compiled code on disk, shared by shapes, versions and restarts. Only workers write here, never children."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from shapetune.disk import CacheFolder
from shapetune.spec.recipe import Binary, Resources, Unit

_FORMAT = 3  # changes with whatever a device's compiler does to a unit
_MEMORY_BYTES = 32 * 2**20


@dataclass(frozen=True)
class CompileFailure:
    log: str
    timeout: float | None = None  # the seconds that the compiler was given, if it ran out of them
    is_transient: bool = False  # it is the machine's doing, and says nothing about the code


class BinaryCache:
    """A small record for each unit points at a file of code, which a batch of units shares. Not thread-safe."""

    def __init__(self, folder: Path, toolchain: str, max_bytes: int) -> None:
        self._folder = CacheFolder(folder, max_bytes)
        self._prefix = f"{_FORMAT} {toolchain} "
        self._code = LRUCache[str, bytes](_MEMORY_BYTES, lambda code: min(len(code), _MEMORY_BYTES))
        self.prune = self._folder.prune

    def for_set(self, name: str) -> "BinaryCache":
        """A batch's library holds other candidates' code too, so no set is served what another compiled."""
        view = copy.copy(self)
        view._prefix = f"{self._prefix}{name} "
        return view

    def get(self, unit: Unit) -> Binary | CompileFailure | None:
        record = self._folder.record(self._prefix + unit.fingerprint)
        if not record or "log" in record:
            return CompileFailure(**record) if record else None
        digest = record["digest"]
        code = self._code.get(digest) or self._folder.code(digest)
        if code is None:
            return None
        self._code[digest] = code
        resources = tuple(Resources(**used) for used in record["resources"])
        return Binary(unit.language, digest, tuple(record["symbols"]), code, resources)

    def put(self, unit: Unit, result: Binary | CompileFailure) -> None:
        if isinstance(result, CompileFailure) and result.is_transient:
            return
        if isinstance(result, Binary) and result.digest not in self._code:
            self._folder.put_code(result.digest, result.code)
            self._code[result.digest] = result.code
        self._folder.put_record(self._prefix + unit.fingerprint, _record(result))


def _record(result: Binary | CompileFailure) -> dict[str, Any]:
    if isinstance(result, CompileFailure):
        return {"log": result.log, "timeout": result.timeout}
    return {"digest": result.digest, "symbols": result.symbols, "resources": [vars(used) for used in result.resources]}
