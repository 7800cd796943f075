"""The settings and the store that `--data` and `--database` name."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pydantic import ValidationError

from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.settings import Settings
from shapetune.spec.errors import invalid

if TYPE_CHECKING:
    from shapetune.tools.admin import Store


def settings_of(options: argparse.Namespace) -> Settings:
    given = {name: value for name, value in vars(options).items() if name in Settings.model_fields}
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise Failure(str(invalid(error.errors())), BAD_INPUT) from None


def make_data_folder(settings: Settings) -> None:
    try:
        settings.make_data_folder()
    except ValueError as error:
        raise Failure(str(error)) from None


def store_name(settings: Settings) -> str:
    """For people, and with no password."""
    if files := settings.database_files:
        return str(files[0])
    import sqlalchemy as sa

    url = sa.make_url(settings.database_url)
    return f"PostgreSQL's database {url.database}" + (f" on {url.host.rpartition('@')[2]}" if url.host else "")


@contextmanager
def store_of(settings: Settings, create: bool) -> Iterator["Store"]:
    """Its errors become the command's."""
    import sqlalchemy as sa

    from shapetune.store.database import DatabaseError
    from shapetune.tools.admin import Store

    try:
        with Store(settings.data, settings.database, create=create) as store:
            yield store
    except ValueError as error:
        raise Failure(str(error), BAD_INPUT) from None
    except DatabaseError as error:
        raise Failure(str(error)) from None
    except sa.exc.OperationalError as error:
        raise Failure(f"the database failed: {error.orig}") from None
