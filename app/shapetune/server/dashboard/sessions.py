"""Browsers' sessions, and the sign-in link. These block, so the routes call them in threads.

A session is never a cookie, since a browser sends those to every port of a host. `assets/pages.js` keeps it in
`localStorage`, which belongs to one port, and sends it in `HEADER`.
"""

import hmac
import secrets
from functools import cache
from typing import Literal, NamedTuple

import sqlalchemy as sa

from shapetune.server.api.access import SERVICE, Access, Grant
from shapetune.server.store import tokens

HEADER = "Shapetune-Session"
LINK_MINUTES = 15
SESSION_SECONDS = 7 * 86400
_Kind = Literal["link", "browser"]


class _Digests(NamedTuple):
    """The ways that a secret can be stored. Each is found only by those who should accept it."""

    anywhere: str
    with_own_token: str  # which is not in the store to be revoked
    in_this_process: str  # so that whoever takes the port next learns nothing of use from a tab left open


class Sessions:
    """A session has no rights of its own: each request gets those that its token has at that moment."""

    def __init__(self, engine: sa.Engine, access: Access) -> None:
        self._engine, self._access, self._process_key = engine, access, _process_key()

    def link(self, url: str) -> str:
        """It signs one browser in, as the service's own token would. A fragment is in no proxy's log."""
        code = _new_secret()
        self._keep(self._digests("link", code).in_this_process, SERVICE, 60 * LINK_MINUTES)
        return f"{url}/sign-in#code={code}"

    def redeem(self, code: str) -> str | None:
        """A session for a link's code, unless that has been used or has expired."""
        if not self._spend("link", code):
            return None
        session = _new_secret()
        self._keep(self._digests("browser", session).in_this_process, SERVICE, SESSION_SECONDS)
        return session

    def start(self, grant: Grant) -> str:
        digests = self._digests("browser", session := _new_secret())
        self._keep(digests.with_own_token if grant == SERVICE else digests.anywhere, grant, SESSION_SECONDS)
        return session

    def end(self, session: str) -> None:
        self._spend("browser", session)

    def grant(self, session: str) -> Grant | None:
        with self._engine.connect() as connection:
            holder = tokens.holder_of_pass(connection, self._digests("browser", session))
            if holder == SERVICE.id:
                return SERVICE
            token = tokens.find_by_id(connection, holder) if holder else None
        return Grant.of(token) if token else None

    def _keep(self, digest: str, grant: Grant, seconds: float) -> None:
        with self._engine.begin() as connection:
            tokens.add_pass(connection, digest, grant.id, grant.scope, seconds)

    def _spend(self, kind: _Kind, secret: str) -> bool:
        digests = self._digests(kind, secret)
        with self._engine.begin() as connection:
            # Read first, so that a stranger's guess takes no write lock.
            return bool(tokens.holder_of_pass(connection, digests)) and tokens.spend_pass(connection, digests)

    def _digests(self, kind: _Kind, secret: str) -> _Digests:
        text = f"{kind} {secret}".encode()
        in_this_process = hmac.digest(self._process_key, text, "sha256").hex()
        return _Digests(tokens.digest_of(text), self._access.seal(text), in_this_process)


@cache
def _process_key() -> bytes:
    return secrets.token_bytes()


def _new_secret() -> str:
    return secrets.token_hex(24)  # no punctuation, which a terminal might leave out of a link
