"""Posted forms: reading one, and the scope that each action needs, which is that of the API's route for it."""

from urllib.parse import parse_qsl

from fastapi import Request

from shapetune.error_codes import Code, RequestError
from shapetune.server.api.access import scope_needed
from shapetune.server.api.middleware import read_body
from shapetune.server.store.winners import storable

NEEDED = {
    "tune": scope_needed("POST", "/v1/tune"),
    "cancel": scope_needed("DELETE", "/v1/jobs/{job}"),
    "cancel_sweep": scope_needed("DELETE", "/v1/sweeps/{sweep}"),
    "retune": scope_needed("POST", "/v1/sweeps"),
    "pin": scope_needed("PUT", "/v1/winners/{set}/{key}/pin"),
    "unpin": scope_needed("DELETE", "/v1/winners/{set}/{key}/pin"),
    "invalidate": scope_needed("DELETE", "/v1/winners/{set}"),
    "rollback": scope_needed("POST", "/v1/sets/{name}/rollback"),
}
MAX_FORM_BYTES = 64 * 2**10


async def read_form(request: Request) -> dict[str, str]:
    body = await read_body(request.receive, int(request.headers.get("content-length", 0)), MAX_FORM_BYTES)
    if body is None:
        raise RequestError(Code.TOO_LARGE, "", f"the form is larger than {MAX_FORM_BYTES >> 10} KiB")
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: storable(text).strip() for name, text in fields}
