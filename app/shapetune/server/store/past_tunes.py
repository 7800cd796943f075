"""What a set's tunes have measured on a device, in the form that a predictor learns from.

for tune in past_tunes(connection, kernel_set, device):
    predictor.tell(tune.shape, tune.results)
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from shapetune.server.store import toolchains
from shapetune.server.store.models import JobRow, MeasurementRow, WinnerRow
from shapetune.spec.candidates import Candidate
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.space import TUNABLE
from shapetune.spec.strides import without_gap_sizes
from shapetune.tuning.outcome import Outcome, Status
from shapetune.tuning.shortlist import times_of

_MOST_TUNES, _MOST_RESULTS = 4000, 200_000
_JOBS_AT_ONCE = 50
_CACHE = ""  # in a shape, the key that no dimension can have


@dataclass(frozen=True)
class PastTune:
    """The tune that found a key's winner. `values` and `cold` are its problem's, and `times` are by candidate, with
    None for a failure. `shape` and `results` say the same for `Predictor.tell`."""

    key: str
    values: dict[str, Any]
    cold: bool
    times: dict[str, float | None]
    checked: frozenset[str]
    shape: dict[str, int | str]
    results: list[tuple[dict[str, Any], float | None]]
    job: str
    is_cut_short: bool  # by a search or a shortlist


def past_tunes(connection: sa.Connection, kernel_set: KernelSet, device: str) -> list[PastTune]:
    """The latest few thousand, oldest first. Tunes on a caller's own arrays are left out, since the shape does not
    explain their times."""
    jobs = connection.execute(
        sa.select(JobRow.id, JobRow.key, JobRow.problem, JobRow.cold)
        .add_columns((JobRow.search.is_not(None) | JobRow.shortlist.is_not(None)).label("is_cut_short"))
        .join(WinnerRow, WinnerRow.job == JobRow.id)
        .where(toolchains.served_on(connection, kernel_set.version, device), ~JobRow.has_data)
        .order_by(JobRow.ended_at.desc(), JobRow.id)
        .limit(_MOST_TUNES)
    ).all()
    tunes: list[PastTune] = []
    configs: dict[str, dict[str, Any]] = {}
    for start in range(0, len(jobs), _JOBS_AT_ONCE):
        if (room := _MOST_RESULTS - sum(len(tune.times) for tune in tunes)) <= 0:
            break
        batch = jobs[start : start + _JOBS_AT_ONCE]
        outcomes = _outcomes(connection, [job.id for job in batch], room)
        for job in (job for job in batch if job.id in outcomes):
            known = [outcome for outcome in outcomes[job.id] if outcome.name in kernel_set.candidates]
            times, checked = times_of(known), frozenset(outcome.name for outcome in known if outcome.checked)
            configs |= {name: config_of(kernel_set.candidates[name]) for name in times if name not in configs}
            results = [(configs[name], seconds) for name, seconds in times.items()]
            shape = shape_of(kernel_set, job.problem, job.cold)
            tunes.append(
                PastTune(job.key, job.problem, job.cold, times, checked, shape, results, job.id, job.is_cut_short)
            )
    return tunes[::-1]


def shape_of(kernel_set: KernelSet, values: Mapping[str, Any], cold: bool) -> dict[str, int | str]:
    """A float matters to a kernel's speed, if at all, by being 0 or 1. A layout is taken as the key takes it."""
    layouts = {name: without_gap_sizes(values.get(name, "")) for name in kernel_set.layout_variables}
    floats = {name: f"{v:g}" if v in (0, 1) else "other" for name, v in values.items() if isinstance(v, float)}
    return {**values, **floats, **layouts, _CACHE: "cold" if cold else "warm"}


def config_of(candidate: Candidate) -> dict[str, Any]:
    return {TUNABLE: candidate.kernel.name, **candidate.params}


def _outcomes(connection: sa.Connection, jobs: Sequence[str], most: int) -> dict[str, list[Outcome]]:
    rows = connection.execute(
        sa.select(MeasurementRow.job, MeasurementRow.candidate, MeasurementRow.status)
        .add_columns(MeasurementRow.seconds, MeasurementRow.checked)
        .where(MeasurementRow.job.in_(jobs), MeasurementRow.status.not_in([Status.UNMEASURED, Status.SKIPPED]))
        .order_by(MeasurementRow.job, MeasurementRow.position)
        .limit(most)
    )
    found = defaultdict(list)
    for row in rows:
        found[row.job].append(Outcome(row.candidate, Status(row.status), row.seconds, checked=row.checked))
    return found
