"""Notifications between processes, so that they need not wait for their next poll.

A notification carries nothing: whoever hears it looks in the database. On SQLite it goes through named pipes in the
data folder, and on PostgreSQL through LISTEN and NOTIFY.
"""

import errno
import hashlib
import os
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

API = "api"  # the other channels are named for devices
_RECONNECT_SECONDS = 0.5
_NOTIFY = sa.select(sa.func.pg_notify(sa.bindparam("channel"), ""))


class Subscription:
    """Readable, for `select`, once it has been notified. It lasts as long as its process."""

    def __init__(self, reader: int, writer: int) -> None:
        self._reader, self._writer = reader, writer

    def fileno(self) -> int:
        return self._reader

    def notify(self) -> None:
        """For this process alone."""
        with suppress(BlockingIOError):
            os.write(self._writer, b".")

    def drain(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._reader, 65536)


class PipeNotifier:
    def __init__(self, data: Path) -> None:
        self._folder = data / "notifications"

    def listen(self, name: str) -> Subscription:
        folder = self._folder / _channel(name)
        folder.mkdir(parents=True, exist_ok=True)
        # Moved in only once it has a reader, or a notification in between would take it for a dead one.
        pipe = self._folder / uuid.uuid4().hex
        os.mkfifo(pipe, 0o600)
        descriptor = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        pipe.rename(folder / pipe.name)
        return Subscription(descriptor, descriptor)

    def notify(self, name: str) -> None:
        with suppress(FileNotFoundError):
            for entry in os.scandir(self._folder / _channel(name)):
                try:
                    with open(os.open(entry.path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
                        pipe.write(b".")
                except OSError as error:
                    if error.errno == errno.ENXIO:  # its process is gone
                        Path(entry.path).unlink(missing_ok=True)


class PostgresNotifier:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def listen(self, name: str) -> Subscription:
        subscription = Subscription(*os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC))
        threading.Thread(
            target=self._relay, args=(_channel(name), subscription), name="subscription", daemon=True
        ).start()
        return subscription

    def notify(self, name: str) -> None:
        with suppress(sa.exc.SQLAlchemyError), self._engine.begin() as connection:
            connection.execute(_NOTIFY, {"channel": _channel(name)})

    def _relay(self, channel: str, subscription: Subscription) -> None:
        import psycopg

        while True:
            with suppress(sa.exc.SQLAlchemyError, psycopg.Error):
                pooled = self._engine.raw_connection()
                connection: Any = pooled.driver_connection
                pooled.detach()
                with connection:
                    connection.autocommit = True
                    connection.execute(f"LISTEN {channel}")
                    subscription.notify()  # for whatever happened while nobody listened
                    for _ in connection.notifies():
                        subscription.notify()
            time.sleep(_RECONNECT_SECONDS)


def notifier_for(engine: sa.Engine, data: Path) -> PipeNotifier | PostgresNotifier:
    return PipeNotifier(data) if engine.dialect.name == "sqlite" else PostgresNotifier(engine)


def _channel(name: str) -> str:
    return f"shapetune_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
