"""The routes for other tuners' results, and for ours in the form that exports are written from."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Path

from shapetune.protocol.messages import Word
from shapetune.protocol.transfers import Added, ExportedResult, ForeignHistory, Imported
from shapetune.server.api.routes import examples
from shapetune.server.api.routes.parameters import ERRORS, Filter, Key, Page, SetName, Where
from shapetune.server.api.state import AppState

_EXAMPLE: dict[str, Any] = {
    "set": "vector_add",
    "format": "kernel_tuner",
    "params": ["block_size_x"],
    "results": [{"values": [256], "seconds": 4.1e-5}, {"values": [1024], "seconds": 4.4e-5}],
}


def make_router(app_state: AppState) -> APIRouter:
    router, imported, listings = APIRouter(prefix="/v1", responses=ERRORS), app_state.imported, app_state.listings

    @router.post("/imports")
    def add_import(
        history: Annotated[ForeignHistory, Body(openapi_examples={"vector_add": {"value": _EXAMPLE}})],
    ) -> Added:
        """Keep another tuner's results, to guide a set's searches. Sending the same ones again changes nothing."""
        return imported.add(history)

    @router.get("/imports")
    def list_imports(page: Page, set: Filter = None) -> list[Imported]:
        """The latest first."""
        return imported.latest(set, page)

    @router.delete("/imports/{id}")
    def delete_import(
        id: Annotated[Word, Path(openapi_examples=examples.only(ForeignHistory(**_EXAMPLE).id))],
    ) -> Imported:
        """Winners that it helped to find stay, since they were checked here."""
        return imported.delete(id)

    @router.get("/exports/{set}")
    def export_winners(name: SetName, where: Where, page: Page) -> list[ExportedResult]:
        """Each key's winner, for one version and device."""
        return listings.exported_winners(name, where, page)

    @router.get("/exports/{set}/{key:path}")
    def export_measurements(name: SetName, key: Key, where: Where, page: Page) -> list[ExportedResult]:
        """Each candidate of the tune behind a key's winner, with its samples."""
        return listings.exported_measurements(name, key, where, page)

    return router
