"""Reading a posted form."""

from urllib.parse import parse_qsl

from fastapi import Request

from shapetune.error_codes import Code, RequestError
from shapetune.server.api.middleware import read_body
from shapetune.server.store.winners import storable

MAX_FORM_BYTES = 64 * 2**10


async def read_form(request: Request) -> dict[str, str]:
    body = await read_body(request.receive, int(request.headers.get("content-length", 0)), MAX_FORM_BYTES)
    if body is None:
        raise RequestError(Code.TOO_LARGE, "", f"the form is larger than {MAX_FORM_BYTES >> 10} KiB")
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: storable(text).strip() for name, text in fields}
