"""After a fork, the parent's threads are gone, its locks may be held for ever, and its sockets are its own."""

import os
from typing import Protocol
from weakref import WeakSet


class Forkable(Protocol):
    def start_afresh(self) -> None: ...


_watched: WeakSet[Forkable] = WeakSet()


def watch(subject: Forkable) -> None:
    """Call its `start_afresh` now, and again in every child."""
    subject.start_afresh()
    _watched.add(subject)


def _in_child() -> None:
    for subject in list(_watched):
        subject.start_afresh()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_in_child)
