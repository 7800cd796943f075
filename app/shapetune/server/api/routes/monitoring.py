"""The routes that an operator's tools watch."""

from fastapi import APIRouter, Response
from prometheus_client import generate_latest

from shapetune.error_codes import Code, RequestError
from shapetune.server.api.routes.parameters import ERRORS
from shapetune.server.api.state import AppState


def make_router(app_state: AppState) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        """200 once the service and its workers are ready. It needs no token."""
        return {"status": "ok"}

    @router.get("/readyz", openapi_extra={"security": []}, responses={503: ERRORS[503]})
    async def readiness() -> dict[str, str]:
        """200 while the database answers, for a load balancer. It needs no token."""
        if not app_state.watcher.is_ready:
            raise RequestError(Code.UNAVAILABLE, "", "the service is stopping, or its database is not answering")
        return {"status": "ok"}

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}, **ERRORS})
    def get_metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(app_state.metrics), media_type="text/plain; version=0.0.4")

    return router
