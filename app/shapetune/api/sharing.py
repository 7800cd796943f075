"""The routes by which processes that tune their own functions share the work."""

from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Query
from pydantic_core import PydanticSerializationError

from shapetune import messages
from shapetune.api import examples
from shapetune.api.parameters import ERRORS
from shapetune.api.parts import Parts
from shapetune.store import shared


def make_router(parts: Parts) -> APIRouter:
    engine = parts.engine
    router = APIRouter(prefix="/v1", responses=ERRORS)

    @router.post("/leases")
    def lease(request: Annotated[messages.LeaseRequest, Body(openapi_examples=examples.LEASE)]) -> messages.Lease:
        """The key's result if there is one, or else the right to tune it, for one process at a time."""
        with engine.begin() as connection:
            return shared.lease(connection, request)

    @router.put("/results")
    def publish(
        publication: Annotated[messages.Publication, Body(openapi_examples=examples.PUBLICATION)],
    ) -> messages.Published:
        """Publish a result, and get the one that stands. It never changes what a worker has checked."""
        try:
            publication.model_dump_json()
        except PydanticSerializationError as error:
            raise HTTPException(422, f"result: {error}") from None
        with engine.begin() as connection:
            return shared.publish(connection, publication)

    @router.get("/results")
    def result(subject: Annotated[messages.Subject, Query()]) -> messages.Published:
        """A published result."""
        with engine.connect() as connection:
            if found := shared.read(connection, subject):
                return found
        raise HTTPException(404, f"key: {subject.set} has no published result for it on {subject.device}")

    return router
