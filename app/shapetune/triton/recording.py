"""One call of a Triton kernel as a set, which a worker can tune with no copy of the program."""

import inspect
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import triton

from shapetune.client import arrays
from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.signature import signature_text
from shapetune.client.recording import RecordedCall
from shapetune.devices.triton.binding import OPTIONS, is_constexpr
from shapetune.protocol import messages
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.triton.effects import effects_of
from shapetune.triton.source import Module, NotReplayable
from shapetune.triton.tensors import RecordedTensors

_SUFFIX = ".recorded"  # so that its set is not taken for the kernel's own results, which have the bare name
_TIMEOUT = 60.0  # for one run, or to compile one config


@dataclass(frozen=True)
class _Launch:
    """One config's launch, as the JIT function gets it. `values` has each of its parameters, and its options."""

    name: str
    settings: dict[str, Any]
    values: dict[str, Any]
    grid: list[int]


def describe(
    kernel: Any, configs: Mapping[str, Any], digests: Mapping[str, str], call: Arguments, subject: messages.Subject
) -> RecordedCall:
    """`configs` and `digests` are by the names that a result has. It launches nothing, and keeps no tensor."""
    signature = signature_text({name: value for name, value in call.by_name.items() if name in kernel.arg_names})
    line = RecordedCall(kind="triton", **dict(subject), signature=signature)
    try:
        document = _document(kernel, configs, call, subject)
        document["recorded"]["digests"] = [digests[name] for name in document["recorded"]["names"]]
        document = KernelSet.parse(document).document
    except (NotReplayable, SpecError) as error:
        return line.model_copy(update={"reason": str(error)[:1000]})
    return line.model_copy(update={"document": document})


def _document(kernel: Any, configs: Mapping[str, Any], call: Arguments, subject: messages.Subject) -> dict[str, Any]:
    effects = effects_of(kernel.base_fn)
    if effects.makes_pointers:
        raise NotReplayable("it makes pointers from integers, so it uses memory that is not among its arguments")
    if kernel.rules.compare or kernel.own_do_bench:
        raise NotReplayable(f"its {'compare' if kernel.rules.compare else 'do_bench'} is a function of the program")
    jitted, heuristics = _unwrapped(kernel.fn)
    launches = _launches(kernel, heuristics, configs, call)
    parameters, first = inspect.signature(kernel.base_fn).parameters, launches[0].values
    shared = {
        name for name, value in first.items() if all(_is_same(each.values.get(name, each), value) for each in launches)
    }
    passed = [name for name in parameters if name in shared and _is_passed(parameters[name], first[name])]
    zeroed = {*kernel.reset_to_zero, *(name for config in configs.values() for name in _zeroed_by(config, call))}
    tensors = RecordedTensors(
        {n: first[n] for n in passed if arrays.library_of(first[n])}, effects, zeroed, kernel.rules
    )
    module, unused = Module(), {name for name in effects.unused if is_constexpr(parameters[name])}

    def constants(launch: _Launch, names: Any) -> dict[str, str]:
        # A constant that the kernel never names is there for the key or a heuristic, and may be any object.
        return {name: "None" if name in unused else module.expression(launch.values[name], name) for name in names}

    tunable = {
        "name": "config",
        "language": "triton",
        "entry": module.expression(jitted, "the kernel"),
        "args": [tensors.pointers.get(name) or _integer(first[name]) for name in passed],
        "constants": constants(launches[0], (name for name in first if name in shared and name not in passed)),
        "configs": [
            {
                "params": params,
                "grid": each.grid,
                "constants": constants(each, (n for n in each.values if n not in shared)),
            }
            for each, params in zip(launches, _params(launches), strict=True)
        ],
    }
    recorded = {"kernel": subject.set, "version": subject.version, "key": subject.key}
    recorded |= {"triton": triton.__version__.partition("+")[0]}
    return {
        "name": re.sub(r"\W", "_", subject.set, flags=re.ASCII)[: 64 - len(_SUFFIX)] + _SUFFIX,
        "args": tensors.args,
        "reference": "config",  # the configs vote, so any will do
        "timeout": _TIMEOUT,
        "compile_timeout": _TIMEOUT,
        "tunables": [tunable | {"source": module.source}],
        "recorded": {
            **recorded,
            "names": [launch.name for launch in launches],
            "interpreted": bool(triton.knobs.runtime.interpret),
            "draws_random": effects.draws_random,
        },
    }


def _unwrapped(layer: Any) -> tuple[Any, list[tuple[str, Any]]]:
    """The JIT function, and the heuristics on the way to it, in the order in which they run."""
    heuristics: list[tuple[str, Any]] = []
    while not inspect.isfunction(layer.fn):
        if type(layer) is not triton.runtime.Heuristics:
            raise NotReplayable(f"a {type(layer).__name__} lies between its autotuner and its @triton.jit")
        heuristics += layer.values.items()
        layer = layer.fn
    return layer, heuristics


def _launches(
    kernel: Any, heuristics: list[tuple[str, Any]], configs: Mapping[str, Any], call: Arguments
) -> list[_Launch]:
    """Without the configs whose grid or heuristics fail, which the program could not launch either."""
    parameters = inspect.signature(kernel.base_fn).parameters
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    launches, failure = [], None
    for name, config in configs.items():
        given = call.by_name | config.all_kwargs()
        try:
            for target, heuristic in heuristics:
                given[target] = heuristic(dict(given))
            grid, values = given.pop("grid"), defaults | given
            bound = {parameter: values[parameter] for parameter in parameters}
            sizes = list(map(operator.index, grid(bound) if callable(grid) else grid))
        except Exception as error:
            failure = failure or f"{type(error).__name__}: {error}"
            continue
        options = {option: value for option, value in given.items() if option not in parameters and option != "warmup"}
        if strange := options.keys() - OPTIONS:
            raise NotReplayable(f"workers do not launch with the option {min(strange)}")
        if 0 in sizes:
            raise NotReplayable("its grid is empty, so there is nothing to time")
        launches.append(_Launch(name, config.all_kwargs(), bound | options, sizes))
    if not launches:
        raise NotReplayable(f"its grid or a heuristic fails: {failure}")
    return launches


def _params(launches: list[_Launch]) -> list[dict[str, Any]]:
    """The settings that configs differ in, as numbers and words that a search can learn from."""
    words: dict[str, str] = {}

    def plain(value: Any) -> Any:
        return value if type(value) in (bool, int) else words.setdefault(repr(value), f"value{len(words)}")

    names = dict.fromkeys(name for launch in launches for name in launch.settings)
    columns = {name: [plain(launch.settings.get(name)) for launch in launches] for name in names}
    columns = {name: column for name, column in columns.items() if len(set(map(str, column))) > 1}
    if len({tuple(map(str, row)) for row in zip(*columns.values(), strict=True)}) < len(launches):
        columns["place_in_the_list"] = list(range(len(launches)))  # some config is listed twice
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in (int, float, str) and one == other)


def _is_passed(parameter: inspect.Parameter, value: Any) -> bool:
    """At run time, so that calls which differ only in these share their binaries."""
    is_integer = type(value) is int and abs(value) < 2**53
    return not is_constexpr(parameter) and (is_integer or arrays.library_of(value) is not None)


def _integer(value: int) -> dict[str, Any]:
    return {"value": value, "dtype": "int32" if -(2**31) <= value < 2**31 else "int64"}


class _Probe:
    """Stands for a tensor in a config's hook, which may only clear it."""

    __slots__ = ("is_zeroed",)

    def __init__(self) -> None:
        self.is_zeroed = False

    def zero_(self) -> "_Probe":
        self.is_zeroed = True
        return self


def _zeroed_by(config: Any, call: Arguments) -> list[str]:
    """Most hooks clear the tensors that atomics add to, and a worker can do that itself."""
    if config.pre_hook is None:
        return []
    probes = {name: _Probe() for name in call.by_name if any(re.match(rf"{name}\b", label) for label in call.arrays)}
    try:
        config.pre_hook(call.by_name | config.all_kwargs() | probes)
    except Exception:
        raise NotReplayable("a config's pre_hook does more than clear tensors") from None
    return [name for name, probe in probes.items() if probe.is_zeroed]
