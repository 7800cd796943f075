"""Two versions of a set, key by key."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, computed_field

from shapetune.client import errors, operations
from shapetune.client.operations import Operation, listings, sweeps
from shapetune.protocol import messages
from shapetune.protocol.comparison import THRESHOLD, KeyComparison, compare_keys


class Comparison(BaseModel, frozen=True, defer_build=True):
    set: str
    old: str
    new: str
    threshold: float
    keys: list[KeyComparison]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Was something compared, with no key slower or missing?"""
        return bool(self.keys) and all(key.verdict in ("same", "faster") for key in self.keys)


def compare(
    set: str,
    old: str = "previous",
    new: str | None = None,
    *,
    device: str | None = None,
    threshold: float = THRESHOLD,
    tune: bool = False,
    on_progress: Callable[[messages.Sweep], None] | None = None,
) -> Operation[Comparison]:
    """The winners of each key that `old` has, beside those of `new`, which by default is the current version.

    A key is slower or faster past `threshold` and past its samples' spread. With `tune`, the new version is first
    tuned at the old one's shapes, and where it seems slower both are timed again, since devices drift.
    """
    if not 0 <= threshold < float("inf"):
        raise errors.invalid_request("threshold", f"expected 0 or more, not {threshold}")
    old = (yield from operations.get_set(set, version=old)).version
    new = (yield from operations.get_set(set, version=new)).version

    def read() -> Operation[list[KeyComparison]]:
        before = yield from listings.winners(set, device=device, version=old)
        after = yield from listings.winners(set, device=device, version=new)
        return compare_keys(before, after, threshold)

    keys = yield from read()
    for verdict, versions in (("missing", [new]), ("slower", [old, new])) if tune else ():
        if chosen := [key.key for key in keys if key.verdict == verdict]:
            for version in versions:
                options: dict[str, Any] = {"device": device, "version": version, "force": True}
                yield from sweeps.sweep(set, tuned_in=old, keys=chosen, on_progress=on_progress, **options)
            keys = yield from read()
    return Comparison(set=set, old=old, new=new, threshold=threshold, keys=keys)
