"""The operations that change what a service serves. Each returns its entry in the record of changes."""

from collections.abc import Callable, Mapping
from typing import Any

from shapetune.client import errors, operations
from shapetune.client.operations import Operation, Request, key_path, parse, segment, sweeps
from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages

Key = str | Mapping[str, Any]


def pin(
    set: str, key: Key, candidate: str | None = None, *, device: str | None = None, version: str | None = None
) -> Operation[messages.Change]:
    """Serve this entry of the key's ranking first, or else its winner, whatever later tunes find."""
    params = {"candidate": candidate, "device": device, "version": version}
    return parse(messages.Change, (yield Request("PUT", f"{key_path(set, key)}/pin", params=params)))


def unpin(set: str, key: Key, *, device: str | None = None, version: str | None = None) -> Operation[messages.Change]:
    """Serve the fastest again."""
    params = {"device": device, "version": version}
    return parse(messages.Change, (yield Request("DELETE", f"{key_path(set, key)}/pin", params=params)))


def invalidate(
    set: str, key: Key | None = None, *, all: bool = False, device: str | None = None, version: str | None = None
) -> Operation[messages.Change]:
    """Drop a key's ranking and remembered failures, or with `all` those of every key that is not pinned."""
    if (key is None) != all:
        raise errors.invalid_request("key", "give one key, or ask for all of them")
    path = f"/v1/winners/{segment(set)}" if key is None else key_path(set, key)
    params = {"device": device, "version": version, "all": all or None}
    return parse(messages.Change, (yield Request("DELETE", path, params=params)))


def rollback(set: str, version: str | None = None) -> Operation[messages.Change]:
    """Make a stored version current, with its winners: by default the one that the current one replaced."""
    path = f"/v1/sets/{segment(set)}/rollback"
    return parse(messages.Change, (yield Request("POST", path, params={"version": version})))


def start_retune(
    set: str,
    key: Key | None = None,
    *,
    device: str | None = None,
    version: str | None = None,
    budget: messages.BudgetChoice = None,
) -> Operation[messages.Sweep]:
    """Sweep a key again, or every tuned key, at the shape that it was timed at. Winners are served meanwhile."""
    version = (yield from operations.get_set(set, version=version)).version
    options: dict[str, Any] = {"device": device, "version": version, "budget": budget, "force": True}
    if key is None:
        return (yield from sweeps.start_sweep(set, tuned_in=version, **options))
    ranking = yield from operations.ranking(set, key, device=device, version=version)
    if ranking is None:
        raise errors.refusal(RequestError(Code.NOT_TUNED, "key", f"{set} has no winner for {key} to tune again"))
    return (yield from sweeps.start_sweep(set, tuned_in=version, keys=[ranking.key], **options))


def retune(
    set: str,
    key: Key | None = None,
    *,
    timeout: float | None = None,
    on_progress: Callable[[messages.Sweep], None] | None = None,
    **options: Any,
) -> Operation[messages.Sweep]:
    """`start_retune`, and then wait for it to end."""
    return (yield from sweeps.follow((yield from start_retune(set, key, **options)), timeout, on_progress))
