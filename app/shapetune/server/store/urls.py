"""Reading a database's URL. No message here quotes it, since any part of a wrong one may be part of a password."""

import re
from typing import Any
from urllib.parse import unquote

import sqlalchemy as sa

# The password runs to the last `@`. SQLAlchemy and libpq end it at the first, and take the rest for a host's name.
_POSTGRESQL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<user>[^:/?]*)(?::(?P<password>.*))?@)?(?P<hosts>[^/?]*)(?P<rest>.*)", re.DOTALL
)
_MAY_END_EARLIER = re.compile(r"@.*/|\?\w+=", re.DOTALL)  # that `@` may be in the database's name, or in an option
_FORM = "postgresql://USER:PASSWORD@HOST:PORT/NAME"


def read_url(url: str) -> sa.URL:
    """Raises `ValueError`. Any password is the result's `password`, which SQLAlchemy does not print."""
    if parts := _POSTGRESQL.fullmatch(url):
        return _postgresql(parts)
    if re.match(r"sqlite(\+\w+)?:///", url) and (address := sa.make_url(url)).database not in ("", ":memory:"):
        return address
    raise ValueError(f"its URL must be sqlite:///FILE or {_FORM}")


def postgresql_name(url: str) -> str:
    """For people."""
    address = read_url(url)
    hosts = ",".join(address.normalized_query.get("host", ()))
    return f"PostgreSQL's database {address.database}" + f" on {hosts}" * bool(hosts)


def _postgresql(parts: re.Match[str]) -> sa.URL:
    from psycopg import ProgrammingError, conninfo, pq

    if _MAY_END_EARLIER.search(parts["password"] or ""):
        raise ValueError("its URL does not show where the password ends; write each other @ as %40")
    address = sa.make_url(f"postgresql+psycopg://{parts['rest']}")
    try:
        options: dict[str, Any] = {**conninfo.conninfo_to_dict(f"postgresql://{parts['hosts']}"), **address.query}
    except (ProgrammingError, UnicodeError):
        raise ValueError(f"its URL's hosts cannot be read; expected {_FORM}, with commas between hosts") from None
    if not re.fullmatch(r"[\d,]*", "".join(options.get("port", ""))):
        raise ValueError(f"its URL has a port that is not a number; expected {_FORM}")
    if "password" in options and options.keys() - {known.keyword.decode() for known in pq.Conninfo.get_defaults()}:
        raise ValueError("its URL has an option that PostgreSQL does not know; write an & in the password as %26")
    if not address.database:
        raise ValueError(f"its URL does not name the database; expected {_FORM}")
    password = options.pop("password", None) or unquote(parts["password"] or "")
    if "," in str(options.get("host")):
        options.setdefault("target_session_attrs", "read-write")  # or it would settle for a standby
    return address.set(username=unquote(parts["user"] or ""), password=str(password) or None, query=options)
