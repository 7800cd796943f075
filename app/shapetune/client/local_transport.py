"""The way to a service on this machine. No other process gets its token, or gets to answer in its name."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

from shapetune import local

LOOPBACK = ("127.0.0.1", "localhost", "::1")
_CONNECTED = "connection.connect_unix_socket.complete"
_STRANGER = "another user's process has taken the service's socket"
_IMPOSTOR = "what listens there is not your service"


class _Route(NamedTuple):
    socket: str | None  # None for the URL's own port
    token: str | None = None
    owner: int | None = None


class LocalService:
    """Which service a client means: the one at `url`, or else the latest. It keeps to the first store that it finds."""

    def __init__(self, url: httpx.URL | None, token: str | None) -> None:
        self._url, self._token = url, token
        self._store: str | None = None

    def find(self) -> local.Notice | None:
        for notice in local.notices():
            if self._is_meant(notice) and notice.is_live:
                self._store = notice.store
                return notice
        return None

    def route(self) -> _Route:
        if self._url and self._url.host.endswith(local.SOCKET_DOMAIN):
            return _Route(self._url.host.removesuffix(local.SOCKET_DOMAIN), self._token)
        if notice := self.find():
            return _Route(notice.socket, self._token or notice.token(), notice.owner)
        is_gone = self._store or any(self._is_meant(notice) and not notice.stopped for notice in local.notices())
        if is_gone or not (self._url or self._token):
            raise httpx.ConnectError("your service on this machine is not running")
        return _Route(None, self._token)  # a container's, perhaps

    def _is_meant(self, notice: local.Notice) -> bool:
        if self._url is None:
            return self._store in (None, notice.store)
        theirs = httpx.URL(notice.url)
        return theirs.host in LOOPBACK and theirs.port == self._url.port


class LocalTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Looks for the service whenever it cannot connect, so it follows one that starts late or restarts."""

    def __init__(self, service: LocalService) -> None:
        self._service, self._lock = service, threading.Lock()
        self._last: tuple[_Route, Any] | None = None  # the route, and httpx's transport for it

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if (last := self._last) and last[0].socket:
            with suppress(httpx.ConnectError):  # so nothing was sent
                return self._send(*last, request)
        route, transport, replaced = self._look(httpx.HTTPTransport)
        if replaced:
            replaced.close()
        return self._send(route, transport, request)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if (last := self._last) and last[0].socket:
            with suppress(httpx.ConnectError):
                return await self._send_async(*last, request)
        route, transport, replaced = self._look(httpx.AsyncHTTPTransport)
        if replaced:
            await replaced.aclose()
        return await self._send_async(route, transport, request)

    def close(self) -> None:
        if self._last:
            self._last[1].close()

    async def aclose(self) -> None:
        if self._last:
            await self._last[1].aclose()

    def _look(self, kind: Any) -> tuple[_Route, Any, Any]:
        """The route, its transport, and the transport that this replaces."""
        with self._lock:
            route, last = self._service.route(), self._last
            if last and last[0] == route:
                return *last, None
            self._last = route, kind(uds=route.socket and local.socket_address(route.socket), verify=False)
            return *self._last, last and last[1]

    @staticmethod
    def _send(route: _Route, transport: httpx.HTTPTransport, request: httpx.Request) -> httpx.Response:
        def check_peer(event: str, info: dict[str, Any]) -> None:
            if stream := _stranger(route, event, info):
                stream.close()
                raise httpx.ConnectError(_STRANGER)

        response = transport.handle_request(_prepared(request, route, check_peer))
        if _is_impostor(route, response):
            response.close()
            raise httpx.ConnectError(_IMPOSTOR)
        return response

    @staticmethod
    async def _send_async(route: _Route, transport: httpx.AsyncHTTPTransport, request: httpx.Request) -> httpx.Response:
        async def check_peer(event: str, info: dict[str, Any]) -> None:
            if stream := _stranger(route, event, info):
                await stream.aclose()
                raise httpx.ConnectError(_STRANGER)

        response = await transport.handle_async_request(_prepared(request, route, check_peer))
        if _is_impostor(route, response):
            await response.aclose()
            raise httpx.ConnectError(_IMPOSTOR)
        return response


def _prepared(request: httpx.Request, route: _Route, trace: Callable[[str, dict[str, Any]], Any]) -> httpx.Request:
    """With no token, a port is asked only whether it is a service, and is told nothing of the request."""
    if not (route.socket or route.token):
        return httpx.Request("GET", request.url.join("/v1/devices"), extensions=request.extensions)
    headers = request.headers.copy()
    if route.token:
        headers["Authorization"] = f"Bearer {route.token}"
    extensions = {**request.extensions, "trace": trace}
    return httpx.Request(request.method, request.url, headers=headers, stream=request.stream, extensions=extensions)


def _stranger(route: _Route, event: str, info: dict[str, Any]) -> Any:
    """A new connection that must not be used. httpcore reports each one before it sends anything."""
    if event == _CONNECTED and not local.is_trusted(info["return_value"].get_extra_info("socket"), route.owner):
        return info["return_value"]
    return None


def _is_impostor(route: _Route, response: httpx.Response) -> bool:
    """A service refuses whoever has no token."""
    return not (route.socket or route.token) and response.status_code != 401
