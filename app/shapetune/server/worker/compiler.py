"""What a compile child does."""

import base64
import errno
import os
import re
import resource
from typing import Any

from shapetune.devices.cpu import cc
from shapetune.devices.sources import CompileError
from shapetune.spec.recipe import Entry, Unit
from shapetune.tuning.outcome import Rejection, Status

_MAX_MEMORY = 4 * 2**30
# The compiler exits with 1 whatever went wrong in the passes that it started, so only its log tells.
_PASS_KILLED = re.compile(r"(Killed|Terminated) signal terminated program")


class Compiler:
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

    def toolchain(self, kind: str) -> dict[str, Any]:
        if kind == "cuda":
            from shapetune.devices.cuda import nvrtc

            return {"versions": {"cuda": nvrtc.version()}, "folders": list(map(str, nvrtc.include_folders()))}
        versions = {language: cc.version(language) for language in ("c", "c++")}
        return {"versions": {name: text for name, text in versions.items() if text}, "folders": cc.folders()}

    def compile(self, units: list[Unit], compute_capability: int) -> dict[str, Any]:
        """Only a `COMPILE_ERROR` is the fault of the code."""
        try:
            if units[0].language == "cuda":
                from shapetune.devices.cuda import nvrtc

                binaries = [nvrtc.compile_unit(units[0], nvrtc.architecture(compute_capability))]
            else:
                binaries = cc.compile_units(units)
        except CompileError as error:
            log = str(error)
            if os.strerror(errno.ENOSPC) in log:
                raise OSError(errno.ENOSPC, log) from None
            was_killed = error.was_killed or _PASS_KILLED.search(log)
            raise Rejection(Status.RUNTIME_ERROR if was_killed else Status.COMPILE_ERROR, log) from None
        return {
            "code": base64.b64encode(binaries[0].code).decode(),
            "symbols": [binary.symbols for binary in binaries],
            "resources": [vars(used) for used in binaries[0].resources],  # a cubin is never in a batch
        }
