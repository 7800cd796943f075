"""`shapetune serve` and `shapetune worker`."""

import argparse
import logging
import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from pydantic import ValidationError

from shapetune import local, logs
from shapetune.api.token import service_token
from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.settings import Settings
from shapetune.spec.errors import describe
from shapetune.worker.supervisor import NoDevice, Supervisor

if TYPE_CHECKING:
    from sqlalchemy import Engine

log = logging.getLogger(__name__)


def run(options: argparse.Namespace) -> None:
    settings = _settings(options)
    logs.configure(settings.log_level)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings)) if options.command == "serve" else None
        # The workers start first, so that their imports overlap with this process's.
        supervisor = stack.enter_context(closing(Supervisor(settings)))
        engine = _open_store(settings, supervisor)
        if listener:
            _serve(settings, engine, listener, supervisor, options.embedded, stack)
        else:
            _wait_for(supervisor)
            threading.Event().wait()


def _settings(options: argparse.Namespace) -> Settings:
    given = {name: value for name, value in vars(options).items() if name in Settings.model_fields}
    try:
        settings = Settings(**{name: value for name, value in given.items() if value is not None})
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    except ValidationError as error:
        raise Failure(describe(error.errors()), BAD_INPUT) from None
    except OSError as error:
        raise Failure(f"cannot use {error.filename} as the data folder: {error.strerror}") from None
    return settings


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=4096)
    except OSError as error:
        raise Failure(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None


def _open_store(settings: Settings, supervisor: Supervisor) -> "Engine":
    from shapetune.store import devices
    from shapetune.store.database import DatabaseError, open_database

    try:
        engine = open_database(settings.database_url)
    except DatabaseError as error:
        raise Failure(str(error)) from None

    def mark_dead(worker: str) -> None:
        with engine.begin() as connection:
            devices.mark_dead(connection, worker)

    supervisor.on_death = mark_dead
    return engine


def _wait_for(supervisor: Supervisor) -> None:
    try:
        for device in supervisor.wait_until_ready():
            log.info("tuning on %s", device)
    except NoDevice as error:
        raise Failure(str(error)) from None


def _serve(
    settings: Settings,
    engine: "Engine",
    listener: socket.socket,
    supervisor: Supervisor,
    embedded: bool,
    stack: ExitStack,
) -> None:
    from shapetune.api.server import Server

    host = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(settings.host, settings.host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    try:
        token = service_token(settings)
    except (OSError, ValueError) as error:
        raise Failure(f"cannot read or make the token: {error}") from None

    def on_ready() -> None:
        if not embedded:
            local.announce(url, settings.data)
            stack.callback(local.withdraw, url)
            where = "SHAPETUNE_TOKEN" if settings.token else local.token_file(settings.data)
            log.info("try the API at %s/docs, with the token in %s", url, where)
        print(f"Serving on {url}", flush=True)

    def stop_with_the_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True

    server = Server(settings, engine, token, on_ready)
    if embedded:
        threading.Thread(target=stop_with_the_parent, daemon=True).start()
    _wait_for(supervisor)
    server.run([listener])
