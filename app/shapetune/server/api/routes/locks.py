"""The routes that lock files are written from. A set of functions may have any name, so none is in a path."""

from typing import Annotated

from fastapi import APIRouter, Query

from shapetune.protocol.lock_records import LockedRule, LockPage, LockPart
from shapetune.protocol.messages import KeyText, Word
from shapetune.server.api.routes import examples
from shapetune.server.api.routes.parameters import ERRORS, Filter, Where
from shapetune.server.api.state import AppState

_Set = Annotated[Word, Query(openapi_examples=examples.only("matmul"))]


def make_router(app_state: AppState) -> APIRouter:
    router, contents = APIRouter(prefix="/v1/lock", responses=ERRORS), app_state.lock_contents

    @router.get("/parts")
    def lock_parts(where: Where, set: Filter = None) -> list[LockPart]:
        """Each version and model of hardware that has results. `version` goes with `set`, and may be `current`."""
        return contents.parts(set, where)

    @router.get("/records")
    def lock_records(set: _Set, where: Where, after: Annotated[KeyText | None, Query()] = None) -> LockPage:
        """A part's records, as a lock file has them, for up to 1,000 keys."""
        return contents.page(set, where, after)

    @router.get("/rule")
    def lock_rule(set: _Set, where: Where) -> LockedRule:
        """A registered set's rule for shapes that were never tuned. After new tunes it takes some seconds to make."""
        return contents.rule(set, where)

    return router
