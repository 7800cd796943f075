"""`Client` and `AsyncClient`: the operations, carried by httpx."""

import getpass
import json
import os
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self, TypedDict, TypeVar, Unpack, overload
from urllib.parse import quote

import httpx

from shapetune.client import errors, forking, operations
from shapetune.client.calls.first_calls import Checking, is_checking, send_passes
from shapetune.client.circuit_breaker import CircuitBreaker
from shapetune.client.embedded import embedded_service
from shapetune.client.endpoint import Endpoint
from shapetune.client.kernels.elementwise import ElementwiseKernel
from shapetune.client.kernels.kernel import Kernel
from shapetune.client.kernels.set_source import SetSource
from shapetune.client.local_cache import LocalCache, StrPath
from shapetune.client.operations import Operation, Request, comparison, control, listings, sweeps, transfers
from shapetune.client.single_flight import OnMiss, valid_on_miss
from shapetune.kernels.elementwise import Elementwise
from shapetune.protocol import messages
from shapetune.protocol.transfers import ImportReport
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet

P = ParamSpec("P")
T = TypeVar("T")
Changed = TypeVar("Changed", messages.Change, messages.Sweep, ImportReport)
_CONNECT_SECONDS = 2.0


class _OnAMiss(TypedDict, total=False):
    on_miss: OnMiss | None
    timeout: float | None
    tune_here: bool
    check: Checking | None


class _Connection:
    def __init__(self, url: str | None, token: str | None, timeout: float) -> None:
        self._endpoint = Endpoint(url, token)
        self.url, self._timeout = self._endpoint.url, timeout
        self._headers = {"Content-Type": "application/json", "From": _user()}

    def _arguments(self, request: Request, timeout: float, is_async: bool = False) -> dict[str, Any]:
        try:
            content = None if request.json is None else json.dumps(request.json, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise errors.invalid_request("body", f"this cannot be sent as JSON: {error}") from None
        body: dict[str, Any] = {"content": content, "headers": self._headers}
        if upload := request.upload:
            line = f"{content}\n".encode()
            body["content"] = upload.async_pieces(line) if is_async else upload.pieces(line)
            body["headers"] = self._headers | {
                "Content-Type": "application/octet-stream",
                "Content-Length": str(len(line) + upload.size),
            }
        return {
            "method": request.method,
            "url": request.path,
            **body,
            "params": {name: value for name, value in request.params.items() if value is not None} or None,
            "timeout": httpx.Timeout(timeout + request.wait, connect=min(timeout, _CONNECT_SECONDS)),
        }

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise errors.Unavailable(f"no answer from {self.url}: {str(error) or type(error).__name__}") from error
        except httpx.DecodingError as error:
            raise errors.Unavailable(f"no answer from {self.url} that can be read: {error}") from error
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise errors.invalid_request("", f"a name or a key cannot be put in an address: {error}") from None


def _user() -> str:
    """For the service's record of changes."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError, ImportError):  # the account has no name
        user = str(os.getuid()) if hasattr(os, "getuid") else "unknown"
    return quote(f"{user}@{socket.gethostname()}", safe="@", errors="replace")


def _blocking(operation: Callable[P, Operation[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.perform(operation(*args, **kwargs))

    method.__name__, method.__doc__ = operation.__name__, operation.__doc__
    return method


def _changing(operation: Callable[P, Operation[Changed]]) -> Callable[Concatenate["Client", P], Changed]:
    """So that `Client.kernel` sees this client's own changes to a set."""

    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Changed:
        result = self.perform(operation(*args, **kwargs))
        self._kernels = {choices: kernel for choices, kernel in self._kernels.items() if choices[0] != result.set}
        return result

    method.__name__, method.__doc__ = operation.__name__, operation.__doc__
    return method


def _awaitable(operation: Callable[P, Operation[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.perform(operation(*args, **kwargs))

    method.__name__, method.__doc__ = operation.__name__, operation.__doc__
    return method


class Client(_Connection):
    """With no arguments: `SHAPETUNE_URL` and `SHAPETUNE_TOKEN`, or else the service on this machine.

    `timeout` is for a reply that is due. `lock` is a file from `shapetune lock` or `export_lock`, which is then
    the only source of winners, unless `on_miss` asks for tunes. Safe to share between threads, and across a fork.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 30,
        lock: StrPath | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        super().__init__(url, token, timeout)
        self.service = CircuitBreaker(self.url, self.perform)
        connect = None if transport else partial(Client, url or os.environ.get("SHAPETUNE_URL"), token)
        self.local_cache = LocalCache(lock, connect)
        self._transport = transport
        self._kernels: dict[tuple[Any, ...], Kernel] = {}
        self._introduced: set[str] = set()
        forking.watch(self)

    def start_afresh(self) -> None:
        self._http = httpx.Client(**self._endpoint.options(self._transport, httpx.HTTPTransport))
        self._starting = threading.Lock()
        self._own_services: dict[str, Client] = {}
        self._cleanup = ExitStack()

    def register(self, source: StrPath | Mapping[str, Any], *, current: bool = True) -> messages.Registration:
        """Register a set, from a JSON or TOML file or a mapping, and make that version `current`."""
        registration = self.perform(operations.register(source, current=current))
        self._kernels = {k: kernel for k, kernel in self._kernels.items() if k[:2] != (registration.name, None)}
        return registration

    get_set = _blocking(operations.get_set)
    tune = _blocking(operations.tune)
    plan = _blocking(operations.plan)
    winner = _blocking(operations.winner)
    ranking = _blocking(operations.ranking)
    job = _blocking(operations.job)
    cancel = _blocking(operations.cancel)
    devices = _blocking(operations.devices)
    sweep = _blocking(sweeps.sweep)
    start_sweep = _blocking(sweeps.start_sweep)
    get_sweep = _blocking(sweeps.get_sweep)
    sweep_shapes = _blocking(sweeps.sweep_shapes)
    cancel_sweep = _blocking(sweeps.cancel_sweep)
    misses = _blocking(sweeps.misses)
    sets = _blocking(listings.sets)
    versions = _blocking(listings.versions)
    winners = _blocking(listings.winners)
    jobs = _blocking(listings.jobs)
    changes = _blocking(listings.changes)
    pin = _changing(control.pin)
    unpin = _changing(control.unpin)
    invalidate = _changing(control.invalidate)
    rollback = _changing(control.rollback)
    retune = _changing(control.retune)
    start_retune = _blocking(control.start_retune)
    compare = _blocking(comparison.compare)
    import_file = _changing(transfers.import_file)
    imports = _blocking(transfers.imports)
    delete_import = _blocking(transfers.delete_import)
    export = _blocking(transfers.export)

    @overload
    def kernel(self, name: Elementwise, **options: Unpack[_OnAMiss]) -> ElementwiseKernel: ...  # type: ignore[overload-overlap]
    @overload
    def kernel(
        self, name: str | Mapping[str, Any], *, version: str | None = None, **options: Unpack[_OnAMiss]
    ) -> Kernel: ...
    def kernel(
        self,
        name: str | Mapping[str, Any],
        *,
        version: str | None = None,
        on_miss: OnMiss | None = None,
        timeout: float | None = 600,
        tune_here: bool = False,
        check: Checking | None = None,
    ) -> Kernel | ElementwiseKernel:
        """The set as a function that runs its winner in this process. `version` pins the code. Given a set
        itself rather than its name, this stores it, and leaves the current version as it is.

        For a shape with no winner yet, `on_miss` is "wait" (up to `timeout` seconds), "fallback" (while the
        tune goes on, run the reference, and then a nearby key's winner once a worker has checked it at this
        shape) or "fail". With `tune_here`, this machine tunes if no worker can. `check="never"` turns off the check
        of each first call on the caller's own data.

        The default is `SHAPETUNE_ON_MISS`, or else "wait". With a lock, it is to tune nothing and run the lock's
        best guess.
        """
        policy, local_cache = valid_on_miss(on_miss), self.local_cache.under(on_miss)
        if version and not isinstance(name, str):
            raise errors.invalid_request("version", "a set that is given whole is a version of its own")
        if isinstance(name, Elementwise):
            options = _OnAMiss(on_miss=on_miss, timeout=timeout, tune_here=tune_here, check=check)
            return ElementwiseKernel(name, lambda document: self.kernel(dict(document), **options))
        if not isinstance(name, str):
            name, version = self._introduce(name, local_cache)
        choices = (name, version, policy, local_cache.is_lock_only, timeout, tune_here, checks := is_checking(check))
        if choices not in self._kernels:
            make_source = partial(
                SetSource, self.service, local_cache, name, version, self._own_service if tune_here else None
            )
            self._kernels.setdefault(choices, Kernel(make_source, policy, timeout, checks))
        return self._kernels[choices]

    def perform(self, operation: Operation[T], timeout: float | None = None) -> T:
        try:
            request = next(operation)
            while True:
                with self._reaching():
                    response = self._http.request(**self._arguments(request, timeout or self._timeout))
                request = operation.send(response)
        except StopIteration as done:
            result: T = done.value
            return result

    def _introduce(self, document: Mapping[str, Any], local_cache: LocalCache) -> tuple[str, str]:
        """A set's name and version. With the service down, a lock file or the disk cache may still have it."""
        try:
            kernel_set = KernelSet.parse(dict(document))
        except SpecError as error:
            raise errors.refusal(error) from None
        is_locked = local_cache.is_lock_only and local_cache.locks_the_set(kernel_set.name, kernel_set.version)
        if not is_locked and kernel_set.version not in self._introduced:
            with suppress(errors.Unavailable):
                try:  # looking first serves a token that may not register
                    self.service.perform(operations.get_set(kernel_set.name, version=kernel_set.version))
                except errors.NotFound:
                    self.service.perform(operations.register(document, current=False))
                self._introduced.add(kernel_set.version)
        return kernel_set.name, kernel_set.version

    def _own_service(self, hardware: str) -> CircuitBreaker:
        with self._starting:
            if hardware not in self._own_services:
                address = self._cleanup.enter_context(embedded_service(hardware))
                self._own_services[hardware] = self._cleanup.enter_context(Client(*address))
        return self._own_services[hardware].service

    def close(self) -> None:
        send_passes()
        self._cleanup.close()
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Connection):
    """`Client`, for asyncio."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 30,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        super().__init__(url, token, timeout)
        self._http = httpx.AsyncClient(**self._endpoint.options(transport, httpx.AsyncHTTPTransport))

    register = _awaitable(operations.register)
    get_set = _awaitable(operations.get_set)
    tune = _awaitable(operations.tune)
    plan = _awaitable(operations.plan)
    winner = _awaitable(operations.winner)
    ranking = _awaitable(operations.ranking)
    job = _awaitable(operations.job)
    cancel = _awaitable(operations.cancel)
    devices = _awaitable(operations.devices)
    sweep = _awaitable(sweeps.sweep)
    start_sweep = _awaitable(sweeps.start_sweep)
    get_sweep = _awaitable(sweeps.get_sweep)
    sweep_shapes = _awaitable(sweeps.sweep_shapes)
    cancel_sweep = _awaitable(sweeps.cancel_sweep)
    misses = _awaitable(sweeps.misses)
    sets = _awaitable(listings.sets)
    versions = _awaitable(listings.versions)
    winners = _awaitable(listings.winners)
    jobs = _awaitable(listings.jobs)
    changes = _awaitable(listings.changes)
    pin = _awaitable(control.pin)
    unpin = _awaitable(control.unpin)
    invalidate = _awaitable(control.invalidate)
    rollback = _awaitable(control.rollback)
    retune = _awaitable(control.retune)
    start_retune = _awaitable(control.start_retune)
    compare = _awaitable(comparison.compare)
    import_file = _awaitable(transfers.import_file)
    imports = _awaitable(transfers.imports)
    delete_import = _awaitable(transfers.delete_import)
    export = _awaitable(transfers.export)

    async def perform(self, operation: Operation[T]) -> T:
        try:
            request = next(operation)
            while True:
                with self._reaching():
                    response = await self._http.request(**self._arguments(request, self._timeout, is_async=True))
                request = operation.send(response)
        except StopIteration as done:
            result: T = done.value
            return result

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
