"""A device made ready for tunes: identified, its confinement tested, and a clean runner standing by."""

import fcntl
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from shapetune import locks
from shapetune.devices.identity import device_id, host_memory_bytes
from shapetune.server.sandbox.calls import RemoteCall
from shapetune.server.sandbox.children import Child, ForkServer
from shapetune.server.sandbox.confinement import Policy
from shapetune.server.worker.binary_cache import BinaryCache
from shapetune.server.worker.compile_pool import CompilePool
from shapetune.server.worker.compiler import Compiler
from shapetune.server.worker.runner import Runner
from shapetune.spec.properties import Kind, Properties
from shapetune.spec.recipe import Binary, Unit
from shapetune.tuning.outcome import Rejection

_SHORTEST_TURN = 2.0  # before a more urgent job
_TURN = 10.0  # before one of the same priority. Going on again costs a few candidates' time.
R = TypeVar("R")
_OWN_CODE_TIMEOUT = 120.0  # for our own code, which only a broken machine makes slow
_RESET_TIMEOUT = 5.0  # a set's code can stall its runner, and another is soon made
_MAX_REUSED_BINARIES = 5000


class Unusable(Exception):
    """This device cannot tune at all."""


class DeviceUnavailable(Exception):
    """The device is full, held by another program or recovering. That may pass, and is no fault of a job's."""


@dataclass
class RunnerHandle:
    """A runner child, and the digests of the binaries that it has `loaded`."""

    child: Child
    version: str | None = None  # of the one set whose code it has run
    loaded: set[str] = field(default_factory=set)


class Turn:
    """One job's hold on a physical device. A long search gives it up for others who wait."""

    def __init__(self, serial: str) -> None:
        self._serial, self._waiters = serial, f"{serial}.wanted"
        self._began = self._renewed = time.monotonic()

    @contextmanager
    def taken(self, cancel: threading.Event) -> Iterator[None]:
        """Workers of other services and toolchains share the device but not a queue, so they wait under a lock."""
        with ExitStack() as holding:
            while True:
                with locks.attempt(self._waiters, fcntl.LOCK_SH) as is_seen_waiting:
                    if is_seen_waiting:
                        holding.enter_context(locks.holding_device(self._serial, cancel))
                        break
                if cancel.wait(0.002):
                    raise locks.Cancelled
            self._began = self._renewed = time.monotonic()
            yield

    @property
    def may_be_cut_short(self) -> bool:
        return time.monotonic() - self._began > _SHORTEST_TURN

    def is_over(self, is_awaited: Callable[[], bool]) -> bool:
        """If nobody waits when its time is up, it gets another."""
        if time.monotonic() - self._renewed < _TURN:
            return False
        self._renewed = time.monotonic()
        with locks.attempt(self._waiters) as nobody_waits:
            pass
        return not nobody_waits or is_awaited()


class DeviceSession:
    """A worker's device, with the fork servers that make its compilers and runners.

    `ordinal` is a GPU's number, or None for the CPU. Children cannot read `data` or `secrets`."""

    def __init__(self, ordinal: int | None, data: Path, secrets: Sequence[Path] = (), cache_bytes: int = 2**31) -> None:
        self.kind: Kind = "cpu" if ordinal is None else "cuda"
        self.why_unconfined: str | None = None
        self._ordinal = ordinal
        self._compilers = ForkServer(Compiler, self.kind)
        self._runners = ForkServer(Runner, self.kind)
        self._background = ThreadPoolExecutor(1, "device_session")
        self._spare: Future[RunnerHandle] | None = None
        self._kept: RunnerHandle | None = None
        try:
            self._set_up(data, secrets, cache_bytes)
        except BaseException:
            self.close()
            raise

    @property
    def memory_bytes(self) -> int:
        return host_memory_bytes() if self.kind == "cpu" else self.hardware.properties.memory_bytes

    @property
    def space_errors(self) -> int:
        """How many calls to its children have failed on a full disk."""
        return self._compilers.space_errors + self._runners.space_errors

    def compile_pool(self, timeout: float, retry: bool = False, set_name: str = "") -> CompilePool:
        policy = self._policy and replace(self._policy, gpu=False)
        capability = self.hardware.properties.compute_capability
        return CompilePool(self._compilers, policy, self._cache.for_set(set_name), capability, timeout, retry)

    def take_runner(self, version: str) -> RunnerHandle:
        """A runner that has run no other set's code."""
        runner, self._kept = self._kept, None
        if runner and runner.version != version:
            runner.child.end()
            runner = None
        if runner is None and self._spare:
            spare, self._spare = self._spare, None
            runner = None if spare.exception() else spare.result()
        if runner is None or not self._responds(runner, Runner.reset):
            try:
                runner = self._new_runner()
            except Rejection as rejection:
                raise DeviceUnavailable(f"the device cannot be opened: {rejection.detail}") from None
        if self.kind == "cuda" and runner.version is None:
            runner.child.use_cupy_cache(version)
        runner.version = version
        return runner

    def give_back(self, runner: RunnerHandle, reusable: bool) -> None:
        if reusable and len(runner.loaded) < _MAX_REUSED_BINARIES and self._responds(runner, Runner.reset):
            self._kept = runner
        else:
            self.later(runner.child.end)
            if self.kind == "cpu":
                self._prepare_spare()

    def later(self, chore: Callable[[], object]) -> None:
        """Do it off the path of the reply."""
        self._background.submit(chore)

    def do_idle_chores(self) -> None:
        """Chores for when no job is waiting. Making a CUDA context beside a race would disturb it."""
        if self._kept and not self._responds(self._kept, Runner.release):
            self._kept = None
        if self._kept:
            self._kept.child.pause()
        self._prepare_spare()
        self._cache.prune()

    def measure_peaks(self) -> Properties:
        runner = self.take_runner("")
        quiet = locks.timing_on_the_cpu() if self.kind == "cpu" else nullcontext()
        with Turn(self.hardware.serial).taken(threading.Event()), quiet:
            peaks: dict[str, Any] = runner.child.call(RemoteCall.to(Runner.peaks), timeout=_OWN_CODE_TIMEOUT)
        runner.child.call(RemoteCall.to(Runner.release), timeout=_OWN_CODE_TIMEOUT)
        self._spare = self._background.submit(RunnerHandle, runner.child)  # it has run only our own code
        return replace(self.hardware.properties, **peaks)

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)
        self._compilers.close()
        self._runners.close()

    def _set_up(self, data: Path, secrets: Sequence[Path], cache_bytes: int) -> None:
        host, own = (
            self._call_unconfined(self._compilers, RemoteCall.to(Compiler.toolchain, kind))
            for kind in ("cpu", self.kind)
        )
        if not own.versions.keys() & {"c", "cuda"}:
            raise Unusable("no C compiler was found: install one as cc, or name it in CC")
        described = self._call_unconfined(self._runners, RemoteCall.to(Runner.describe, self._ordinal))
        self.hardware = described.hardware
        self.toolchain: Mapping[str, str] = own.versions | described.versions
        self.device_id = device_id(self.hardware, self.toolchain)
        # A GPU's worker compiles references written in C for its host, so that is part of the cache's key.
        host_id = self._call_unconfined(self._runners, RemoteCall.to(Runner.describe, None)).hardware.id
        target = repr((self.hardware.id, host_id, own.versions, host.versions))
        self._cache = BinaryCache(data / "binaries", target, cache_bytes)

        folders = tuple(map(Path, [*host.folders, *own.folders]))
        self._policy: Policy | None = Policy((data, *secrets), folders, gpu=self.kind == "cuda")
        try:
            self._test_confinement(data)
        except (Rejection, RuntimeError) as error:
            self.why_unconfined = str(error).strip().splitlines()[-1]
            self._policy = None
            try:
                self._spare = self._background.submit(RunnerHandle, self._first_runner().child)
            except Rejection as rejection:
                raise Unusable(rejection.detail) from None

    def _test_confinement(self, data: Path) -> None:
        """Older kernels and some sandboxes drop protections in silence, so try them."""
        runner = self._first_runner()
        with tempfile.NamedTemporaryFile(dir=data) as canary:
            escapes = runner.child.call(RemoteCall.to(Runner.escapes, canary=canary.name), timeout=_OWN_CODE_TIMEOUT)
        if escapes:
            runner.child.end()
            raise RuntimeError(f"a confined process could still {' and '.join(escapes)}")
        self._spare = self._background.submit(RunnerHandle, runner.child)

    def _first_runner(self) -> RunnerHandle:
        """Compile the device's own kernels, and run them."""
        name, language = ("cpu/support.c", "c") if self.kind == "cpu" else ("cuda/support.cu", "cuda")
        source = resources.files("shapetune.devices").joinpath(name).read_text()
        flags = ("-ffp-contract=fast",) if self.kind == "cpu" else ()
        with closing(self.compile_pool(_OWN_CODE_TIMEOUT, retry=True)) as pool:
            self._support: Binary = pool.get(Unit(language, source, (), flags=flags), threading.Event())
        return self._new_runner()

    def _new_runner(self) -> RunnerHandle:
        child = self._runners.spawn(self._policy)
        child.memory_limit = 2**62
        try:
            child.call(
                RemoteCall.to(Runner.open, support=self._support, ordinal=self._ordinal), timeout=_OWN_CODE_TIMEOUT
            )
        except Rejection:
            child.end()
            raise
        return RunnerHandle(child)

    def _prepare_spare(self) -> None:
        self._spare = self._spare or self._background.submit(self._new_runner)

    def _responds(self, runner: RunnerHandle, method: Callable[[Runner], None]) -> bool:
        try:
            runner.child.call(RemoteCall.to(method), timeout=_RESET_TIMEOUT)
        except Rejection:
            runner.child.end()
        return runner.child.alive

    def _call_unconfined(self, fork_server: ForkServer, call: RemoteCall[R]) -> R:
        """In a child of its own, which runs only our own code."""
        try:
            child = fork_server.spawn(None)
            try:
                return child.call(call, timeout=_OWN_CODE_TIMEOUT)
            finally:
                child.end()
        except (Rejection, RuntimeError, OSError) as error:
            raise Unusable(str(error)) from None
