"""Lock files: reading, writing and merging them."""

import base64
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from shapetune.disk import write_whole
from shapetune.protocol import messages
from shapetune.protocol.lock_records import FORMS, Record, digests_in, kind_of
from shapetune.spec.errors import SpecError, invalid

_HEAD_BYTES = 4096
_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("format"\s*:\s*1\s*,\s*)?"(records|binaries)"')


class _Document(BaseModel, defer_build=True):
    format: Literal[1]
    records: dict[str, dict[str, Any]]
    binaries: dict[str, str]


@dataclass
class Lock:
    """`binaries` are by their SHA-256, and `origin` names the lock in messages."""

    records: dict[str, Record] = field(default_factory=dict)
    binaries: dict[str, bytes] = field(default_factory=dict)
    origin: str = "the store"

    def checked(self, name: str) -> Record | None:
        """A record is checked as it is used, so that a large lock opens quickly."""
        if (record := self.records.get(name)) is not None and (form := FORMS.get(kind_of(name))):
            try:
                form.model_validate(record)
            except ValidationError as error:
                raise _unusable(self.origin, f"{name[:300]}: {invalid(error.errors())}") from None
        return record


def read_lock(path: Path) -> Lock:
    try:
        with open(path, "rb") as file:
            if not _START.match(head := file.read(_HEAD_BYTES)):
                raise ValueError("it is not a lock of format 1")
            document = _Document.model_validate(json.loads((head + file.read()).decode("utf-8-sig")))
        binaries = {digest: base64.b64decode(encoded) for digest, encoded in document.binaries.items()}
        for digest, code in binaries.items():
            if hashlib.sha256(code).hexdigest() != digest:
                raise ValueError(f"the binary {digest} does not match its digest")
    except (OSError, ValueError, RecursionError) as error:
        raise _unusable(str(path), invalid(error.errors()) if isinstance(error, ValidationError) else error) from None
    return Lock(document.records, binaries, str(path))


def _unusable(origin: str, problem: object) -> SpecError:
    return SpecError("", f"cannot use the lock file {origin}: {problem}")


def ensure_replaceable(path: Path) -> None:
    """Raises `SpecError` if something other than a lock is there, as after a slip in the order of arguments."""
    if not path.exists():
        return
    if path.is_file():
        with open(path, "rb") as file:
            if not (head := file.read(_HEAD_BYTES)) or _START.match(head):
                return
    raise SpecError("", f"{path} is there already and is not a lock file, so it is left as it is")


def write_lock(path: Path, lock: Lock) -> None:
    """Whole or not at all. Each record has a line, in the order of their names, so two locks make a readable diff."""

    def lines(items: Mapping[str, Any]) -> str:
        return ",\n".join(f"{json.dumps(name)}: {_text(items[name])}" for name in sorted(items))

    binaries = {digest: base64.b64encode(code).decode() for digest, code in lock.binaries.items()}
    text = f'{{"format": 1,\n"records": {{\n{lines(lock.records)}\n}},\n"binaries": {{\n{lines(binaries)}\n}}}}\n'
    write_whole(path.resolve(), text.encode(), mode=0o644)


def _text(value: object) -> str:
    """Its keys stay in their order, since that of a set's params makes its candidates' names."""
    return json.dumps(value, separators=(",", ":"))


def merge(locks: Sequence[Lock], newer: Lock | None = None) -> tuple[Lock, list[str]]:
    """One lock, whatever the order of `locks`, and a sentence for each key at which they have different winners.

    `newer` has the last word. Raises `SpecError` if the others disagree on which version of a set is current."""
    everyone = [*locks, newer] if newer else list(locks)
    holders: dict[str, list[Lock]] = defaultdict(list)
    for lock in everyone:
        for name in lock.records:
            holders[name].append(lock)
            if lock is not newer:
                lock.checked(name)
    merged, conflicts = Lock(), list[str]()
    for name in sorted(holders):  # so a key's checks are merged before its rankings are
        found, kind = holders[name], kind_of(name)
        if kind == "checks":
            merged.records[name] = _all_checks([lock.records[name] for lock in found])
        elif found[-1] is newer or len(found) == 1 or len({_text(lock.records[name]) for lock in found}) == 1:
            merged.records[name] = found[-1].records[name]
        elif kind in ("winners", "functions"):
            checks = merged.records.get(f"checks{name.removeprefix(kind)}", {})
            merged.records[name] = _best_ranking(name, found, checks, conflicts)
        elif kind == "rule":
            merged.records[name] = max((lock.records[name] for lock in found), key=lambda r: (r["shapes"], _text(r)))
        else:
            merged.records[name] = _agreed(name, found)
    code = {digest: code for lock in everyone for digest, code in lock.binaries.items()}
    named = {
        digest for name, record in merged.records.items() if kind_of(name) in FORMS for digest in digests_in(record)
    }
    merged.binaries = {digest: code[digest] for digest in named & code.keys()}
    return merged, conflicts


def _all_checks(records: Sequence[Record]) -> Record:
    """A rejection in any of them stands."""
    checks = [messages.Checks.model_validate(record) for record in records]
    latest_first = sorted((r for each in checks for r in each.rejections), key=lambda r: (r.at, repr(r)), reverse=True)
    rejected = {rejection.candidate: rejection for rejection in latest_first}
    passed: dict[str, set[str]] = defaultdict(set)
    for each in checks:
        for candidate, signatures in each.passed.items():
            passed[candidate].update(signatures)
    return {
        "passed": {name: sorted(passed[name]) for name in sorted(passed.keys() - rejected.keys()) if passed[name]},
        "rejections": [rejected[name].model_dump(exclude_defaults=True) for name in sorted(rejected)],
    }


def _best_ranking(name: str, locks: Sequence[Lock], checks: Record, conflicts: list[str]) -> Record:
    """That with a pinned winner, or else with the fastest."""
    rejected = {rejection["candidate"] for rejection in checks.get("rejections", ())}

    def winner(lock: Lock) -> messages.Winner | None:
        entries = (messages.Winner.model_validate(entry) for entry in lock.records[name]["ranking"])
        return next((entry for entry in entries if entry.name not in rejected), None)

    def standing(pair: tuple[Lock, messages.Winner | None]) -> tuple[Any, ...]:
        lock, first = pair
        return (not first, first and (not first.pinned, first.time_us), _text(lock.records[name]), lock.origin)

    (best, first), *others = sorted(((lock, winner(lock)) for lock in locks), key=standing)
    beaten = [(lock, other) for lock, other in others if first and other and other.name != first.name]
    if first and beaten:
        if pinned := next((lock for lock, other in beaten if other.pinned), None):
            raise SpecError("", f"{best.origin} and {pinned.origin} pin different candidates for {_subject(name)}")
        losers = ", ".join(f"{other.name} of {lock.origin}" for lock, other in beaten)
        why = "pinned" if first.pinned else "the fastest"
        conflicts.append(f"{_subject(name)}: kept {first.name} of {best.origin}, which is {why}, and not {losers}")
    return best.records[name]


def _agreed(name: str, locks: Sequence[Lock]) -> Record:
    """Two records of one version of a set differ only in what their services measured of the hardware."""
    first, *others = sorted(locks, key=lambda lock: (_text(lock.records[name]), lock.origin))

    def essence(lock: Lock) -> object:
        return lock.records[name]["version"] if kind_of(name) == "set" else lock.records[name]

    for other in others:
        if essence(other) != essence(first):
            versions = f": its version is {essence(first)} in one, and {essence(other)} in the other"
            problem = f"{first.origin} and {other.origin} disagree on {name[:300]}"
            raise SpecError("", problem + (versions if kind_of(name) == "set" else ""))
    return first.records[name]


def _subject(name: str) -> str:
    return name.partition(" ")[2][:600]
