"""Finds this host's devices, and keeps a worker process alive for each."""

import json
import logging
import os
import select
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from shapetune.devices import discovery
from shapetune.server.settings import Settings

_NAME_GPUS = (
    "from shapetune.devices import identity; from shapetune.devices.cuda import driver; "
    "print(*(identity.hardware_at(ordinal).id for ordinal in range(driver.device_count())))"
)
_RESTART_SECONDS = 0.5
_STOP_SECONDS = 12
_FROZEN_SECONDS = 30
_UNHEALTHY_SECONDS = 5
HEALTHY = b"+"  # as a worker reports it on its standard output
log = logging.getLogger(__name__)


class NoDevice(Exception):
    pass


def count_gpus() -> int:
    try:
        return discovery.count_gpus()
    except RuntimeError as error:
        log.warning("%s", error)
        return 0


def hardware_ids() -> list[str]:
    """Each GPU's, in order. A child asks, so that the driver stays out of this process."""
    probe = subprocess.run([sys.executable, "-P", "-c", _NAME_GPUS], capture_output=True, text=True)
    if probe.returncode:
        log.warning("the GPU driver does not answer: %s", probe.stderr.strip().rpartition("\n")[2])
    return probe.stdout.split()


def select_devices(devices: str, gpus: int, one_of_each: bool = False) -> tuple[list[int | None], list[str]]:
    """The ordinals that the `devices` setting names among so many `gpus`, with None for the CPU, and the names that
    match nothing. With `one_of_each`, `cuda` or an id stands for the first GPU that it matches."""
    models = cache(hardware_ids)

    def matching(name: str) -> list[int | None]:
        if name == "cpu":
            return [None]
        if name == "all":
            return [None, *range(gpus)]
        if name.startswith("cuda:"):
            return [ordinal for ordinal in range(gpus) if ordinal == int(name.removeprefix("cuda:"))]
        hardware = name.partition(".")[0]
        found = [ordinal for ordinal in range(gpus) if name == "cuda" or hardware in models()[ordinal : ordinal + 1]]
        return [*found[: 1 if one_of_each else None]]

    matches = {name: matching(name) for name in devices.split(",") if name != "none"}
    ordinals = dict.fromkeys(ordinal for found in matches.values() for ordinal in found)
    return list(ordinals), [name for name, found in matches.items() if not found]


class Supervisor:
    """Starts the workers in the background. `on_death` hears the name of each that died unasked.

    An `embedded` service has one client, so it takes one GPU where several would do. It also starts without the GPU
    that it was asked for, whose results may be in the store."""

    def __init__(self, settings: Settings, embedded: bool = False) -> None:
        self.on_death: Callable[[str], None] = lambda worker: None
        self._settings, self._embedded = settings, embedded
        self._processes: set[subprocess.Popen[str]] = set()
        self._lock = threading.Lock()
        self._stopping = False
        self._healthy_at: dict[str, float] = {}
        starter = ThreadPoolExecutor(1)
        self._started = starter.submit(self._start_all)
        starter.shutdown(wait=False)

    @property
    def is_healthy(self) -> bool:
        return all(time.monotonic() - at < _UNHEALTHY_SECONDS for at in list(self._healthy_at.values()))

    def wait_until_ready(self) -> list[str]:
        """The ids of the devices being served."""
        devices, problems = [], []
        for first_start in self._started.result():
            try:
                devices.append(first_start.result())
            except NoDevice as error:
                problems.append(str(error))
        if problems and not devices:
            raise NoDevice("; ".join(problems))
        for problem in problems:
            log.error("%s", problem)
        return devices

    def close(self) -> None:
        with self._lock:
            self._stopping = True
        for process in self._processes:
            with suppress(OSError):
                assert process.stdin
                process.stdin.close()
        deadline = time.monotonic() + _STOP_SECONDS
        for process in list(self._processes):
            try:
                process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.kill()

    def _start_all(self) -> list[Future[str]]:
        def start(ordinal: int | None) -> Future[str]:
            first_start: Future[str] = Future()
            threading.Thread(target=self._keep_alive, args=(ordinal, first_start), daemon=True).start()
            return first_start

        wanted = self._settings.devices
        gpus = 0 if wanted in ("cpu", "none") else count_gpus()
        ordinals, absent = select_devices(wanted, gpus, one_of_each=self._embedded)
        if absent and not self._embedded:
            raise NoDevice(f"no GPU was found for {', '.join(absent)}")
        return list(map(start, ordinals))

    def _keep_alive(self, ordinal: int | None, first_start: Future[str]) -> None:
        label = "the CPU" if ordinal is None else f"GPU {ordinal}"
        pause = _RESTART_SECONDS
        while process := self._launch(name := uuid.uuid4().hex, ordinal):
            assert process.stdout
            greeting = json.loads(process.stdout.readline() or "{}")
            if not first_start.done():
                if "device" not in greeting:
                    problem = greeting.get("unusable", "its worker did not start; see the log")
                    first_start.set_exception(NoDevice(f"cannot tune on {label}: {problem}"))
                    return
                self._healthy_at[label] = time.monotonic()
                first_start.set_result(greeting["device"])
            self._follow(process, label)
            with self._lock:
                if self._stopping:
                    return
                self._processes.discard(process)
            log.error("the worker for %s ended with code %d; starting another", label, process.returncode)
            with suppress(Exception):  # its missed heartbeats will tell the others just as well
                self.on_death(name)
            pause = _RESTART_SECONDS if "device" in greeting else min(30, 2 * pause)
            time.sleep(pause)

    def _follow(self, process: subprocess.Popen[str], label: str) -> None:
        """Until it ends. A frozen worker would keep its device's lock for ever, so it is killed."""
        assert process.stdout
        silent_seconds = 0
        while silent_seconds < _FROZEN_SECONDS:
            if not select.select([process.stdout], [], [], 1)[0]:
                silent_seconds += 1
            elif reports := os.read(process.stdout.fileno(), 4096):
                silent_seconds = 0
                if reports.endswith(HEALTHY):
                    self._healthy_at[label] = time.monotonic()
            else:
                break
        else:
            log.error("the worker for %s has been frozen for %d s", label, _FROZEN_SECONDS)
            process.kill()
        process.wait()

    def _launch(self, name: str, ordinal: int | None) -> subprocess.Popen[str] | None:
        with self._lock:
            if self._stopping:
                return None
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "shapetune.server.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,  # Ctrl-C is for the supervisor, which then stops it in good order
            )
            self._processes.add(process)
            # Not in its arguments, where any user could read a database's password.
            settings = self._settings.model_dump(mode="json", exclude={"token"})
            print(json.dumps({"name": name, "ordinal": ordinal, "settings": settings}), file=process.stdin, flush=True)
        return process
