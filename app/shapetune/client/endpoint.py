"""From a client's arguments and its environment to where its requests go: the URL, the token, TLS and any proxy."""

import ipaddress
import os
from contextlib import suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx

from shapetune import local
from shapetune.client import errors
from shapetune.client.local_transport import LOOPBACK, LocalService, LocalTransport


class Endpoint:
    def __init__(self, url: str | None, token: str | None) -> None:
        url = url or os.environ.get("SHAPETUNE_URL")
        self._token = token or os.environ.get("SHAPETUNE_TOKEN", "").strip() or None
        if self._token and not (self._token.isascii() and self._token.isprintable()):
            raise errors.invalid_request("token", "it has characters that no token has")
        named = _parsed(url) if url else None
        self._local = LocalService(named, self._token) if self._is_local(named) else None
        notice = self._local.find() if self._local else None
        self.url = url or (notice.url if notice else local.DEFAULT_URL)

    def options(self, transport: Any, kind: type[httpx.HTTPTransport | httpx.AsyncHTTPTransport]) -> dict[str, Any]:
        """For httpx's clients. A caller's own `transport` could lead anywhere, so it never gets the token on disk."""
        if transport is None and self._local:
            return {"base_url": self.url, "transport": LocalTransport(self._local)}
        return {
            "base_url": self.url,
            "transport": transport or _transport(httpx.URL(self.url), kind),
            "headers": {"Authorization": f"Bearer {self._token}"} if self._token else None,
        }

    def _is_local(self, url: httpx.URL | None) -> bool:
        """A URL and a token that are both given are taken at their word."""
        if url is None or url.host.endswith(local.SOCKET_DOMAIN):
            return True
        return url.scheme == "http" and url.host in LOOPBACK and not self._token


def _parsed(url: str) -> httpx.URL:
    if "@" in url:
        raise errors.invalid_request("url", "the service's URL takes no user or password; set SHAPETUNE_TOKEN instead")
    with suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and not parsed.query and (parsed.port or 0) < 2**16:
            return parsed
    raise errors.invalid_request(
        "url", f"the service's URL must look like http://host:8700, not {url.partition('?')[0]!r}"
    )


def _transport(url: httpx.URL, kind: type[httpx.HTTPTransport | httpx.AsyncHTTPTransport]) -> Any:
    """httpx would set up every proxy of the environment, and fail for one that this URL does not use."""
    try:
        verify = url.scheme == "https" and httpx.create_ssl_context()  # plain HTTP need not load certificates
    except OSError as error:
        raise errors.invalid_request("SSL_CERT_FILE", f"it cannot be loaded: {error}") from None
    variable, proxy = proxy_for(url)
    try:
        return kind(verify=verify, proxy=proxy)
    except ImportError:
        problem = f"a SOCKS proxy needs `pip install 'httpx[socks]'`; or add {url.host} to NO_PROXY"
    except (httpx.InvalidURL, ValueError):
        problem = "expected a URL such as http://host:3128 or socks5://host:1080"  # its own may hold a password
    raise errors.invalid_request(variable, problem)


def proxy_for(url: httpx.URL) -> tuple[str, str | None]:
    """The variable that applies, and its proxy."""
    proxies = getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    proxy, exempt = proxies.get(scheme), [entry.strip() for entry in proxies.get("no", "").split(",")]
    if not proxy or url.host in LOOPBACK or any(_is_exempt(url, entry) for entry in exempt):
        return "", None
    return f"{scheme.upper()}_PROXY", proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(url: httpx.URL, entry: str) -> bool:
    """An entry of NO_PROXY is `*`, a domain with or without a port, an address, or a network."""
    with suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    return bool(proxy_bypass_environment(url.netloc.decode(), {"no": entry.rpartition("://")[2].removeprefix("*.")}))
