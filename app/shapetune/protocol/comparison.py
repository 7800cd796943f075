"""The rule by which two versions' winners are compared, for the SDK and the dashboard alike."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from shapetune.protocol import messages

THRESHOLD = 0.05


class KeyComparison(BaseModel, frozen=True, defer_build=True):
    """`missing` if the new version has no winner that was timed at the same shape."""

    key: str
    verdict: Literal["slower", "same", "faster", "missing"]
    old: messages.Winner
    new: messages.Winner | None = None
    ratio: float | None = None


def compare_keys(
    before: Iterable[messages.TunedKey], after: Iterable[messages.TunedKey], threshold: float
) -> list[KeyComparison]:
    """Each key of `before`. It is slower or faster past `threshold`, and past its samples' spread."""
    by_shape = {_shape(tuned): tuned.winner for tuned in after}
    return [_judge(tuned, by_shape.get(_shape(tuned)), threshold) for tuned in before]


def _shape(tuned: messages.TunedKey) -> Sequence[object]:
    """Of a client's functions, only the key is known."""
    return (tuned.key,) if tuned.publisher else (tuned.cache, *sorted(tuned.timed_at.items()))


def _judge(old: messages.TunedKey, new: messages.Winner | None, threshold: float) -> KeyComparison:
    if new is None:
        return KeyComparison(key=old.key, verdict="missing", old=old.winner)
    if old.winner.time_us <= 0:  # a client may publish any number
        return KeyComparison(key=old.key, verdict="same", old=old.winner, new=new)
    ratio = new.time_us / old.winner.time_us
    margin = 1 + max(threshold, ((old.winner.spread or 0) + (new.spread or 0)) / 2)
    verdict: Any = "slower" if ratio > margin else "faster" if ratio < 1 / margin else "same"
    return KeyComparison(key=old.key, verdict=verdict, old=old.winner, new=new, ratio=round(ratio, 4))
