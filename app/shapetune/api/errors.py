"""Every error is JSON with one `detail` string."""

import sqlalchemy as sa
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from shapetune.spec.errors import SpecError, describe
from shapetune.store import outages


def error_response(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)


def unavailable(error: sa.exc.SQLAlchemyError) -> JSONResponse:
    outages.note(error)
    return error_response(503, "the service's database is not answering; try again", {"Retry-After": "1"})


def install(app: FastAPI) -> None:
    @app.exception_handler(SpecError)
    async def inconsistent(request: Request, error: SpecError) -> JSONResponse:
        return error_response(422, str(error))

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> JSONResponse:
        problems = error.errors()
        if problems[0]["type"] == "json_invalid":
            where = f"{problems[0]['ctx']['error']} at character {problems[0]['loc'][-1]}"
            return error_response(422, f"body: not valid JSON: {where}")
        return error_response(422, describe({**p, "loc": p["loc"][1:] or p["loc"]} for p in problems))

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> JSONResponse:
        if error.status_code == 400:  # FastAPI's answer to a body that is not UTF-8, or nests without end
            return error_response(422, f"body: not valid JSON: {str(error.__cause__)[:200]}")
        return error_response(error.status_code, error.detail, dict(error.headers or {}))

    @app.exception_handler(sa.exc.SQLAlchemyError)
    async def database_failed(request: Request, error: sa.exc.SQLAlchemyError) -> JSONResponse:
        if not outages.is_outage(error):
            raise error
        return unavailable(error)
