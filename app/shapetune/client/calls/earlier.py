"""What an earlier tune of a key has measured: one that timed out, or one from before a candidate was added."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from shapetune import local
from shapetune.disk import CacheFolder
from shapetune.protocol import messages
from shapetune.tuning.outcome import Status

_LEADERS = 3


@dataclass(frozen=True)
class Earlier:
    """`known` has the candidates that it ran, the best first, and `unreached` those that it never came to. It
    `is_final` if it was finished, and its winner is still a candidate."""

    known: Mapping[str, messages.CandidateResult] = field(default_factory=dict)
    unreached: Collection[str] = ()
    is_final: bool = False
    is_unfinished: bool = False

    @classmethod
    def of(cls, results: Sequence[messages.Published], digests: Mapping[str, str]) -> "Earlier":
        """From the result that knows the most of these candidates, by name and by code."""
        return max((cls._of(result, digests) for result in results), key=lambda each: len(each.known), default=cls())

    @classmethod
    def _of(cls, result: messages.Published, digests: Mapping[str, str]) -> "Earlier":
        codes, places = set(result.digests), {each.name: place for place, each in enumerate(result.ranking)}
        same = [each for each in result.candidates if digests.get(each.name) in codes]
        same.sort(key=lambda each: (places.get(each.name, len(places)), each.time_us or float("inf")))
        known = {each.name: each for each in same if each.status is not Status.UNMEASURED}
        is_final = not result.unfinished and result.winner.name in known
        return cls(known, {each.name for each in same} - known.keys(), is_final, result.unfinished)

    def leaders(self, among: Collection[str]) -> list[str]:
        names = set(among)
        return [name for name, each in self.known.items() if name in names and not each.status.failed][:_LEADERS]

    def without(self, status: Status) -> "Earlier":
        return replace(self, known={name: each for name, each in self.known.items() if each.status is not status})

    def carried(self, name: str) -> messages.CandidateResult | None:
        """As a later result lists one that it did not run again."""
        if not (known := self.known.get(name)) or known.status.failed:
            return known
        update = {"status": Status.ELIMINATED, "checked": False, "detail": "timed in an earlier tune"}
        return known.model_copy(update=update)


class LatestResults:
    """This host's last tune of each key, whatever its candidates were, for when no service can say."""

    def __init__(self, subject: messages.Subject, common_version: str) -> None:
        self._disk = CacheFolder(local.cache_folder(), max_bytes=0)  # the local cache prunes this folder
        self._name = f"latest {subject.set} {common_version} {subject.device} {subject.key}"

    def read(self) -> list[messages.Published]:
        with suppress(ValidationError):
            return [messages.Published.model_validate(self._disk.record(self._name))]
        return []

    def keep(self, result: messages.Published) -> None:
        self._disk.put_record(self._name, result.model_dump(mode="json", exclude_defaults=True))
