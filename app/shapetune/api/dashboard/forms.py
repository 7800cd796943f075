"""Reading a posted form, once it is known to come from one of our own pages."""

import hashlib
import hmac
from urllib.parse import parse_qsl

from fastapi import Request

from shapetune.api.gate import read_body
from shapetune.error_codes import Code, RequestError
from shapetune.store.winners import storable

MAX_FORM_BYTES = 64 * 2**10


def proof_of(session: str) -> str:
    """A hidden field of each form. Another site can have the cookie sent, but cannot read it to work this out."""
    return hashlib.sha256(f"proof {session}".encode()).hexdigest()


async def read_form(request: Request) -> dict[str, str]:
    if _is_from_elsewhere(request):
        raise RequestError(Code.FORBIDDEN, "", "this form was sent from another site")
    body = await read_body(request.receive, int(request.headers.get("content-length", 0)), MAX_FORM_BYTES)
    if body is None:
        raise RequestError(Code.TOO_LARGE, "", f"the form is larger than {MAX_FORM_BYTES >> 10} KiB")
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    form = {name: storable(text).strip() for name, text in fields}
    session = request.state.session
    if session and not hmac.compare_digest(form.get("proof", "").encode(), proof_of(session).encode()):
        raise RequestError(Code.FORBIDDEN, "", "this form is not from the present session; load it again")
    return form


def _is_from_elsewhere(request: Request) -> bool:
    """To a SameSite cookie, another port on this host is the same site. These headers tell it apart."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
