"""Reading Kernel Tuner's cache files."""

from typing import Any

from shapetune.formats.history import FAILED, Table, seconds_of
from shapetune.formats.notes import Notes
from shapetune.protocol.transfers import MAX_PARAMS
from shapetune.spec.errors import SpecError

RULED_OUT = "InvalidConfig"
_MILLISECOND = 1e-3
_BOOKKEEPING = frozenset(
    "time times timestamp compile_time verification_time benchmark_time strategy_time framework_time __error__".split()
)
_DEVICE_SETTINGS = ("nvml_", "tegra_")


def read(document: dict[str, Any], notes: Notes) -> Table:
    entries, params = document["cache"], document.get("tune_params_keys") or document.get("tune_params")
    if not isinstance(entries, dict):
        raise SpecError("cache", "expected an object with an entry for each configuration")
    if not isinstance(params, list | dict) or not all(isinstance(name, str) for name in params):
        raise SpecError("tune_params_keys", "expected the params' names")
    if len(params) > MAX_PARAMS:
        raise SpecError("tune_params_keys", f"it has {len(params)} params, and may have {MAX_PARAMS}")
    objective = document.get("objective") or "time"

    table, measured = Table("cache", document.get("kernel_name"), document.get("device_name")), set[str]()
    for label, entry in entries.items():
        where = f"cache[{label[:80]!r}]"
        if not isinstance(entry, dict):
            raise SpecError(where, "expected an object with params and a time")
        if missing := [name for name in params if name not in entry]:
            raise SpecError(where, f"it has no value for {missing[0][:80]}")
        measured.update(entry)
        # Older releases name a failure in the objective's field.
        errors = (entry.get(name) for name in ("__error__", str(objective), "time"))
        error = next((text for text in errors if isinstance(text, str) and text.endswith("Config")), None)
        if error == RULED_OUT:
            table.rule_out()
        else:
            time = entry.get("time", entry.get("times"))
            seconds = FAILED if error else seconds_of(time, _MILLISECOND, f"{where}.time")
            table.add({name: entry[name] for name in params}, seconds)

    if objective not in ("time", ["time"]):
        notes.add("objective", f"searches here look for the least time, so {objective!r:.80} is not used")
    if others := sorted(measured - _BOOKKEEPING - set(params)):
        notes.add("cache", f"only the time is used, not {', '.join(others):.300}")
    for name in params:
        if name.startswith(_DEVICE_SETTINGS):
            notes.add(f"tune_params.{name}", "no device is set here, so a configuration counts at its fastest setting")
    return table
