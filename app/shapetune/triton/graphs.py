"""The config for a kernel in a graph of `torch.compile`, chosen while there are only shapes to go by.

A stored winner needs no more. For a miss, tensors of random values stand in for the program's, as on a worker.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from shapetune.client import errors, recording
from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.bench import Tuned
from shapetune.client.calls.chooser import Chooser
from shapetune.client.recording import RecordedCall
from shapetune.protocol import messages
from shapetune.triton import untuned
from shapetune.triton.candidates import ConfigCandidates
from shapetune.triton.dispatcher import Dispatcher, dispatcher_of, is_supported, reason_for


class _NoChoice(errors.TuneFailed):
    """PyTorch gets every config."""


@dataclass(frozen=True)
class TracedCall:
    """A call of the program's own `kernel`, with arguments as PyTorch's tracer has them."""

    kernel: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def choose(self, configs: Sequence[Any], grids: Sequence[Any]) -> int | None:
        """Its place among PyTorch's `configs`, which are copies with the heuristics' values added. A size that is
        symbolic counts as its value in this call. Guards on it would recompile the graph for each key."""
        if len(configs) < 2:
            return None
        dispatcher = dispatcher_of(self.kernel)
        chooser = dispatcher.chooser()
        try:
            sizes = [tuple(map(_example, grid)) for grid in grids]
            args, kwargs = tuple(map(_example, self.args)), {name: _example(v) for name, v in self.kwargs.items()}
            kwargs |= {"grid": lambda meta: sizes[_place_of_kwargs(meta, configs)], "warmup": False}
            with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
                return _place_of(_config(dispatcher, chooser, args, kwargs), configs)
        except errors.NotTuned:  # the user has asked for this, with `on_miss`
            raise
        except Exception as error:
            reason = reason_for(error, self.kernel.base_fn.__name__)
            dispatcher.warn("unchecked", f"torch.compile chooses among all of its configs: {reason}")
            return None


def _config(dispatcher: Dispatcher, chooser: Chooser, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
    is_plain = all(tensor.is_floating_point() or tensor.dtype == torch.bool for tensor in tensors)
    # A look-up should not have to copy a cache of many gigabytes, but a recording reads the tensors.
    for is_filled in [False] if not is_plain else [True] if recording.is_on() else [False, True]:
        stand_in = partial(_filled, storages={}) if is_filled else _hollow
        given = {name: stand_in(value) for name, value in kwargs.items()}
        call = Arguments(tuple(map(stand_in, args)), given, dispatcher.arg_names)
        if not is_supported(call):
            raise _NoChoice("shapetune has no timer for this device")
        key = dispatcher.key_of(call)
        if own := dispatcher.programs_choice(key):
            return own
        if len(configs := dispatcher.pruned(call)) == 1:
            return configs[0]
        candidates = (_FilledCandidates if is_filled else _HollowCandidates)(dispatcher, key, configs)
        if result := chooser.stored(candidates, call):
            return candidates.tunables[result.winner.name]
    result = chooser.resolved(candidates, call)
    dispatcher.wait_for_the_interpreter()
    if result:
        return candidates.tunables[result.winner.name]
    dispatcher.note("untuned", key=key)
    return untuned.first_that_launches(configs, partial(_loaded, dispatcher.fn, call), list)


class _FilledCandidates(ConfigCandidates):
    """For a call on random values, which says nothing of how the winner does on the program's own."""

    def tune(self, *args: Any, **kwargs: Any) -> Tuned:
        return replace(super().tune(*args, **kwargs), is_on_the_call=False)


class _HollowCandidates(ConfigCandidates):
    """For a call on tensors that hold no values."""

    _REASON = "it takes a tensor of integers, whose values are not known in torch.compile. Run it once uncompiled."

    def tune(self, *args: Any, **kwargs: Any) -> Tuned:
        raise _NoChoice(self._REASON)

    def recorded(self, call: Arguments, subject: messages.Subject) -> RecordedCall:
        return RecordedCall(kind="triton", **dict(subject), reason=self._REASON)


def _loaded(function: Any, call: Arguments, config: Any) -> Any:
    if compiled := function.run(*call.args, **call.kwargs | {"warmup": True}, **config.all_kwargs()):
        _ = compiled.run  # raises if it needs more shared memory than there is
    return config


def _example(value: Any) -> Any:
    """A fake tensor, or a plain value."""
    if hasattr(type(value), "is_python_constant"):  # Dynamo's
        if value.is_python_constant():
            return value.as_python_constant()
        if not (value.is_tensor() or value.is_symnode_like()):
            raise _NoChoice("an argument is neither a tensor nor a number")
        value = value.as_proxy()
    if isinstance(value, torch.fx.Proxy):
        value = value.node.meta["example_value"]
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        if value.node.hint is None:
            raise _NoChoice("a size or a number depends on a tensor's values")
        return value.node.pytype(value.node.hint)
    return value


def _hollow(value: Any) -> Any:
    """One element, with the tensor's shape, dtype and device."""
    if not isinstance(value, torch.Tensor):
        return value
    return torch.empty((), dtype=value.dtype, device=value.device).expand([*map(_example, value.shape)])


def _filled(value: Any, storages: dict[int, Any]) -> Any:
    """With its strides, and its overlaps with those that were made before. Values in (0, 1) suit most functions."""
    if not isinstance(value, torch.Tensor):
        return value
    storage, device = value.untyped_storage(), value.device
    if storage._cdata not in storages:
        flat = torch.empty(_example(storage.nbytes()) // value.itemsize, dtype=value.dtype, device=device)
        uniform = torch.rand(flat.shape, generator=torch.Generator(device).manual_seed(0), device=device)
        storages[storage._cdata] = flat.copy_(uniform < 0.5 if flat.dtype == torch.bool else uniform)
    shape, strides = ([*map(_example, each)] for each in (value.shape, value.stride()))
    return storages[storage._cdata].view(value.dtype).as_strided(shape, strides, _example(value.storage_offset()))


def _place_of(config: Any, configs: Sequence[Any]) -> int:
    settings = config.all_kwargs().items()
    places = [place for place, each in enumerate(configs) if settings <= each.all_kwargs().items()]
    if not places:
        raise _NoChoice(f"PyTorch does not have the config {config}")
    return min(places, key=lambda place: len(configs[place].all_kwargs()))  # another may add `maxnreg`


def _place_of_kwargs(meta: Mapping[str, Any], configs: Sequence[Any]) -> int:
    """A grid is given the kernel's arguments, which tell the configs apart as far as their grids do."""
    return next(
        place
        for place, config in enumerate(configs)
        if all(meta[name] == value for name, value in config.kwargs.items() if name in meta)
    )
