"""Tokens. Only their hashes are stored: they are random and long, so a plain SHA-256 cannot be reversed."""

import hashlib
import secrets
import time
from collections.abc import Sequence

import sqlalchemy as sa

from shapetune import messages
from shapetune.store.database import outdate_answers
from shapetune.store.models import Row, Token

PREFIX = "shapetune_"
_VALID = sa.select(Token.id, Token.scope, Token.name).where(
    Token.digest == sa.bindparam("digest"), Token.revoked_at.is_(None)
)


def digest_of(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def create(connection: sa.Connection, scope: messages.Scope, name: str) -> tuple[str, str]:
    """Its id, which is no secret, and the token."""
    identifier = secrets.token_hex(6)
    token = f"{PREFIX}{identifier}_{secrets.token_hex(24)}"
    row = {"id": identifier, "digest": digest_of(token.encode()), "scope": scope, "name": name}
    connection.execute(sa.insert(Token).values(**row, created_at=time.time()))
    return identifier, token


def find(connection: sa.Connection, digest: str) -> Row | None:
    """The id, scope and name of a token that is valid."""
    return connection.execute(_VALID, {"digest": digest}).first()


def revoke(connection: sa.Connection, id_or_token: str) -> bool:
    """False if there is no such token."""
    is_it = (Token.id == id_or_token) | (Token.digest == digest_of(id_or_token.encode()))
    revoked_at = sa.func.coalesce(Token.revoked_at, time.time())
    found = connection.execute(sa.update(Token).where(is_it).values(revoked_at=revoked_at)).rowcount
    outdate_answers(connection)
    return bool(found)


def listing(connection: sa.Connection) -> Sequence[Row]:
    columns = (Token.id, Token.name, Token.scope, Token.created_at, Token.revoked_at)
    return connection.execute(sa.select(*columns).order_by(Token.created_at)).all()
