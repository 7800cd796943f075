"""The settings and the store that `--data` and `--database` name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from shapetune import local
from shapetune.cli.failure import BAD_INPUT, Failure, note
from shapetune.server.settings import Settings
from shapetune.spec.errors import invalid

if TYPE_CHECKING:
    from shapetune.tools.admin import Store


def settings_of(**given: Any) -> Settings:
    """What is None comes from the environment, or is the default."""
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
    from shapetune.server.store.urls import postgresql_name

    return postgresql_name(settings.database_url)


@contextmanager
def store_of(settings: Settings, create: bool, to_serve: bool = False) -> Iterator["Store"]:
    """Its errors become the command's."""
    import sqlalchemy as sa

    from shapetune.server.store.database import DatabaseError
    from shapetune.tools.admin import Store

    try:
        with Store(settings.data, settings.database, create=create) as store:
            if not (to_serve or settings.model_fields_set & {"data", "database"}):
                _note_default_store(store_name(settings))
            yield store
    except ValueError as error:
        raise Failure(str(error), BAD_INPUT) from None
    except DatabaseError as error:
        raise Failure(str(error)) from None
    except sa.exc.OperationalError as error:
        raise Failure(f"the database failed: {error.orig}") from None


def _note_default_store(used: str) -> None:
    """Whoever names no store may well mean their service's."""
    served = [notice.store for notice in local.notices() if os.path.exists(notice.data)]
    if served and used not in served:
        note(f"this uses the store {used}; for your service's, {served[0]}, give --data or --database")
