"""What becomes of each key in this process, for whoever keeps a summary."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from shapetune.protocol import messages


@dataclass(frozen=True)
class Event:
    """A key was a `hit` in a lock, the service or the cache, was `tuned` here in so many `seconds`, was `sent` to a
    worker, or was `recorded`. `rejected` has the reason for each candidate that a tune or a first call put out."""

    kind: Literal["hit", "tuned", "sent", "recorded", "rejected"]
    subject: messages.Subject
    seconds: float = 0.0
    rejected: Mapping[str, str] = field(default_factory=dict)


listeners: list[Callable[[Event], None]] = []  # which any thread may call


def emit(event: Event) -> None:
    for listener in listeners:
        listener(event)
