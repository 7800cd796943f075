"""The parameters and errors that routes have in common."""

from typing import Annotated, Any

from fastapi import Depends, Path, Query

from shapetune.protocol import messages
from shapetune.protocol.messages import Word
from shapetune.server.api.routes import examples
from shapetune.server.service import listings

ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": messages.Error, "description": meaning}
    for status, meaning in {
        401: "No valid token.",
        403: "Outside the token's scope, or the device's workers refuse uploaded code.",
        404: "No such set, version, device, job, sweep or winner.",
        413: "The body is too large.",
        422: "Malformed or inconsistent; `field` says where.",
        500: "A fault of the service's own. Its log has the cause.",
        503: "The database is not answering.",
    }.items()
}
ERRORS[400] = {"content": {"text/plain": {}}, "description": "Not valid HTTP, or an address of over 64 KiB."}
TOO_MANY: dict[int | str, dict[str, Any]] = {
    429: {"model": messages.Error, "description": "The token has too many unfinished jobs."}
}
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Wait = Annotated[float, Query(ge=0, le=messages.MAX_WAIT)]
Filter = Annotated[Word | None, Query()]
NamedSet = Annotated[Word, Path(openapi_examples=examples.only("matmul"))]
SetName = Annotated[Word, Path(alias="set", openapi_examples=examples.only("matmul"))]
Key = Annotated[messages.KeyText, Path(openapi_examples=examples.only("K=256,M=512,N=512,T=float32"))]


async def _page(limit: Limit = 1000, offset: Offset = 0) -> listings.Page:
    return listings.Page(limit, offset)


async def _where(device: Filter = None, version: Filter = None) -> messages.Where:
    return messages.Where(device, version)


Page = Annotated[listings.Page, Depends(_page)]
Where = Annotated[messages.Where, Depends(_where)]
