"""The routes that list things, a page at a time."""

from fastapi import APIRouter

from shapetune.protocol import messages
from shapetune.server.api.routes.parameters import ERRORS, Filter, NamedSet, Page, SetName, Where
from shapetune.server.api.state import AppState
from shapetune.server.store import changes, listings


def make_router(app_state: AppState) -> APIRouter:
    router, engine, resolver = APIRouter(prefix="/v1", responses=ERRORS), app_state.engine, app_state.resolver

    @router.get("/devices")
    async def list_devices(page: Page) -> list[messages.Device]:
        """Every device that has served, the most recently started first."""
        await app_state.watcher.refresh(with_devices=True)
        return app_state.watcher.devices[page.offset : page.offset + page.limit]

    @router.get("/sets")
    def list_sets(page: Page) -> list[messages.SetVersion]:
        """Each set's current version, by name."""
        with engine.connect() as connection:
            return listings.sets(connection, page)

    @router.get("/sets/{name}/versions")
    def list_versions(name: NamedSet, page: Page) -> list[messages.SetVersion]:
        """The latest first."""
        with engine.connect() as connection:
            resolver.version(connection, name, None)  # a slip of the name is an error, not an empty list
            return listings.versions(connection, name, page)

    @router.get("/winners/{set}")
    def list_winners(name: SetName, where: Where, page: Page) -> list[messages.TunedKey]:
        """The tuned keys of one version and device, in the order of their text."""
        with engine.connect() as connection:
            place = resolver.place(connection, name, where)
            return listings.tuned_keys(connection, place.version, place.device, page)

    @router.get("/jobs")
    def list_jobs(
        page: Page, set: Filter = None, device: Filter = None, status: messages.JobStatus | None = None
    ) -> list[messages.JobSummary]:
        """The latest first."""
        with engine.connect() as connection:
            if set:
                resolver.version(connection, set, None)
            return listings.jobs(connection, page, set, device and resolver.device(connection, device, None).id, status)

    @router.get("/changes")
    def list_changes(page: Page, set: Filter = None) -> list[messages.Change]:
        """Who registered, rolled back, pinned, invalidated or re-tuned what, the latest first."""
        with engine.connect() as connection:
            return changes.latest(connection, page, set)

    return router
