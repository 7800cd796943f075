"""The path of a call whose signature has been seen.

Like Triton's own binder, it is written out for each form of call: the types of its arguments, and their keywords.
Loops and unpacking would take half as long again.
"""

import keyword
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

from shapetune.client.calls.signature import reader_for
from shapetune.dynamo import hide_from_dynamo
from shapetune.triton.takeover import launch_config

FirstCall = Callable[[Any, bool, tuple[Any, ...], dict[str, Any]], Any]  # of a grid, `warmup`, `args` and `kwargs`
_MOST_SIGNATURES, _MOST_FORMS = 50_000, 1000
_SOURCE = """
def signature(args, kwargs):
    {unpack}
    return {signature}

def launch(grid, /, *args, **kwargs):
    try:
        {unpack}
        key, entry, config, attributes, settings, still_serves = known[{signature}]
    except Exception:
        config = None
    if config is None:
        return unknown(launch, grid, *args, **kwargs)
    is_stale = kernel.cache.get(key) is not entry or config.__dict__ != attributes or len(kernel.configs) < 2
    if is_stale or (still_serves and not still_serves()):
        return first_call(grid, False, args, kwargs)
    if settings is None:
        return launch_config(kernel, config, grid, False, args, kwargs)
    kernel.best_config = config
    [{settings}] = settings
    return kernel.fn.run({arguments})
"""
# What an argument adds to the signature. One of another form must raise, or give another signature.
_PARTS = {
    "exact": "{0}",
    "float": "({0} if {0} in (0, 1) else None) if type({0}) is float else object()",
    "tensor": "{0}.shape, {0}.is_contiguous() or {0}.stride(), {0}.dtype",
    "other": "type({0}), read_{0}({0})",
}


class _Form(NamedTuple):
    signature: Callable[[tuple[Any, ...], dict[str, Any]], Hashable]
    launch: Callable[..., Any]
    settings: tuple[str, ...] | None  # the names that `launch` has written out


class WarmCalls:
    """What each signature of one `kernel` runs. The program may change the kernel's `cache`, its `configs` or a config
    at any time, so each call confirms them. `launch(grid, *args, **kwargs)` passes any other call to `first_call`."""

    def __init__(self, kernel: Any, first_call: FirstCall) -> None:
        self.kernel, self._first_call = kernel, first_call
        self._known: dict[Hashable, tuple[Any, ...]] = {}
        self._forms: dict[Hashable, _Form] = {}
        self.launch: Callable[..., Any] = partial(self._unknown, None)

    def remember(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        key: Hashable,
        config: Any,
        still_serves: Callable[[], bool] | None = None,
    ) -> None:
        """For as long as the kernel's `cache` has what it now has for `key`, and the config `still_serves`."""
        if len(self._known) >= _MOST_SIGNATURES:
            self.clear()
        form, named = self._form(args, kwargs), config.all_kwargs()
        settings = tuple(named.values()) if config.pre_hook is None and tuple(named) == form.settings else None
        entry, attributes = self.kernel.cache.get(key), vars(config) | {"kwargs": dict(config.kwargs)}
        self._known[form.signature(args, kwargs)] = key, entry, config, attributes, settings, still_serves

    def clear(self) -> None:
        self._known.clear()

    def _unknown(self, tried: object, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A new signature, or another form than the last call's, as when an optional tensor is None."""
        self.launch = launch = self._form(args, kwargs).launch
        return self._first_call(grid, False, args, kwargs) if launch is tried else launch(grid, *args, **kwargs)

    def _form(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Form:
        types = (*map(type, args), *kwargs, *map(type, kwargs.values()))
        if (form := self._forms.get(types)) is None:
            if len(self._forms) >= _MOST_FORMS:
                self._forms.clear()
            form = self._forms.setdefault(types, self._new_form(args, kwargs))
        return form

    def _new_form(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Form:
        kernel, values = self.kernel, [*args, *kwargs.values()]
        names = [*[*kernel.arg_names, *[None] * len(args)][: len(args)], *kwargs]
        sorts = tuple("exact" if name in kernel.keys else _sort(v) for name, v in zip(names, values, strict=True))
        settings = tuple(kernel.configs[0].all_kwargs())
        are_plain = _are_plain_names([*kwargs, *settings, "grid", "warmup"])
        space: dict[str, Any] = {
            f"read_a{place}": reader_for((values[place],), {}) for place, sort in enumerate(sorts) if sort == "other"
        }
        space |= {"kernel": kernel, "known": self._known, "form": object(), "launch_config": launch_config}
        space |= {"unknown": self._unknown, "first_call": self._first_call}
        exec(_code(sorts, tuple(kwargs), settings if are_plain else None), space)
        hide_from_dynamo(space["launch"])
        return _Form(space["signature"], space["launch"], settings if are_plain else None)


hide_from_dynamo(WarmCalls._unknown)


@lru_cache(maxsize=_MOST_FORMS)
def _code(sorts: tuple[str, ...], keywords: tuple[str, ...], settings: tuple[str, ...] | None) -> CodeType:
    """A keyword goes into the source only as quoted text, unless there are `settings`: then all are plain names."""
    variables = [f"a{place}" for place in range(len(sorts))]
    positional = variables[: len(sorts) - len(keywords)]
    by_keyword = dict(zip(keywords, variables[len(positional) :], strict=True))
    unpack = [f"[{', '.join(positional)}] = args", *(f"{each} = kwargs[{name!r}]" for name, each in by_keyword.items())]
    parts = ["form", "len(kwargs)", *(_PARTS[sort].format(each) for each, sort in zip(variables, sorts, strict=True))]
    parts += [f"{variables[sorts.index('tensor')]}.device"] if "tensor" in sorts else []
    by_setting = {name: f"s{place}" for place, name in enumerate(settings or ())}
    named = {"grid": "grid", "warmup": "False"} | by_keyword | by_setting if settings is not None else {}
    source = _SOURCE.format(
        unpack="; ".join(unpack),
        signature=", ".join(parts),
        settings=", ".join(by_setting.values()),
        arguments=", ".join([*positional, *(f"{name}={each}" for name, each in named.items())]),
    )
    return compile(source, "<shapetune's warm call>", "exec")


def _sort(value: Any) -> str:
    if value is None or type(value) in (int, bool, str):
        return "exact"
    is_tensor = "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
    return "tensor" if is_tensor else "float" if type(value) is float else "other"


def _are_plain_names(names: Sequence[str]) -> bool:
    is_unique = len(set(names)) == len(names)
    return is_unique and all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in names)
