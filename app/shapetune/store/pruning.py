"""Deleting what is old. A winner of a current version is never deleted, nor the job that found it."""

import time
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import InstrumentedAttribute

from shapetune.store.database import allow_pauses
from shapetune.store.listings import IS_CURRENT
from shapetune.store.models import (
    IS_ACTIVE,
    Binary,
    Fault,
    InvalidatedResult,
    Job,
    Measurement,
    Miss,
    PassedCheck,
    RejectedCandidate,
    SetVersion,
    Sweep,
    SweepJob,
    Winner,
)
from shapetune.store.queue import Producer
from shapetune.store.revisions import outdate_answers

_AT_ONCE = 200  # short transactions, so that a running service is not held up
_CLOCK_SLACK = 3600.0


def prune(engine: sa.Engine, before: float, versions: bool, dry_run: bool) -> dict[str, int]:
    """Ended jobs, sweeps, misses and passed checks from `before`, and binaries that no ranking has. With `versions`,
    also the versions that are not current and have had no job since, with their winners and rejections."""
    started = time.time()
    is_idle = _is_idle(before) if versions else sa.false()
    idle = sa.select(SetVersion.version).where(is_idle)
    is_in_use = sa.exists().where(SweepJob.sweep == Sweep.id, SweepJob.job == Job.id, _is_recent(before))
    is_spent = sa.and_(Sweep.created_at < before, ~is_in_use)
    is_kept = Winner.version.not_in(idle)
    old_jobs = sa.except_(
        sa.select(Job.id).where(Job.ended_at < before),
        sa.select(Winner.job).where(is_kept),
        sa.select(SweepJob.job).join(Sweep).where(~is_spent),
    )
    with engine.connect() as connection:
        allow_pauses(connection)
        queries: list[Any] = [idle, sa.select(Sweep.id).where(is_spent), old_jobs]
        old_versions, sweeps, jobs = (connection.scalars(query).all() for query in queries)
        binaries = set(connection.scalars(sa.select(Binary.digest))) - _digests_in_use(connection, is_kept)
        misses = connection.execute(sa.select(sa.func.count()).where(Miss.last_at < before)).scalar_one()
        passes = connection.scalars(sa.select(PassedCheck.id).where(PassedCheck.at < before)).all()
    if not dry_run:
        _delete(engine, passes, PassedCheck.id)
        _delete(engine, sweeps, SweepJob.sweep, Sweep.id)
        _delete(engine, jobs, Measurement.job, Job.id)
        for version in old_versions:
            _delete_version(engine, version, is_idle)
        _delete_binaries(engine, binaries, since=started - _CLOCK_SLACK)
        with engine.begin() as connection:
            connection.execute(sa.delete(Miss).where(Miss.last_at < before))
        Producer(engine).forget_spent(before)
    found: dict[str, Collection[str]] = {"jobs": jobs, "sweeps": sweeps, "versions": old_versions, "binaries": binaries}
    return {what: len(names) for what, names in found.items()} | {
        "misses": misses,
        "checks": len(passes),
    }


def _is_recent(before: float) -> sa.ColumnElement[bool]:
    return Job.ended_at.is_(None) | (Job.ended_at >= before)


def _is_idle(before: float) -> sa.ColumnElement[bool]:
    """The latest version of a client's functions counts as current for as long as it has a winner."""
    is_tuned = sa.exists().where(Winner.version == SetVersion.version).correlate(SetVersion)
    has_new_results = SetVersion.functions & is_tuned.where(Winner.updated_at >= before)
    in_use = SetVersion.version.in_(sa.select(Job.version).where(_is_recent(before)).correlate(None))
    is_current = IS_CURRENT & (~SetVersion.functions | is_tuned)
    return sa.and_(SetVersion.created_at < before, ~is_current, ~in_use, ~has_new_results)


def _digests_in_use(connection: sa.Connection, winners: sa.ColumnElement[bool]) -> set[str]:
    rankings = connection.scalars(sa.select(Winner.ranking).where(winners).execution_options(yield_per=1000))
    digests = {digest for ranking in rankings for entry in ranking for digest in _digests(entry.get("build"))}
    offers = connection.scalars(sa.select(Job.provisional).where(IS_ACTIVE))
    return digests | {digest for offer in offers if offer for digest in _digests(offer["build"])}


def _digests(build: dict[str, Any] | None) -> list[str]:
    return [build["digest"], *_digests(build.get("reference"))] if build else []


def _delete(engine: sa.Engine, names: Sequence[str], *columns: InstrumentedAttribute[str]) -> None:
    for start in range(0, len(names), _AT_ONCE):
        with engine.begin() as connection:
            for column in columns:
                connection.execute(sa.delete(column.class_).where(column.in_(names[start : start + _AT_ONCE])))


def _delete_version(engine: sa.Engine, version: str, is_idle: sa.ColumnElement[bool]) -> None:
    with engine.begin() as connection:
        outdate_answers(connection)
        # It may have been asked for, or made current again, since it was picked.
        if connection.scalar(
            sa.select(SetVersion.version).where(SetVersion.version == version, is_idle).with_for_update()
        ):
            for model in (Winner, Fault, PassedCheck, RejectedCandidate, InvalidatedResult, Sweep, SetVersion):
                connection.execute(sa.delete(model).where(model.version == version))


def _delete_binaries(engine: sa.Engine, digests: set[str], since: float) -> None:
    """A tune that has ended since they were picked may rank one of them, so workers are kept out for a last look."""
    with engine.begin() as connection:
        allow_pauses(connection)
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("LOCK TABLE binaries")
        else:
            outdate_answers(connection)  # any write takes SQLite's one lock
        for digest in digests - _digests_in_use(connection, Winner.updated_at >= since):
            connection.execute(sa.delete(Binary).where(Binary.digest == digest))
