"""From the rows of a results file to a `History`: one time for each configuration, and no more than can travel."""

import json
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import ValidationError

from shapetune.formats.notes import Notes
from shapetune.protocol.transfers import MAX_PARAMS, MAX_RESULTS, ForeignHistory
from shapetune.spec.errors import SpecError, invalid
from shapetune.tuning.key import read_value

T = TypeVar("T")
FAILED = math.inf
_MOST_BYTES = 6 * 2**20  # of the 8 MiB that a body may have
_ROW_OVERHEAD = 80
_LONGEST_TEXT = 200
_NO_TIME_ABOVE = 1e9  # Kernel Tuner once wrote 1e20 for a failure


@dataclass(slots=True)
class Row:
    config: Mapping[str, Any]
    seconds: float
    tunable: str | None = None
    race: Hashable = None  # times compare only within one


@dataclass
class Table:
    """What a reader found under the file's field `place`. `left_out` counts rows by the reason."""

    place: str
    name: Any = None
    device: Any = None
    rows: list[Row] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def add(self, config: Mapping[str, Any], seconds: float | None, **origin: Any) -> None:
        if seconds is None:
            self.left_out["they have no time above zero"] += 1
        else:
            self.rows.append(Row(config, seconds, **origin))

    def rule_out(self) -> None:
        self.left_out["they broke a constraint, and never ran"] += 1


def seconds_of(time: Any, unit: float, where: str) -> float | None:
    """From a time or a list of runs. Kernel Tuner writes the name of a failure where its time would be."""
    if isinstance(time, list):
        runs = [seconds for run in time if not isinstance(run, list) and (seconds := seconds_of(run, unit, where))]
        return sum(runs) / len(runs) if runs else None
    if isinstance(time, str) and time.endswith("Config"):
        return FAILED
    time = read_value(time) if isinstance(time, str) else time
    if time is None or time == "":
        return None
    if isinstance(time, bool) or not isinstance(time, int | float):
        raise SpecError(where, f"expected a time such as 1.25, not {time!r:.60}")
    return FAILED if time >= _NO_TIME_ABOVE / unit else (time * unit if time > 0 else None)


def most_informative(by_time: Sequence[T], count: int) -> list[T]:
    """Half are the fastest, which say where to look. Half are spread evenly over the rest, which say where not to."""
    if len(by_time) <= count:
        return list(by_time)
    fastest, rest, spread = by_time[: count // 2], by_time[count // 2 :], count - count // 2
    return [*fastest, *(rest[(index + 1) * len(rest) // spread - 1] for index in range(spread))]


def history_of(table: Table, notes: Notes, **about: Any) -> ForeignHistory:
    for reason, count in table.left_out.items():
        notes.add(table.place, f"{count:,} left out: {reason}")
    if not any(row.seconds < FAILED for row in table.rows):
        raise SpecError(table.place, "no result has a time, so there is nothing to learn from")
    params = sorted({name for row in table.rows for name in row.config})
    if len(params) > MAX_PARAMS:
        raise SpecError(table.place, f"its configurations have {len(params)} params, and may have {MAX_PARAMS}")

    best: dict[tuple[Any, ...], float] = {}
    for row in _comparable(table, notes):
        config = (row.tunable, *map(_value, map(row.config.get, params)))
        best[config] = min(row.seconds, best.get(config, FAILED))
    if repeats := len(table.rows) - len(best):
        notes.add(table.place, f"{repeats:,} repeat a configuration, which keeps its best time")
    widest = max(len(json.dumps(config)) for config in best) + _ROW_OVERHEAD
    by_time = sorted(best, key=lambda config: (best[config], str(config)))  # so that the file's order changes no id
    kept = most_informative(by_time, min(MAX_RESULTS, _MOST_BYTES // widest))
    if len(kept) < len(best):
        which = f"the {len(kept) // 2:,} fastest, and an even spread of the others"
        notes.add(table.place, f"{len(kept):,} of {len(best):,} configurations are kept: {which}")

    results = [{"tunable": c[0], "values": c[1:], "seconds": best[c] if best[c] < FAILED else None} for c in kept]
    try:
        return ForeignHistory(**about, device=as_word(table.device or "") or None, params=params, results=results)
    except ValidationError as error:
        raise invalid(error.errors()) from None


def _comparable(table: Table, notes: Notes) -> Iterable[Row]:
    leaders: dict[Hashable, float] = {}
    for row in table.rows:
        leaders[row.race] = min(row.seconds, leaders.get(row.race, _NO_TIME_ABOVE))
    if len(leaders) == 1:
        return table.rows
    notes.add(table.place, f"they are of {len(leaders):,} keys or devices, so each time counts against its own best")
    return (Row(row.config, row.seconds / leaders[row.race], row.tunable) for row in table.rows)


def _value(value: Any) -> Any:
    """`32`, `32.0` and `"32"` are one value."""
    if value is None or isinstance(value, int):
        return value
    number = read_value(value) if isinstance(value, str) else value
    if isinstance(number, float) and math.isfinite(number):
        return int(number) if number.is_integer() else number
    return number if isinstance(number, int) else as_word(value)


def as_word(value: Any) -> str:
    return "".join(filter(str.isprintable, " ".join(str(value).split())))[:_LONGEST_TEXT]
