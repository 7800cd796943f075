"""Deleting what is old. A winner of a current version is never deleted, nor the job that found it. Nor is the
record that a client's result was invalidated, since a client's cache of any age could publish that result again."""

import time
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import InstrumentedAttribute, aliased

from shapetune.server.store import binaries
from shapetune.server.store.database import allow_pauses
from shapetune.server.store.listings import IS_CURRENT
from shapetune.server.store.models import (
    IS_ACTIVE,
    BinaryRow,
    FaultRow,
    JobRow,
    MeasurementRow,
    MissRow,
    PassedCheckRow,
    PredictorRow,
    RejectionRow,
    SetVersionRow,
    SweepJobRow,
    SweepRow,
    WinnerRow,
)
from shapetune.server.store.queue import Producer
from shapetune.server.store.revisions import outdate_answers

_AT_ONCE = 200  # short transactions, so that a running service is not held up
_BINARIES_AT_ONCE = 2000
_CLOCK_SLACK = 3600.0


def prune(engine: sa.Engine, before: float, versions: bool, dry_run: bool) -> dict[str, int]:
    """Ended jobs, sweeps, misses and passed checks from `before`, and binaries that nothing names. With `versions`,
    also the versions that are not current and have had no job since, with their winners and rejections."""
    is_idle = _is_idle(before) if versions else sa.false()
    idle = sa.select(SetVersionRow.version).where(is_idle)
    is_in_use = sa.exists().where(SweepJobRow.sweep == SweepRow.id, SweepJobRow.job == JobRow.id, _is_recent(before))
    is_spent = sa.and_(SweepRow.created_at < before, ~is_in_use)
    is_kept = WinnerRow.version.not_in(idle)
    old_jobs = sa.except_(
        sa.select(JobRow.id).where(JobRow.ended_at < before),
        sa.select(WinnerRow.job).where(is_kept),
        sa.select(SweepJobRow.job).join(SweepRow).where(~is_spent),
    )
    with engine.connect() as connection:
        allow_pauses(connection)
        queries: list[Any] = [idle, sa.select(SweepRow.id).where(is_spent), old_jobs]
        old_versions, sweeps, jobs = (connection.scalars(query).all() for query in queries)
        stored, usage = set(connection.scalars(sa.select(BinaryRow.digest))), _BinaryUsage(before)
        unused = sorted(stored - usage.look(connection, is_kept))
        misses = connection.execute(sa.select(sa.func.count()).where(MissRow.last_at < before)).scalar_one()
        passes = connection.scalars(sa.select(PassedCheckRow.id).where(PassedCheckRow.at < before)).all()
    counts = {"jobs": len(jobs), "sweeps": len(sweeps), "versions": len(old_versions), "binaries": len(unused)}
    if not dry_run:
        _delete(engine, passes, PassedCheckRow.id)
        _delete(engine, sweeps, SweepJobRow.sweep, SweepRow.id)
        _delete(engine, jobs, MeasurementRow.job, JobRow.id)
        counts["versions"] = sum(_delete_version(engine, version, is_idle) for version in old_versions)
        counts["binaries"] = _delete_binaries(engine, unused, usage)
        with engine.begin() as connection:
            connection.execute(sa.delete(MissRow).where(MissRow.last_at < before))
        Producer(engine).forget_spent(before)
    return counts | {"misses": misses, "checks": len(passes)}


def _is_recent(before: float) -> sa.ColumnElement[bool]:
    return JobRow.ended_at.is_(None) | (JobRow.ended_at >= before)


def _is_idle(before: float) -> sa.ColumnElement[bool]:
    """The latest version of a client's functions counts as current for as long as it has a winner. A version stays
    while a later one with the same code serves what its jobs found."""
    heir = aliased(WinnerRow)
    inherited = sa.select(JobRow.version).join(heir, heir.job == JobRow.id).where(heir.version != JobRow.version)
    is_inherited = SetVersionRow.version.in_(inherited.correlate(None))
    is_tuned = sa.exists().where(WinnerRow.version == SetVersionRow.version).correlate(SetVersionRow)
    has_new_results = SetVersionRow.functions & is_tuned.where(WinnerRow.updated_at >= before)
    in_use = SetVersionRow.version.in_(sa.select(JobRow.version).where(_is_recent(before)).correlate(None))
    is_current = IS_CURRENT & (~SetVersionRow.functions | is_tuned)
    return sa.and_(SetVersionRow.created_at < before, ~is_current, ~in_use, ~has_new_results, ~is_inherited)


class _BinaryUsage:
    """The binaries that rankings and recent jobs name. Each look reads only the rankings that no earlier one did."""

    def __init__(self, before: float) -> None:
        self._digests: set[str] = set()
        self._seen: set[tuple[str, str, float]] = set()
        self._jobs_since = before

    def look(self, connection: sa.Connection, winners: sa.ColumnElement[bool] | None = None) -> set[str]:
        # Not simply those updated lately: an imported or inherited winner keeps its old time.
        stamps = sa.select(WinnerRow.version, WinnerRow.device, WinnerRow.updated_at)
        found = connection.execute(stamps if winners is None else stamps.where(winners))
        fresh = {(version, device, at) for version, device, at in found} - self._seen
        self._seen |= fresh
        for (version, device), times in groupby(sorted(fresh), key=lambda stamp: stamp[:2]):
            rankings = sa.select(WinnerRow.ranking).filter_by(version=version, device=device)
            rankings = rankings.where(WinnerRow.updated_at >= next(times)[2]).execution_options(yield_per=1000)
            self._add(entry for ranking in connection.scalars(rankings) for entry in ranking)
        is_recent = _is_recent(self._jobs_since)
        self._jobs_since = max(self._jobs_since, time.time() - _CLOCK_SLACK)
        for answer, where in ((JobRow.winner, is_recent), (JobRow.provisional, IS_ACTIVE)):
            answers = sa.select(answer).where(where, answer.is_not(None)).execution_options(yield_per=1000)
            self._add(filter(None, connection.scalars(answers)))
        return self._digests

    def _add(self, entries: Iterable[dict[str, Any]]) -> None:
        self._digests.update(digest for entry in entries for digest in binaries.named_by(entry.get("build")))


def _delete(engine: sa.Engine, names: Sequence[str], *columns: InstrumentedAttribute[str]) -> None:
    for start in range(0, len(names), _AT_ONCE):
        with engine.begin() as connection:
            for column in columns:
                connection.execute(sa.delete(column.class_).where(column.in_(names[start : start + _AT_ONCE])))


def _delete_version(engine: sa.Engine, version: str, is_idle: sa.ColumnElement[bool]) -> bool:
    with engine.begin() as connection:
        outdate_answers(connection)
        # It may have been asked for, or made current again, since it was picked.
        still_idle = sa.select(SetVersionRow.version).where(SetVersionRow.version == version, is_idle)
        if not connection.scalar(still_idle.where(~sa.exists().where(JobRow.version == version)).with_for_update()):
            return False
        for model in (WinnerRow, FaultRow, PredictorRow, PassedCheckRow, RejectionRow, SweepRow, SetVersionRow):
            connection.execute(sa.delete(model).where(model.version == version))
    return True


def _delete_binaries(engine: sa.Engine, digests: Sequence[str], usage: _BinaryUsage) -> int:
    """A tune or an import may have ranked one since they were picked, so there is a last look."""
    deleted = 0
    for start in range(0, len(digests), _BINARIES_AT_ONCE):
        with engine.begin() as connection:
            allow_pauses(connection)
            deleted += binaries.delete_unused(connection, digests[start : start + _BINARIES_AT_ONCE], usage.look)
    return deleted
