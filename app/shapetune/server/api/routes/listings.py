"""The routes that list things, a page at a time."""

from fastapi import APIRouter

from shapetune.protocol import messages
from shapetune.server.api.routes.parameters import ERRORS, Filter, NamedSet, Page, SetName, Where
from shapetune.server.api.state import AppState


def make_router(app_state: AppState) -> APIRouter:
    router, listings = APIRouter(prefix="/v1", responses=ERRORS), app_state.listings

    @router.get("/devices")
    async def list_devices(page: Page) -> list[messages.Device]:
        """Every device that has served, the most recently started first."""
        await app_state.watcher.refresh(with_devices=True)
        return app_state.watcher.devices[page.offset : page.offset + page.limit]

    @router.get("/sets")
    def list_sets(page: Page) -> list[messages.SetVersion]:
        """Each set's current version, by name."""
        return listings.sets(page)

    @router.get("/sets/{name}/versions")
    def list_versions(name: NamedSet, page: Page) -> list[messages.SetVersion]:
        """The latest first."""
        return listings.versions(name, page)

    @router.get("/winners/{set}")
    def list_winners(name: SetName, where: Where, page: Page) -> list[messages.TunedKey]:
        """The tuned keys of one version and device, in the order of their text."""
        return listings.winners(name, where, page)

    @router.get("/jobs")
    def list_jobs(
        page: Page, set: Filter = None, device: Filter = None, status: messages.JobStatus | None = None
    ) -> list[messages.JobSummary]:
        """The latest first."""
        return listings.jobs(set, device, status, page)

    @router.get("/changes")
    def list_changes(page: Page, set: Filter = None) -> list[messages.Change]:
        """Who registered, rolled back, pinned, invalidated or re-tuned what, the latest first."""
        return listings.changes(set, page)

    return router
