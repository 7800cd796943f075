"""Browsers' sessions, and the sign-in link. These block, so the routes call them in threads."""

import secrets

import sqlalchemy as sa

from shapetune.api.access import SERVICE, Access, Grant
from shapetune.store import tokens

LINK_MINUTES = 15
SESSION_SECONDS = 7 * 86400


class Sessions:
    """A session has no rights of its own: each request gets those that its token has at that moment."""

    def __init__(self, engine: sa.Engine, access: Access) -> None:
        self._engine, self._access = engine, access

    def link(self, url: str) -> str:
        """It signs one browser in, as the service's own token would."""
        return f"{url}/sign-in?code={self._issue('code', SERVICE, 60 * LINK_MINUTES)}"

    def redeem(self, code: str) -> bool:
        return self._spend("code", code)

    def start(self, grant: Grant) -> str:
        """The secret for its cookie."""
        return self._issue("session", grant, SESSION_SECONDS)

    def end(self, session: str) -> None:
        self._spend("session", session)

    def grant(self, session: str) -> Grant | None:
        with self._engine.connect() as connection:
            holder = tokens.holder_of_pass(connection, self._digests("session", session))
            if holder == SERVICE.id:
                return SERVICE
            row = tokens.find_by_id(connection, holder) if holder else None
        return Grant(*row) if row else None

    def _issue(self, kind: str, grant: Grant, seconds: float) -> str:
        secret = secrets.token_hex(24)  # no punctuation, which a terminal might leave out of a link
        plain, sealed = self._digests(kind, secret)
        with self._engine.begin() as connection:
            # The service's own token is not in the store to be revoked, so what it issued is sealed with it instead.
            tokens.add_pass(connection, sealed if grant == SERVICE else plain, grant.id, grant.scope, seconds)
        return secret

    def _spend(self, kind: str, secret: str) -> bool:
        digests = self._digests(kind, secret)
        with self._engine.begin() as connection:
            # Read first, so that a stranger's guess takes no write lock.
            return bool(tokens.holder_of_pass(connection, digests)) and tokens.spend_pass(connection, digests)

    def _digests(self, kind: str, secret: str) -> tuple[str, str]:
        text = f"{kind} {secret}".encode()
        return tokens.digest_of(text), self._access.seal(text)
