"""An operator's work on the store itself, whether or not a service runs on it."""

import math
import os
import time
from pathlib import Path
from typing import Any, Self, get_args

from shapetune.protocol import messages
from shapetune.server.settings import Settings
from shapetune.server.store import notifier, pruning, tokens, transfer
from shapetune.server.store.database import open_database

StrPath = str | os.PathLike[str]
_LONGEST_NAME = 200


class Store:
    """With no arguments, the store that `shapetune serve` would use. A mistake is a `ValueError`."""

    def __init__(self, data: StrPath | None = None, database: str | None = None, *, create: bool = False) -> None:
        given: dict[str, Any] = {"data": data, "database": database}
        self._settings = settings = Settings(**{name: value for name, value in given.items() if value is not None})
        if not create and settings.database_files and not settings.database_files[0].exists():
            raise ValueError(f"there is no store at {settings.database_files[0]}; name its data folder or database")
        if not settings.database:
            settings.make_data_folder()
        self.engine = open_database(settings.database_url)

    def create_token(self, scope: messages.Scope, name: str = "") -> tuple[str, str]:
        """Its id, and the token, which is stored only as a hash."""
        if scope not in get_args(messages.Scope):
            raise ValueError(f"scope: expected read, tune or publish, not {scope!r}")
        if not name.isprintable() or len(name) > _LONGEST_NAME:
            raise ValueError(f"name: it may have up to {_LONGEST_NAME} printable characters")
        with self.engine.begin() as connection:
            return tokens.create(connection, scope, name)

    def tokens(self) -> list[dict[str, Any]]:
        """Each one's id, name, scope, and when it was made and revoked."""
        with self.engine.connect() as connection:
            return [row._asdict() for row in tokens.listing(connection)]

    def revoke_token(self, id_or_token: str) -> None:
        with self.engine.begin() as connection:
            if not (id_or_token.isprintable() and tokens.revoke(connection, id_or_token.strip())):
                raise ValueError("there is no such token; the list of tokens has their ids")
        notifier.notifier_for(self.engine, self._settings.data).notify(notifier.API)

    def export(self, file: StrPath) -> dict[str, int]:
        """Write all of it to a new file. Returns each table's rows."""
        return transfer.export_store(self.engine, Path(file))

    def import_file(self, file: StrPath, *, tokens: bool = False) -> dict[str, tuple[int, int]]:
        """Add an export. `tokens` is for your own store: its tokens work here, and its unfinished jobs go on. Returns
        each table's rows that were added, and those that were there already."""
        return transfer.import_store(self.engine, Path(file), tokens)

    def prune(self, older_than_days: float = 30, *, versions: bool = False, dry_run: bool = False) -> dict[str, int]:
        """Delete old jobs, sweeps, misses and passed checks, and with `versions` those that are replaced and idle."""
        if not 0 <= older_than_days < math.inf:
            raise ValueError(f"the age must be a number of days, 0 or more, not {older_than_days}")
        return pruning.prune(self.engine, max(0, time.time() - older_than_days * 86400), versions, dry_run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()
