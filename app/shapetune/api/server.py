"""The application on uvicorn."""

import gc
import socket
from collections.abc import Callable

import sqlalchemy as sa
import uvicorn

from shapetune.api.app import make_app
from shapetune.api.parts import Parts
from shapetune.settings import Settings


class Server(uvicorn.Server):
    def __init__(self, settings: Settings, engine: sa.Engine, token: str, on_ready: Callable[[], None]) -> None:
        self.parts = Parts(settings, engine, token)
        self._on_ready = on_ready
        super().__init__(
            uvicorn.Config(
                make_app(self.parts),
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                ws="none",
                timeout_keep_alive=75,  # longer than clients keep theirs, so that they close first
                timeout_graceful_shutdown=5,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # or a large body has the collector go through every imported module, again and again
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.parts.watcher.close()
        await super().shutdown(sockets)
