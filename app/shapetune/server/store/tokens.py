"""Tokens. Only their hashes are stored: they are random and long, so a plain SHA-256 cannot be reversed.

A row that expires is a *pass*: a browser's session, or a sign-in link's code. It stands in for the token whose id is
its `name`, and is no token itself.
"""

import hashlib
import secrets
import time
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store.clock import NOW
from shapetune.server.store.models import TokenRow
from shapetune.server.store.revisions import outdate_answers

PREFIX = "shapetune_"
_MOST_PASSES = 1000
_IS_A_TOKEN = TokenRow.expires_at.is_(None)
_TOKENS = sa.select(TokenRow.id, TokenRow.name, TokenRow.scope, TokenRow.created_at, TokenRow.revoked_at).where(
    _IS_A_TOKEN
)
_IN_FORCE = _TOKENS.where(TokenRow.revoked_at.is_(None))
_VALID = _IN_FORCE.where(TokenRow.digest == sa.bindparam("digest"))
_IS_UNEXPIRED = TokenRow.expires_at > NOW


class TokenRecord(NamedTuple):
    id: str
    name: str
    scope: messages.Scope
    created_at: float
    revoked_at: float | None


def digest_of(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def create(connection: sa.Connection, scope: messages.Scope, name: str) -> tuple[str, str]:
    """Its id, which is no secret, and the token."""
    identifier = secrets.token_hex(6)
    token = f"{PREFIX}{identifier}_{secrets.token_hex(24)}"
    row = {"id": identifier, "digest": digest_of(token.encode()), "scope": scope, "name": name}
    connection.execute(sa.insert(TokenRow).values(**row, created_at=time.time()))
    return identifier, token


def find(connection: sa.Connection, digest: str) -> TokenRecord | None:
    """Only a token that has not been revoked."""
    row = connection.execute(_VALID, {"digest": digest}).first()
    return TokenRecord._make(row) if row else None


def find_by_id(connection: sa.Connection, identifier: str) -> TokenRecord | None:
    row = connection.execute(_IN_FORCE.where(TokenRow.id == identifier)).first()
    return TokenRecord._make(row) if row else None


def revoke(connection: sa.Connection, id_or_token: str) -> bool:
    """False if there is no such token."""
    is_it = (TokenRow.id == id_or_token) | (TokenRow.digest == digest_of(id_or_token.encode()))
    revoked_at = sa.func.coalesce(TokenRow.revoked_at, time.time())
    found = connection.execute(sa.update(TokenRow).where(is_it).values(revoked_at=revoked_at)).rowcount
    outdate_answers(connection)
    return bool(found)


def listing(connection: sa.Connection) -> list[TokenRecord]:
    return [TokenRecord._make(row) for row in connection.execute(_TOKENS.order_by(TokenRow.created_at))]


def add_pass(connection: sa.Connection, digest: str, token_id: str, scope: messages.Scope, seconds: float) -> None:
    """It clears away those that have expired, and the token's oldest if it has too many."""
    of_the_token = sa.select(TokenRow.id).where(~_IS_A_TOKEN, TokenRow.name == token_id)
    surplus = of_the_token.order_by(TokenRow.created_at.desc()).offset(_MOST_PASSES - 1)
    connection.execute(sa.delete(TokenRow).where(~_IS_UNEXPIRED | TokenRow.id.in_(surplus)))
    row = {"id": secrets.token_hex(12), "digest": digest, "scope": scope, "name": token_id}
    connection.execute(sa.insert(TokenRow).values(**row, created_at=time.time(), expires_at=NOW + seconds))


def holder_of_pass(connection: sa.Connection, digests: Collection[str]) -> str | None:
    """The id of the token that it stands in for."""
    return connection.scalar(sa.select(TokenRow.name).where(TokenRow.digest.in_(digests), _IS_UNEXPIRED))


def spend_pass(connection: sa.Connection, digests: Collection[str]) -> bool:
    """True for only one caller, and only if it had not expired."""
    return bool(connection.execute(sa.delete(TokenRow).where(TokenRow.digest.in_(digests), _IS_UNEXPIRED)).rowcount)
