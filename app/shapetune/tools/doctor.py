"""Whether this machine can tune, and what to do where it cannot."""

import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from shapetune import local
from shapetune.client import Client, ShapetuneError
from shapetune.devices import discovery
from shapetune.devices.cpu import cc
from shapetune.server.store import sqlite_support

State = Literal["ok", "absent", "broken"]


@dataclass(frozen=True)
class Diagnosis:
    """What is `absent` limits this machine. What is `broken` is there, or is needed, and does not work."""

    part: str
    state: State
    detail: str


def diagnose() -> list[Diagnosis]:
    """The compilers, the GPU driver, NVRTC, SQLite and the service, and a real, confined kernel on each device."""
    driver, gpus = _driver()
    probes: dict[str, Callable[[], tuple[State, str]]] = {
        "C compiler": partial(_compiler, "c", "broken", "CC"),
        "C++ compiler": partial(_compiler, "c++", "absent", "CXX"),
        "GPU driver": lambda: driver,
        "NVRTC": partial(_nvrtc, "broken" if gpus else "absent"),
        "CPU, confined": partial(_device_session, None),
        **{f"GPU {ordinal}, confined": partial(_device_session, ordinal) for ordinal in range(gpus)},
        "SQLite": _sqlite,
        "service": _service,
    }
    return [Diagnosis(part, *probe()) for part, probe in probes.items()]


def _compiler(language: str, if_missing: State, variable: str) -> tuple[State, str]:
    advice = f"{cc.command(language)[0]} does not run; install it, or name another in {variable}"
    return ("ok", version) if (version := cc.version(language)) else (if_missing, advice)


def _driver() -> tuple[tuple[State, str], int]:
    if not discovery.has_driver():
        return ("absent", "there is no NVIDIA GPU here, so tunes run on the CPU"), 0
    try:
        gpus = discovery.count_gpus()
    except RuntimeError as error:
        return ("broken", str(error)), 0
    return ("ok" if gpus else "absent", f"GPUs visible: {gpus}"), gpus


def _nvrtc(if_missing: State) -> tuple[State, str]:
    try:
        from shapetune.devices.cuda import headers, nvrtc

        major = nvrtc.release()[0]
    except (ImportError, RuntimeError):
        return if_missing, "it comes with shapetune's nvrtc, cuda12 and cuda13 extras"
    if missing := [part for part, folder in headers.nvidia_folders(major).items() if not folder]:
        lacks = f"lacks the {' and '.join(missing)} headers, which come with shapetune's cuda{major} extra"
        return if_missing, f"{nvrtc.version()} {lacks}"
    return "ok", nvrtc.version()


def _device_session(ordinal: int | None) -> tuple[State, str]:
    try:
        from shapetune.server.worker.device_session import DeviceSession, Unusable
    except ModuleNotFoundError as error:
        return "absent", f"{error.name} is missing; tuning here needs shapetune's server extra"
    try:
        with tempfile.TemporaryDirectory() as data, closing(DeviceSession(ordinal, Path(data))) as device_session:
            if device_session.why_unconfined:
                return (
                    "broken",
                    f"{device_session.why_unconfined}; a worker here runs uploaded code only with --unconfined",
                )
            return "ok", device_session.device_id
    except Unusable as error:
        return "broken", str(error).strip().rpartition("\n")[2]


def _sqlite() -> tuple[State, str]:
    return ("broken", problem) if (problem := sqlite_support.why_too_old()) else ("ok", sqlite3.sqlite_version)


def _service() -> tuple[State, str]:
    if not local.has_service():
        return "absent", "none is running or named in SHAPETUNE_URL, so commands run their own"
    try:
        with Client() as client:
            workers = sum(device.workers for device in client.devices())
            return "ok" if workers else "broken", f"{client.service.url}; live workers: {workers}"
    except ShapetuneError as error:
        return "broken", str(error)
