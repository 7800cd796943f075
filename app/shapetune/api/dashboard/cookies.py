"""The session's cookie."""

from fastapi import Request, Response

from shapetune.api.dashboard.sessions import SESSION_SECONDS


def session_of(request: Request) -> str:
    return request.cookies.get(_name(request), "")


def keep_session(request: Request, response: Response, session: str) -> None:
    # TLS ends at a proxy. These headers can only make the cookie stricter, so they need no trust.
    is_secure = any(request.headers.get(name, "").startswith("https") for name in ("origin", "x-forwarded-proto"))
    # Strict would hold the cookie back after a link in a web terminal, and no GET changes anything.
    response.set_cookie(_name(request), session, SESSION_SECONDS, httponly=True, samesite="lax", secure=is_secure)


def drop_session(request: Request, response: Response) -> None:
    response.delete_cookie(_name(request), httponly=True)


def _name(request: Request) -> str:
    """A host's ports share their cookies, so two services on it would sign each other out under one name."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"shapetune-session-{port}" if port.isascii() and port.isdecimal() else "shapetune-session"
