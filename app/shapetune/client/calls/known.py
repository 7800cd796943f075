"""What this process knows of each key, and where it looks: at the key itself, and then at the range of its sizes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.bench import Tuned
from shapetune.client.calls.first_calls import KeyChecks
from shapetune.client.calls.fleet import Fleet
from shapetune.client.calls.local_tune import TuneTerms
from shapetune.client.recording import RecordedCall
from shapetune.devices.identity import hardware_at
from shapetune.protocol import messages
from shapetune.tuning.outcome import Status
from shapetune.tuning.ranges import Lengths, Ranged
from shapetune.verify.first_call import Finding

_MOST_KEYS = 50_000


class KeyCandidates(Protocol):
    """Candidates that are tuned together at one key: a set's functions, or a Triton kernel's configs."""

    @property
    def name(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def common_version(self) -> str:
        """The same whichever candidates there are."""

    @property
    def key(self) -> str: ...
    @property
    def tunables(self) -> Collection[str]: ...
    @property
    def is_shared(self) -> bool:
        """False if its key means nothing to another process."""

    def tune(self, call: Arguments, terms: TuneTerms) -> Tuned: ...

    def check(self, call: Arguments, ranked: Sequence[str]) -> Finding: ...

    def can_check(self, call: Arguments) -> bool: ...

    def ranged(self, extents: Container[int], call: Arguments | None = None) -> Ranged | None: ...

    def recorded(self, call: Arguments, subject: messages.Subject) -> RecordedCall: ...

    def needs_the_foreground(self, call: Arguments) -> bool: ...


@dataclass(eq=False)
class CacheEntry:
    """The result of one key, or of one range, on one device."""

    subject: messages.Subject
    ordinal: int | None
    is_locked: bool
    result: messages.Published | None = None
    was_invalidated: bool = False
    has_retuned: bool = False  # or tried to, since an operator last asked
    is_tuned_here: bool = False  # since no worker can do it
    is_recorded: bool = False
    tune_seconds: float | None = None
    member: messages.Subject | None = None  # of a range: one of its keys that this process has tuned


@dataclass(eq=False)
class Key:
    """Its first calls are checked, and its candidates rejected, for this key alone, whichever entry answers it. So
    what it runs does not depend on the other keys that a process has met."""

    own: CacheEntry
    first_calls: KeyChecks
    ranged: Ranged | None
    range: CacheEntry | None
    target: CacheEntry | None = None  # what its miss tunes
    was_looked_up: bool = False
    was_called: bool = False
    is_recorded: bool = False

    @property
    def reasons(self) -> dict[str, str]:
        return {name: rejected.reason for name, rejected in self.first_calls.rejected.items()}

    def answer(self, candidates: KeyCandidates) -> tuple[CacheEntry, messages.Published] | None:
        """The first entry with a result that can be used here. A lock comes before all else."""
        for entry in self.entries:
            if entry.result and (result := usable(candidates, self.reasons, entry.result)):
                return entry, result
        return None

    def is_comparable(self, result: messages.Published) -> bool:
        """Might a first call find something to compare? Those that failed at one length of a range may run here."""
        is_borrowed = self.own.result is None and self.range is not None
        return result.checked != "none" or (is_borrowed and any(each.status.failed for each in result.candidates))

    @property
    def entries(self) -> list[CacheEntry]:
        return sorted(filter(None, [self.own, self.range]), key=lambda entry: not entry.is_locked)


class KnownKeys:
    """`on_change` is called, in any thread, when the service has replaced a result."""

    def __init__(self, fleet: Fleet, on_change: Callable[[], None]) -> None:
        self._fleet, self._on_change = fleet, on_change
        self._entries: dict[tuple[str, int | None, str], CacheEntry] = {}
        self._keys: dict[CacheEntry, dict[CacheEntry | None, Key]] = {}
        self._lengths: dict[Hashable, Lengths] = defaultdict(Lengths)

    def key(
        self, candidates: KeyCandidates, ordinal: int | None, ranged: Ranged | None, if_locked: bool = False
    ) -> Key:
        """With `if_locked`, the range answers it only from a lock file."""
        if len(self._entries) >= _MOST_KEYS:
            self._entries, self._keys, self._lengths = {}, {}, defaultdict(Lengths)
        shared = self._entry(candidates, ordinal, ranged.key) if ranged else None
        if shared and if_locked and not shared.is_locked:
            ranged = shared = None
        is_locked = bool(shared and shared.is_locked)
        own = self._entry(candidates, ordinal, candidates.key, follow=not is_locked)
        keys = self._keys.setdefault(own, {})
        if shared not in keys:
            if keys:
                first_calls = next(iter(keys.values())).first_calls
            elif candidates.is_shared:
                first_calls = self._fleet.first_calls(own.subject, is_locked or own.is_locked)
            else:
                first_calls = KeyChecks(own.subject, own.subject.device)
            keys.setdefault(shared, Key(own, first_calls, ranged, shared))
        return keys[shared]

    def met(self, candidates: KeyCandidates, ordinal: int | None) -> list[Key]:
        """One for each range that calls of this key have had."""
        own = self._entries.get((candidates.version, ordinal, candidates.key))
        return list(self._keys.get(own, {}).values()) if own else []

    def lengths(self, key: Key) -> Lengths | None:
        return self._lengths[key.own.ordinal, key.ranged.family] if key.ranged else None

    def find(self, candidates: KeyCandidates, key: Key) -> tuple[CacheEntry, messages.Published] | None:
        """This never tunes, and waits for nobody's tune."""
        for entry in key.entries:
            if candidates.is_shared and (entry is key.own or not entry.result):
                accept = partial(usable, candidates, key.reasons if entry is key.own else {})
                entry.result = self._fleet.find(entry.subject, accept) or entry.result
            if entry.result and usable(candidates, key.reasons, entry.result):
                break
        key.was_looked_up = True
        return key.answer(candidates)

    def _entry(self, candidates: KeyCandidates, ordinal: int | None, key: str, follow: bool = True) -> CacheEntry:
        address = (candidates.version, ordinal, key)
        if (entry := self._entries.get(address)) is None:
            device = hardware_at(ordinal).id
            subject = messages.Subject(set=candidates.name, version=candidates.version, device=device, key=key)
            is_locked = candidates.is_shared and self._fleet.is_locked(subject)
            entry = self._entries.setdefault(address, CacheEntry(subject, ordinal, is_locked))
            if candidates.is_shared and follow:
                self._fleet.follow(subject, partial(self._replace, entry))
        return entry

    def _replace(self, entry: CacheEntry, result: messages.Published | None) -> None:
        if result != entry.result:
            entry.was_invalidated, entry.result = result is None, result
            entry.has_retuned = bool(result and result.unfinished)  # a running program is not held up to finish it
            self._on_change()


def usable(
    candidates: KeyCandidates, reasons: Mapping[str, str], result: messages.Published
) -> messages.Published | None:
    """Without those that a first call has rejected. None if it names a stranger, or nothing is left."""
    ranking = [entry for entry in result.ranking if entry.name not in reasons]
    if not ranking or any(entry.name not in candidates.tunables for entry in result.ranking):
        return None
    if len(ranking) == len(result.ranking):
        return result
    wrong = {"status": Status.WRONG_RESULT, "checked": False}
    outcomes = [
        each.model_copy(update=wrong | {"detail": reasons[each.name]}) if each.name in reasons else each
        for each in result.candidates
    ]
    return result.model_copy(update={"ranking": ranking, "candidates": outcomes})
