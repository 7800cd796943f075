"""What a compile child does."""

import base64
import errno
import os
import re
import resource
from collections.abc import Sequence
from dataclasses import dataclass

from shapetune.devices.cpu import cc
from shapetune.devices.sources import CompileError
from shapetune.spec.recipe import Entry, Resources, Unit
from shapetune.tuning.outcome import Rejection, Status

_MAX_MEMORY = 4 * 2**30
# The compiler exits with 1 whatever went wrong in the passes that it started, so only its log tells.
_PASS_KILLED = re.compile(r"(Killed|Terminated) signal terminated program")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")


@dataclass(frozen=True)
class InstalledCompilers:
    versions: dict[str, str]  # by language
    folders: list[str]  # that a confined compiler must be able to read


@dataclass(frozen=True)
class CompiledBatch:
    """One library of `code`, in base64, with the `symbols` of each unit's entries."""

    code: str
    symbols: list[list[str]]
    resources: list[Resources]

    def is_valid_for(self, units: Sequence[Unit]) -> bool:
        return (
            len(self.code) % 4 == 0
            and _BASE64.fullmatch(self.code) is not None
            and list(map(len, self.symbols)) == [len(unit.entries) for unit in units]
            and all(name.isprintable() for names in self.symbols for name in names)
        )


class Compiler:
    """The handler in a compile child. The worker calls its public methods with a `RemoteCall`."""

    def __init__(self) -> None:
        # Inherited by the C compiler, which the worker's watch on this process would miss.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))

    @staticmethod
    def preload(kind: str) -> None:
        if kind == "cuda":
            from shapetune.devices.cuda import nvrtc

            # NVRTC's first program costs twice as much as its later ones.
            nvrtc.compile_unit(Unit("cuda", "__global__ void k() {}", (Entry("k", ()),)), "sm_80")

    def survives(self, error: BaseException) -> bool:
        return isinstance(error, Rejection | OSError)

    def toolchain(self, kind: str) -> InstalledCompilers:
        if kind == "cuda":
            from shapetune.devices.cuda import nvrtc

            return InstalledCompilers({"cuda": nvrtc.version()}, list(map(str, nvrtc.include_folders())))
        versions = {language: cc.version(language) for language in ("c", "c++")}
        return InstalledCompilers({name: text for name, text in versions.items() if text}, cc.folders())

    def compile(self, units: list[Unit], compute_capability: int) -> CompiledBatch:
        """Only a `COMPILE_ERROR` is the fault of the code."""
        try:
            if units[0].language == "cuda":
                from shapetune.devices.cuda import nvrtc

                binaries = [nvrtc.compile_unit(units[0], nvrtc.architecture(compute_capability))]
            elif units[0].language == "triton":
                from shapetune.devices.triton import compiler

                binaries = [compiler.compile_unit(units[0], compute_capability)]
            else:
                binaries = cc.compile_units(units)
        except CompileError as error:
            log = str(error)
            if os.strerror(errno.ENOSPC) in log:
                raise OSError(errno.ENOSPC, log) from None
            was_killed = error.was_killed or _PASS_KILLED.search(log)
            raise Rejection(Status.RUNTIME_ERROR if was_killed else Status.COMPILE_ERROR, log) from None
        return CompiledBatch(
            code=base64.b64encode(binaries[0].code).decode(),
            symbols=[list(binary.symbols) for binary in binaries],
            resources=list(binaries[0].resources),  # a cubin is never in a batch
        )
