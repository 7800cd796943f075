"""`shapetune serve` and `shapetune worker`."""

import logging
import os
import resource
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

import click

from shapetune import local
from shapetune.cli import options
from shapetune.cli.failure import Failure
from shapetune.cli.service_settings import make_data_folder, settings_of, store_name, store_of
from shapetune.server import logs
from shapetune.server.settings import Settings
from shapetune.server.token import service_token
from shapetune.server.worker.supervisor import NoDevice, Supervisor

if TYPE_CHECKING:
    from sqlalchemy import Engine

log = logging.getLogger(__name__)


_devices = click.option("--devices", metavar="LIST", help="Such as cpu, cuda or cpu,cuda:2. Default: all.")
_unconfined = click.option("--unconfined", is_flag=True, help="Run uploaded code even where it cannot be confined.")


@click.command()
@click.option("--host", help="Default: 127.0.0.1.")
@click.option("--port", type=int, help="Default: 8700.")
@click.option("--no-worker", is_flag=True, help="Run the API alone.")
@click.option("--embedded", is_flag=True, hidden=True)
@_devices
@_unconfined
@options.data
@options.database
def serve(
    host: str | None,
    port: int | None,
    no_worker: bool,
    embedded: bool,
    devices: str | None,
    unconfined: bool,
    data: str | None,
    database: str | None,
) -> None:
    """Run the API, and a worker for each local device."""
    devices = "none" if no_worker else devices
    settings = settings_of(
        host=host, port=port, devices=devices, unconfined=unconfined or None, data=data, database=database
    )
    _prepare(settings)
    with ExitStack() as stack:
        # An embedded service has no port, so it leaves none for a stranger to take.
        listener = None if embedded else stack.enter_context(_listen(settings))
        supervisor, engine = _start_workers(settings, embedded, stack)
        _serve(settings, engine, listener, supervisor, stack)


@click.command()
@_devices
@_unconfined
@options.data
@options.database
def worker(devices: str | None, unconfined: bool, data: str | None, database: str | None) -> None:
    """Run a worker for each local device, and no API."""
    settings = settings_of(devices=devices, unconfined=unconfined or None, data=data, database=database)
    _prepare(settings)
    with ExitStack() as stack:
        supervisor, _ = _start_workers(settings, False, stack)
        _wait_for(supervisor)
        _show_health(settings, lambda: supervisor.is_healthy, stack)
        threading.Event().wait()


def _prepare(settings: Settings) -> None:
    make_data_folder(settings)
    logs.configure(settings.log_level, settings.log_format)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _start_workers(settings: Settings, embedded: bool, stack: ExitStack) -> tuple[Supervisor, "Engine"]:
    """They start before the store is opened, so that their imports overlap with this process's."""
    supervisor = stack.enter_context(closing(Supervisor(settings, embedded=embedded)))
    engine = stack.enter_context(store_of(settings, create=True, to_serve=True)).engine
    _report_deaths(supervisor, engine)
    return supervisor, engine


def _listen(settings: Settings) -> socket.socket:
    # Each waiting client holds a descriptor, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=4096)
    except OSError as error:
        raise Failure(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None


def _url_of(settings: Settings, port: socket.socket) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(settings.host, settings.host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port.getsockname()[1]}"


def _report_deaths(supervisor: Supervisor, engine: "Engine") -> None:
    from shapetune.server.store import devices

    def mark_dead(worker: str) -> None:
        with engine.begin() as connection:
            devices.mark_dead(connection, worker)

    supervisor.on_death = mark_dead


def _show_health(settings: Settings, is_healthy: Callable[[], bool], stack: ExitStack) -> None:
    """For `shapetune health`."""
    path, stopped = local.health_file(settings.data), threading.Event()

    def keep_touching() -> None:
        while not stopped.is_set():
            with suppress(OSError):
                if is_healthy():
                    path.touch()
            stopped.wait(1)
        path.unlink(missing_ok=True)

    thread = threading.Thread(target=keep_touching, daemon=True)
    thread.start()
    stack.callback(thread.join, 1)
    stack.callback(stopped.set)


def _wait_for(supervisor: Supervisor) -> None:
    try:
        for device in supervisor.wait_until_ready():
            log.info("tuning on %s", device)
    except NoDevice as error:
        raise Failure(str(error)) from None


def _serve(
    settings: Settings, engine: "Engine", port: socket.socket | None, supervisor: Supervisor, stack: ExitStack
) -> None:
    from shapetune.server.app import Server
    from shapetune.server.dashboard.invitation import invitation

    name, embedded = secrets.token_hex(12), port is None
    private = stack.enter_context(socket.create_server(local.socket_address(name), family=socket.AF_UNIX))
    url = _url_of(settings, port) if port else f"http://{name}{local.SOCKET_DOMAIN}"
    try:
        token = service_token(settings)
    except (OSError, ValueError) as error:
        raise Failure(f"cannot read or make the token: {error}") from None

    def on_ready() -> None:
        if not embedded:
            local.announce(notice := local.Notice(url, str(settings.data), store_name(settings), name))
            stack.callback(local.announce, notice._replace(stopped=True))
            _show_health(settings, lambda: supervisor.is_healthy and server.app_state.watcher.is_ready, stack)
            where = "SHAPETUNE_TOKEN" if settings.token else local.token_file(settings.data)
            log.info("try the API at %s/docs, with the token in %s", url, where)
        # One write, since a program may read the first line and hang up.
        print(f"Serving on {url}\n{'' if embedded else invitation(server.app_state, url)}", end="", flush=True)

    def stop_with_the_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True

    server = Server(settings, engine, token, on_ready)
    if embedded:
        threading.Thread(target=stop_with_the_parent, daemon=True).start()
    _wait_for(supervisor)
    server.run([private, port] if port else [private])
