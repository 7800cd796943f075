"""The routes for other tuners' results, and for ours in the form that exports are written from."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Path

from shapetune.error_codes import Code, RequestError
from shapetune.protocol.messages import Word
from shapetune.protocol.transfers import Added, ExportedResult, ForeignHistory, Imported
from shapetune.server.api.routes import examples
from shapetune.server.api.routes.parameters import ERRORS, Filter, Key, Page, SetName, Where
from shapetune.server.api.state import AppState
from shapetune.server.store import exports, imports

_EXAMPLE: dict[str, Any] = {
    "set": "vector_add",
    "format": "kernel_tuner",
    "params": ["block_size_x"],
    "results": [{"values": [256], "seconds": 4.1e-5}, {"values": [1024], "seconds": 4.4e-5}],
}


def make_router(app_state: AppState) -> APIRouter:
    router, engine, resolver = APIRouter(prefix="/v1", responses=ERRORS), app_state.engine, app_state.resolver

    @router.post("/imports")
    def add_import(
        history: Annotated[ForeignHistory, Body(openapi_examples={"vector_add": {"value": _EXAMPLE}})],
    ) -> Added:
        """Keep another tuner's results, to guide a set's searches. Sending the same ones again changes nothing."""
        with engine.begin() as connection:
            return imports.add(connection, history)

    @router.get("/imports")
    def list_imports(page: Page, set: Filter = None) -> list[Imported]:
        """The latest first."""
        with engine.connect() as connection:
            return imports.latest(connection, page, set)

    @router.delete("/imports/{id}")
    def delete_import(
        id: Annotated[Word, Path(openapi_examples=examples.only(ForeignHistory(**_EXAMPLE).id))],
    ) -> Imported:
        """Winners that it helped to find stay, since they were checked here."""
        with engine.begin() as connection:
            if deleted := imports.delete(connection, id):
                return deleted
        raise RequestError(Code.NOT_FOUND, "id", f"there is no import {id!r}")

    @router.get("/exports/{set}")
    def export_winners(name: SetName, where: Where, page: Page) -> list[ExportedResult]:
        """Each key's winner, for one version and device."""
        with engine.connect() as connection:
            place = resolver.place(connection, name, where)
            return exports.winners(connection, place.version, place.device, page)

    @router.get("/exports/{set}/{key:path}")
    def export_measurements(name: SetName, key: Key, where: Where, page: Page) -> list[ExportedResult]:
        """Each candidate of the tune behind a key's winner, with its samples."""
        ranking = app_state.lookups.ranking(name, key, where.device, where.version, None)
        with engine.connect() as connection:
            if ranking.publisher:
                return exports.published_measurements(connection, ranking, page)
            kernel_set = resolver.kernel_set(connection, name, ranking.version)
            return exports.measurements(connection, kernel_set, ranking, page)

    return router
