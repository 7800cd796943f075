"""Other tuners' results. Only `history.py` reads their trials, to guide a search, so none can become a winner."""

import math
import time
from typing import Any

import sqlalchemy as sa

from shapetune.formats.matching import StoredTrial
from shapetune.protocol.transfers import Added, ForeignHistory, Imported
from shapetune.server.store.database import insert_if_new
from shapetune.server.store.listings import Page
from shapetune.server.store.models import ImportedTuneRow, Row

_SUMMARY = (ImportedTuneRow.id, ImportedTuneRow.name, ImportedTuneRow.about, ImportedTuneRow.created_at)


def add(connection: sa.Connection, history: ForeignHistory) -> Added:
    fastest = min(history.results, key=lambda trial: trial.seconds or math.inf)
    about: dict[str, Any] = history.model_dump(include={"format", "file", "device", "params"})
    about["results"] = len(history.results)
    about["failed"] = sum(trial.seconds is None for trial in history.results)
    about["fastest"] = {n: value for n, value in zip(history.params, fastest.values, strict=True) if value is not None}
    results = {"trials": [(trial.tunable, trial.values, trial.seconds) for trial in history.results]}
    row = {"id": history.id, "name": history.set, "about": about, "results": results, "created_at": time.time()}
    added = connection.scalar(insert_if_new(connection, ImportedTuneRow), row) is not None
    stored = connection.execute(sa.select(*_SUMMARY).where(ImportedTuneRow.id == row["id"])).one()
    return Added(**dict(_described(stored)), added=added)


def latest(connection: sa.Connection, page: Page, name: str | None) -> list[Imported]:
    query = sa.select(*_SUMMARY).order_by(ImportedTuneRow.created_at.desc(), ImportedTuneRow.id)
    rows = connection.execute(page.of(query.where(ImportedTuneRow.name == name) if name else query))
    return list(map(_described, rows))


def trials(connection: sa.Connection, id: str) -> list[StoredTrial]:
    results = connection.scalar(sa.select(ImportedTuneRow.results).where(ImportedTuneRow.id == id))
    return results["trials"] if results else []


def delete(connection: sa.Connection, id: str) -> Imported | None:
    row = connection.execute(sa.delete(ImportedTuneRow).where(ImportedTuneRow.id == id).returning(*_SUMMARY)).first()
    return _described(row) if row else None


def _described(row: Row) -> Imported:
    return Imported(id=row.id, set=row.name, created_at=row.created_at, **row.about)
