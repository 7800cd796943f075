"""Who a token belongs to, what each request needs of it, and who is behind a request."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, get_args

import sqlalchemy as sa
from fastapi import Request

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.api.response_cache import ResponseCache
from shapetune.server.store import tokens
from shapetune.server.store.changes import Actor

SCOPE_KEY = "shapetune.token"
_RANKS = {scope: rank for rank, scope in enumerate(get_args(messages.Scope))}
_RECHECK_SECONDS = 0.2
_FOR_TUNING = ("tune", "jobs", "sweeps", "leases", "results", "imports", "checks")


class Grant(NamedTuple):
    """What a valid token lets its holder do."""

    id: str
    scope: messages.Scope
    name: str

    @classmethod
    def of(cls, token: tokens.TokenRecord) -> "Grant":
        return cls(token.id, token.scope, token.name)

    def allows(self, needed: messages.Scope) -> bool:
        """Each scope includes those before it."""
        return _RANKS[self.scope] >= _RANKS[needed]

    def refusal(self, needed: messages.Scope) -> str:
        return f"this needs a token with the scope {needed}, and this one's is {self.scope}"


SERVICE = Grant("service", "publish", "service")


def scope_needed(method: str, path: str) -> messages.Scope:
    """A route that is not named here needs the most."""
    if method == "GET" or path == "/v1/plan":
        return "read"
    return "tune" if path.removeprefix("/v1/").partition("/")[0] in _FOR_TUNING else "publish"


def bearer_token(authorization: bytes) -> bytes:
    """Empty if the header has none."""
    scheme, _, token = authorization.partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def who(scope: Mapping[str, Any]) -> Grant:
    """The grant of a request that has been admitted."""
    grant: Grant = scope[SCOPE_KEY]
    return grant


class Revoked(RequestError):
    """The token of a request that was under way is valid no longer."""

    def __init__(self) -> None:
        super().__init__(Code.UNAUTHORIZED, "", "the token was revoked")


class Access:
    """Checks tokens. Stored ones are remembered until the response cache is cleared, as it is after a revocation.
    They are matched by their hashes, so the time that it takes tells nothing about them."""

    def __init__(self, engine: sa.Engine, own_token: str, responses: ResponseCache) -> None:
        self._engine, self._responses, self._own_token = engine, responses, own_token.encode()
        self._own = {tokens.digest_of(self._own_token): SERVICE}
        self._grants, self._generation = dict(self._own), responses.generation
        self._under_way: dict[asyncio.Timeout, bytes] = {}

    async def grant(self, token: bytes) -> Grant | None:
        if self._generation != self._responses.generation:
            self._grants, self._generation = dict(self._own), self._responses.generation
        grants, digest = self._grants, tokens.digest_of(token)
        if digest not in grants and token.startswith(tokens.PREFIX.encode()):
            found = await asyncio.to_thread(self._find, digest)
            grants |= {digest: Grant.of(found)} if found else {}
        return grants.get(digest)

    @asynccontextmanager
    async def while_valid(self, token: bytes) -> AsyncIterator[None]:
        """Cancels the block, and raises `Revoked`, soon after the token is revoked."""
        try:
            async with asyncio.timeout(None) as deadline:
                self._under_way[deadline] = token
                try:
                    yield
                finally:
                    self._under_way.pop(deadline, None)
        except TimeoutError:
            if deadline.expired():
                raise Revoked from None
            raise

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            with suppress(sa.exc.SQLAlchemyError):  # the watcher reports outages
                revoked = {token for token in set(self._under_way.values()) if await self.grant(token) is None}
                for deadline in [deadline for deadline, token in self._under_way.items() if token in revoked]:
                    del self._under_way[deadline]
                    deadline.reschedule(0)

    def seal(self, secret: bytes) -> str:
        """A hash that only a process with the same own token arrives at."""
        return hmac.digest(self._own_token, secret, "sha256").hex()

    def _find(self, digest: str) -> tokens.TokenRecord | None:
        with self._engine.connect() as connection:
            return tokens.find(connection, digest)


def actor_of(request: Request) -> Actor:
    """The token's name is known. What follows it in brackets is the `From` header, which anyone can write."""
    grant = who(request.scope)
    claim = "".join(filter(str.isprintable, request.headers.get("from", "")[:100]))
    return Actor(grant.id, (grant.name or grant.id) + f" ({claim})" * bool(claim))
