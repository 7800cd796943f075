"""An imported history in a set's own terms: its rows as candidates of the tunables that have its params."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shapetune.formats.history import FAILED, most_informative
from shapetune.spec.candidates import Candidate
from shapetune.spec.model import TunableSpec
from shapetune.tuning.outcome import Outcome, Status

StoredTrial = tuple[str | None, Sequence[Any], float | None]  # its tunable, values and seconds
_ENOUGH_EXACT = 16


def likeliest(tunables: Sequence[TunableSpec], params: Sequence[str]) -> list[TunableSpec]:
    """Those that have the most of these params, and at least one."""
    shared = [len(_columns(tunable, params)) for tunable in tunables]
    return [tunable for tunable, count in zip(tunables, shared, strict=True) if count == max(shared) > 0]


def outcomes(
    tunables: Sequence[TunableSpec], params: Sequence[str], trials: Sequence[StoredTrial], limit: int
) -> list[Outcome]:
    """The fastest first. Rows that differ only in params that a tunable lacks count at their best.

    A number that the tunable does not list is kept only for want of rows that match exactly: the search takes it
    for the nearest that it has.
    """
    names, unlabelled = {tunable.name for tunable in tunables}, likeliest(tunables, params)
    exact: dict[str, float] = {}
    near: dict[str, float] = {}
    for tunable in tunables:
        takes_any = tunable in unlabelled
        own = [trial for trial in trials if (trial[0] == tunable.name if trial[0] in names else takes_any)]
        for name, is_exact, seconds in _candidates(tunable, _columns(tunable, params), own):
            times = exact if is_exact else near
            times[name] = min(seconds or FAILED, times.get(name, FAILED))
    times = exact if sum(seconds < FAILED for seconds in exact.values()) >= _ENOUGH_EXACT else near | exact
    if all(seconds == FAILED for seconds in times.values()):
        return []
    return [
        Outcome(name, Status.ELIMINATED, times[name]) if times[name] < FAILED else Outcome(name, Status.RUNTIME_ERROR)
        for name in most_informative(sorted(times, key=times.__getitem__), limit)
    ]


def _columns(tunable: TunableSpec, params: Sequence[str]) -> dict[str, int]:
    """Where each of its params is among the history's. Ports of one kernel often differ only in case."""
    places = {name.lower(): index for index, name in enumerate(params)}
    return {
        name: params.index(name) if name in params else places[name.lower()]
        for name in tunable.params
        if name.lower() in places
    }


def _candidates(
    tunable: TunableSpec, columns: Mapping[str, int], trials: Sequence[StoredTrial]
) -> Iterator[tuple[str, bool, float | None]]:
    listed = {name: {value: value for value in values} for name, values in tunable.params.items()}
    fixed = {name: values[0] for name, values in tunable.params.items() if len(values) == 1}
    for _, values, seconds in trials:
        given = {name: values[column] for name, column in columns.items() if values[column] is not None}
        foreign = [value for name, value in given.items() if value not in listed[name]]
        if not any(isinstance(value, str) for value in foreign):
            chosen = fixed | {name: listed[name].get(value, value) for name, value in given.items()}
            yield Candidate.of(tunable, chosen).name, not foreign, seconds
