"""Every error is JSON: `messages.Error`."""

import sqlalchemy as sa
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from shapetune.error_codes import STATUS, Code, RequestError
from shapetune.protocol import messages
from shapetune.server.store import outages
from shapetune.spec.errors import SpecError, invalid

_HEADERS = {
    Code.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    Code.TOO_MANY: {"Retry-After": "10"},
    Code.UNAVAILABLE: {"Retry-After": "1"},
}
_CODES = {STATUS[code]: code for code in (Code.NOT_FOUND, Code.WRONG_METHOD)}


def error_response(error: RequestError) -> Response:
    detail, field = (text.encode(errors="replace").decode() for text in (str(error), error.field))
    body = messages.Error(detail=detail, code=error.code, field=field or None)
    return Response(body.model_dump_json(), error.status, _HEADERS.get(error.code), "application/json")


def outage(error: sa.exc.SQLAlchemyError) -> RequestError:
    outages.note(error)
    return RequestError(Code.UNAVAILABLE, "", "the service's database is not answering; try again")


def response_to(error: Exception) -> Response:
    """The reply to a request whose handler raised this."""
    if isinstance(error, RequestError):
        return error_response(error)
    if isinstance(error, sa.exc.SQLAlchemyError) and outages.is_outage(error):
        return error_response(outage(error))
    return error_response(RequestError(Code.INTERNAL, "", "the service has failed at this; its log says why"))


def install(app: FastAPI) -> None:
    @app.exception_handler(RequestError)
    async def refused(request: Request, error: RequestError) -> Response:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        problems = error.errors()
        if problems[0]["type"] == "json_invalid":
            where = f"{problems[0]['ctx']['error']} at character {problems[0]['loc'][-1]}"
            return error_response(SpecError("body", f"not valid JSON: {where}"))
        mistake = invalid({**problem, "loc": problem["loc"][1:]} for problem in problems)
        return error_response(SpecError(mistake.field or problems[0]["loc"][0], mistake.problem))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        if error.status_code == 400:  # FastAPI's answer to a body that is not UTF-8, or nests without end
            return error_response(SpecError("body", f"not valid JSON: {str(error.__cause__)[:200]}"))
        response = error_response(RequestError(_CODES.get(error.status_code, Code.INVALID), "", error.detail))
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(sa.exc.SQLAlchemyError)
    async def database_failed(request: Request, error: sa.exc.SQLAlchemyError) -> Response:
        if not outages.is_outage(error):
            raise error
        return error_response(outage(error))

    @app.exception_handler(Exception)
    async def failed(request: Request, error: Exception) -> Response:
        """Starlette raises it again once this is sent, and uvicorn logs it."""
        return response_to(error)
