"""T1's configuration space: its params, and the configuration that stands in for a reference."""

from collections.abc import Mapping, Sequence
from typing import Any

from shapetune.formats.notes import Notes
from shapetune.formats.t1.formulas import values_of
from shapetune.formats.t1.model import T1Space
from shapetune.spec.errors import SpecError
from shapetune.spec.expression import Expression, Scope
from shapetune.tuning.key import read_value

_PLACE = "ConfigurationSpace.TuningParameters"
_MOST_STEPS = 200_000


def params_of(space: T1Space, notes: Notes) -> dict[str, list[Any]]:
    params: dict[str, list[Any]] = {}
    for index, param in enumerate(space.tuning_parameters):
        field = f"{_PLACE}[{index}].Values"
        if param.name in params:
            raise SpecError(f"{_PLACE}[{index}].Name", f"{param.name!r:.80} is there twice")
        values = values_of(param.values, field) if isinstance(param.values, str) else param.values
        if not values or not all(isinstance(value, int | float | str) for value in values):
            raise SpecError(field, "expected one or more numbers or words")
        params[param.name] = list({str(value): value for value in values}.values())
        if len(params[param.name]) < len(values):
            notes.add(field, "a value that is repeated counts once")
    return params


def defaults_of(space: T1Space, params: Mapping[str, Sequence[Any]], notes: Notes) -> dict[str, Any]:
    defaults = {}
    for index, param in enumerate(space.tuning_parameters):
        given = param.default[0] if isinstance(param.default, list) and len(param.default) == 1 else param.default
        spellings = [given, read_value(given)] if isinstance(given, str) else [given]
        if listed := [value for value in params[param.name] if value in spellings]:
            defaults[param.name] = listed[0]
        elif given is not None:
            notes.add(f"{_PLACE}[{index}].Default", f"not used; {given!r:.60} is not among the values of {param.name}")
    return defaults


def first_valid(
    params: Mapping[str, Sequence[Any]], defaults: Mapping[str, Any], conditions: Sequence[Expression]
) -> dict[str, Any]:
    """Each param tries its default first, so the default configuration is chosen if it is valid."""
    # Params that no condition reads go last, where they are never gone back over.
    names = sorted(params, key=lambda name: not any(name in condition.names for condition in conditions))
    due: list[list[Expression]] = [[] for _ in range(len(names) + 1)]
    for condition in conditions:
        due[max((names.index(name) + 1 for name in condition.names), default=0)].append(condition)
    choices = {name: sorted(params[name], key=lambda value: value != defaults.get(name)) for name in names}
    steps = iter(range(_MOST_STEPS))

    def complete(config: dict[str, Any]) -> dict[str, Any] | None:
        if next(steps, None) is None:
            raise SpecError("ConfigurationSpace", "no valid configuration is quick to find; give each param a Default")
        if not all(_holds(condition, config) for condition in due[len(config)]):
            return None
        if len(config) == len(names):
            return config
        name = names[len(config)]
        return next(filter(None, (complete(config | {name: value}) for value in choices[name])), None)

    if (config := complete({})) is None:
        raise SpecError("ConfigurationSpace.Conditions", "no configuration meets them all and can be launched")
    return config


def _holds(condition: Expression, config: Scope) -> bool:
    try:
        return bool(condition.value(config))
    except SpecError:  # such as a division by zero, which another condition rules out
        return False
