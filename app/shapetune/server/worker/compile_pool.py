"""Compiling on all cores, in children that each see one set only."""

import base64
import math
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from queue import Empty, SimpleQueue

from shapetune import locks
from shapetune.devices.cpu import unity
from shapetune.locks import Cancelled
from shapetune.server.sandbox.calls import RemoteCall
from shapetune.server.sandbox.children import Child, Fatal, ForkServer
from shapetune.server.sandbox.confinement import Policy
from shapetune.server.worker.binary_cache import BinaryCache, CompileFailure
from shapetune.server.worker.compiler import CompiledBatch, Compiler
from shapetune.spec.recipe import Binary, Unit
from shapetune.tuning.outcome import Rejection, Status

_MAX_BATCH = 16
_MAX_REPLY_BYTES = 2**28


def compile_call(units: list[Unit], compute_capability: int) -> RemoteCall[CompiledBatch]:
    call = RemoteCall.to(Compiler.compile, units=units, compute_capability=compute_capability)
    return replace(call.checked_by(lambda batch: batch.is_valid_for(units)), most_reply_bytes=_MAX_REPLY_BYTES)


class CompilePool:
    """One job's compilers. With `retry`, errors on record are not taken for granted."""

    def __init__(
        self,
        fork_server: ForkServer,
        policy: Policy | None,
        cache: BinaryCache,
        compute_capability: int,
        timeout: float,
        retry: bool = False,
    ) -> None:
        self.compiled = 0
        self._fork_server, self._policy, self._cache = fork_server, policy, cache
        self._compute_capability = compute_capability
        self._timeout = timeout
        self._retry = retry
        self._cores = len(os.sched_getaffinity(0))
        self._threads = ThreadPoolExecutor(self._cores, "compile")
        self._idle: SimpleQueue[Child] = SimpleQueue()
        self._results: dict[Unit, Future[Binary | CompileFailure]] = {}
        self._cache_lock = threading.Lock()
        self._closing = threading.Event()

    def submit(self, units: Iterable[Unit]) -> None:
        families: dict[Unit, list[Unit]] = defaultdict(list)
        for unit in units:
            if unit in self._results:
                continue
            self._results[unit] = Future()
            if known := self._known(unit):
                self._results[unit].set_result(known)
            else:
                self.compiled += 1
                families[replace(unit, macros=(), entries=()) if unity.can_share(unit) else unit].append(unit)
        for family in families.values():
            count = min(len(family), self._cores * math.ceil(len(family) / (self._cores * _MAX_BATCH)))
            # Interleaved, since neighbours in a grid cost about the same.
            for start in range(count):
                self._threads.submit(self._build, family[start::count])

    def get(self, unit: Unit, cancel: threading.Event) -> Binary:
        self.submit([unit])
        self._wait([self._results[unit]], cancel)
        result = self._results[unit].result()
        if isinstance(result, CompileFailure):
            raise Rejection(Status.COMPILE_ERROR, result.log)
        return result

    def finish(self, cancel: threading.Event) -> None:
        self._wait(self._results.values(), cancel)

    def close(self) -> None:
        self._closing.set()
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().end()

    def _wait(self, futures: Iterable[Future[Binary | CompileFailure]], cancel: threading.Event) -> None:
        pending = {future for future in futures if not future.done()}
        while pending and (pending := wait(pending, timeout=0.05).not_done):
            if cancel.is_set():
                raise Cancelled

    def _known(self, unit: Unit) -> Binary | CompileFailure | None:
        if unit.language == "python":
            return Binary.of_source(unit)
        with self._cache_lock:
            result = self._cache.get(unit)
        if isinstance(result, CompileFailure) and (result.timeout < self._timeout if result.timeout else self._retry):
            return None
        return result

    def _build(self, batch: list[Unit]) -> None:
        try:
            results = self._compile(batch)
            if results and isinstance(results[0], CompileFailure) and results[0].is_transient:
                results = self._compile(batch)
            if results is None:
                for unit in batch:
                    self._threads.submit(self._build, [unit])
                return
            for unit, result in zip(batch, results, strict=True):
                with self._cache_lock:
                    self._cache.put(unit, result)
                self._results[unit].set_result(result)
        except Exception as error:
            for unit in batch:
                if not self._results[unit].done():
                    self._results[unit].set_exception(error)

    def _compile(self, batch: list[Unit]) -> list[Binary | CompileFailure] | None:
        """None if a batch failed: there is no telling whose fault that was."""
        try:
            child = self._idle.get_nowait()
        except Empty:
            child = self._fork_server.spawn(self._policy)
        timeout = self._timeout if len(batch) == 1 else self._timeout / 3
        try:
            with locks.compiling(self._closing):
                reply = child.call(compile_call(batch, self._compute_capability), timeout, self._closing)
        except Rejection as rejection:
            if len(batch) > 1:
                return None
            if rejection.status is Status.TIMEOUT:
                return [
                    CompileFailure(f"the compiler did not finish within the compile_timeout of {timeout:g} s", timeout)
                ]
            if rejection.status is Status.COMPILE_ERROR:
                return [CompileFailure(rejection.detail)]
            # Any other error that a child survives is the machine's. No crash raises these signals.
            is_transient = not isinstance(rejection, Fatal) or rejection.killed_by in (signal.SIGKILL, signal.SIGTERM)
            return [CompileFailure(f"the compiler failed: {rejection.detail}", is_transient=is_transient)]
        finally:
            if child.alive:
                self._idle.put(child)
        library = Binary.of(batch[0].language, base64.b64decode(reply.code), (), reply.resources)
        return [replace(library, symbols=tuple(symbols)) for symbols in reply.symbols]
