"""The settings and the store that `--data` and `--database` name."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pydantic import ValidationError

from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.settings import Settings
from shapetune.spec.errors import describe

if TYPE_CHECKING:
    from sqlalchemy import Engine


def settings_of(options: argparse.Namespace) -> Settings:
    given = {name: value for name, value in vars(options).items() if name in Settings.model_fields}
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise Failure(describe(error.errors()), BAD_INPUT) from None


def make_data_folder(settings: Settings) -> None:
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Failure(f"cannot use {error.filename} as the data folder: {error.strerror}") from None


@contextmanager
def store_of(settings: Settings, may_be_new: bool) -> Iterator["Engine"]:
    import sqlalchemy as sa

    from shapetune.store.database import DatabaseError, open_database

    if not may_be_new and settings.database_files and not settings.database_files[0].exists():
        raise Failure(
            f"there is no store at {settings.database_files[0]}; name one with --data or --database", BAD_INPUT
        )
    if not settings.database:
        make_data_folder(settings)
    try:
        engine = open_database(settings.database_url)
        yield engine
        engine.dispose()
    except DatabaseError as error:
        raise Failure(str(error)) from None
    except sa.exc.OperationalError as error:
        raise Failure(f"the database failed: {error.orig}") from None
