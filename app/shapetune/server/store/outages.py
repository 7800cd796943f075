"""Telling a database that is locked, full or restarting from a mistake, and retrying until it is back."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from shapetune.server.logs import fields

T = TypeVar("T")
_PAUSE_SECONDS = 0.5
log = logging.getLogger(__name__)


def is_outage(error: BaseException) -> bool:
    lost = isinstance(error, sa.exc.DBAPIError) and error.connection_invalidated
    return lost or isinstance(error, sa.exc.OperationalError | sa.exc.TimeoutError)


def note(error: BaseException) -> None:
    log.warning("the database is not answering", extra=fields(error=str(getattr(error, "orig", error))))


def retry_transaction(engine: sa.Engine, work: Callable[[sa.Connection], T]) -> T:
    """Do `work` in a transaction, however long the database is away: an accepted job must end."""
    while True:
        try:
            with engine.begin() as connection:
                return work(connection)
        except sa.exc.SQLAlchemyError as error:
            if not is_outage(error):
                raise
            note(error)
            time.sleep(_PAUSE_SECONDS)
