"""T4, the autotuning community's format for results: reading it, and writing it."""

import json
from collections.abc import Iterable
from typing import Any, TextIO

from shapetune.formats.history import FAILED, Table, seconds_of
from shapetune.formats.kernel_tuner import RULED_OUT
from shapetune.formats.notes import Notes
from shapetune.protocol.messages import StoredSet
from shapetune.protocol.transfers import ExportedResult
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.kernel_set import KernelSet
from shapetune.tuning.outcome import Status

_VERSION = "1.0.0"
_OURS = "shapetune"  # the schema lets a result have further fields
_UNITS = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
_UNITS |= {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_UNITS["miliseconds"] = 1e-3  # as Kernel Tuner long spelt it
_INVALIDITY = {
    Status.MEASURED: "correct",
    Status.ELIMINATED: "correct",
    Status.SKIPPED: "constraints",
    Status.COMPILE_ERROR: "compile",
    Status.RUNTIME_ERROR: "runtime",
    Status.TIMEOUT: "timeout",
    Status.WRONG_RESULT: "correctness",
}
_VERDICTS = tuple(dict.fromkeys(_INVALIDITY.values()))


def read(document: dict[str, Any], notes: Notes) -> Table:
    metadata = _part(document, "metadata", dict, "")
    if not str(version := document.get("schema_version") or _VERSION).startswith("1."):
        notes.add("schema_version", f"{version!r:.40} is read as {_VERSION}")
    unit = _unit(metadata.get("timeunit") or "ms", "metadata.timeunit")

    table = Table("results", metadata.get("set"), metadata.get("device"))
    measured, objectives = set[str](), set[str]()
    for index, result in enumerate(_part(document, "results", list, "")):
        where = f"results[{index}]."
        if not isinstance(result, dict) or not isinstance(config := result.get("configuration"), dict):
            raise SpecError(f"{where}configuration", "expected an object of params")
        if (verdict := result.get("invalidity", "correct")) not in _VERDICTS:
            raise SpecError(f"{where}invalidity", unknown("verdict", str(verdict), _VERDICTS))
        listed = _part(result, "measurements", list, where)
        measurements = {str(entry.get("name")).strip().lower(): entry for entry in listed if isinstance(entry, dict)}
        measured.update(measurements)
        objectives.update(map(str, _part(result, "objectives", list, where)))
        time = measurements.get("time", {})
        if verdict == "constraints" or time.get("value") == RULED_OUT:
            table.rule_out()
        elif verdict != "correct" or result.get("correctness") in (0, "0"):
            _add(table, result, config, FAILED, where)
        else:
            own_unit = _unit(time["unit"], f"{where}measurements") if time.get("unit") else unit
            seconds = seconds_of(time.get("value"), own_unit, f"{where}measurements")
            runs = _part(result, "times", dict, where).get("runtimes")
            _add(table, result, config, seconds or seconds_of(runs, unit, f"{where}times.runtimes"), where)

    if others := sorted(objectives - {"time"}):
        notes.add("objectives", f"searches here look for the least time, so {', '.join(others):.300} is not used")
    if others := sorted(measured - {"time", "__error__"}):
        notes.add("measurements", f"only the time is used, not {', '.join(others):.300}")
    return table


def _add(table: Table, result: dict[str, Any], config: dict[str, Any], seconds: float | None, where: str) -> None:
    if not (ours := _part(result, _OURS, dict, where)):
        return table.add(config, seconds)
    tunable = str(ours.get("tunable"))
    params = {name: value for name, value in config.items() if (name, value) != ("tunable", tunable)}
    return table.add(params, seconds, tunable=tunable, race=str((ours.get("device"), ours.get("key"))))


def _part(holder: dict[str, Any], name: str, kind: type, where: str) -> Any:
    if (part := holder.get(name)) is not None and not isinstance(part, kind):
        raise SpecError(where + name, f"expected {'a list' if kind is list else 'an object'}")
    return part or kind()


def _unit(name: object, where: str) -> float:
    if (unit := _UNITS.get(str(name).strip().lower())) is None:
        raise SpecError(where, unknown("unit of time", str(name), _UNITS))
    return unit


class T4Writer:
    """A result a line, so that a file of any length is written as it arrives."""

    encoding = "utf-8"

    def __init__(self, file: TextIO, stored: StoredSet, kernel_set: KernelSet | None) -> None:
        self._file, self._names_tunables = file, not kernel_set or len(kernel_set.spec.tunables) > 1
        self.count = 0
        metadata = {"autotuner": _OURS, "timeunit": "milliseconds", "set": stored.name, "version": stored.version}
        file.write(f'{{"schema_version": "{_VERSION}", "metadata": {json.dumps(metadata)}, "results": [')

    def write(self, results: Iterable[ExportedResult]) -> None:
        for result in results:
            if result.status in _INVALIDITY:  # T4 has no word for a candidate that was never reached
                self._file.write(f"{',' if self.count else ''}\n{json.dumps(self._entry(result))}")
                self.count += 1

    def finish(self) -> None:
        self._file.write("\n]}\n")

    def _entry(self, result: ExportedResult) -> dict[str, Any]:
        verdict = _INVALIDITY[result.status]
        if verdict == "correct" and not result.time_us:
            verdict = "timeout"  # its run was stopped as hopeless
        times = [_milliseconds(result.time_us)] if result.time_us and verdict == "correct" else []
        ours = {"device", "key", "candidate", "tunable", "status", "checked", "detail"}
        return {
            "configuration": ({"tunable": result.tunable} if self._names_tunables else {}) | result.params,
            "times": {"runtimes": list(map(_milliseconds, result.samples_us)) or times},
            "invalidity": verdict,
            "correctness": int(verdict == "correct"),
            "measurements": [{"name": "time", "value": time, "unit": "ms"} for time in times],
            "objectives": ["time"],
            _OURS: result.model_dump(include=ours, exclude_none=True),
        }


def _milliseconds(microseconds: float) -> float:
    return float(f"{microseconds / 1e3:.6g}")
