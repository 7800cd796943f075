"""The operations that gather a lock from a service's store."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from pydantic import RootModel

from shapetune.client.operations import Operation, Request, binary, parse
from shapetune.client.recording import RecordedCall
from shapetune.formats.lock_file import Lock
from shapetune.protocol.lock_records import (
    LockedRule,
    LockPage,
    LockPart,
    Record,
    RecordKind,
    digests_in,
    kind_of,
    record_name,
)

_RESULTS = ("winners", "functions")
_RULE_SECONDS = 300


def gather(
    sets: Sequence[str] = (),
    recorded: Sequence[RecordedCall] | None = None,
    *,
    device: str | None = None,
    version: str | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Operation[Lock]:
    """The results of these sets, or of all. With `recorded`, only those at its keys."""
    found: list[LockPart] = []
    for name in dict.fromkeys(sets if sets and recorded is None else [None]):
        found += yield from parts(name, device, version)
    wanted: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for call in recorded or ():
        wanted[call.set, call.version, call.device] |= {result_name(call), _name_of("checks", call)}
    lock = Lock()
    for part in found:
        names = wanted.get((part.set, part.program_version, part.hardware))
        if recorded is None or names:
            for name, record in (yield from records(part)).items():
                if not names or name in names or kind_of(name) in ("set", "rule"):
                    lock.records[name] = record
            if on_progress:
                on_progress(count_keys(lock))
    yield from _add_binaries(lock, lock.records.values())
    return lock


def parts(set: str | None, device: str | None, version: str | None) -> Operation[list[LockPart]]:
    response = yield Request("GET", "/v1/lock/parts", params={"set": set, "device": device, "version": version})
    return parse(RootModel[list[LockPart]], response).root


def records(part: LockPart) -> Operation[dict[str, Record]]:
    found, after = (yield from _rule(part)) if part.kind == "registered" else {}, None
    while True:
        params = {"set": part.set, "version": part.version, "device": part.device, "after": after}
        page = parse(LockPage, (yield Request("GET", "/v1/lock/records", params=params)))
        found |= page.records
        if (after := page.next) is None:
            return found


def complete(lock: Lock, part: LockPart) -> Operation[None]:
    """Add a registered set's rule to the lock, and the code of its entries that no call has needed."""
    start = record_name("winners", part.set, part.version, part.hardware, "")
    yield from _add_binaries(lock, [record for name, record in lock.records.items() if name.startswith(start)])
    rule = yield from _rule(part)
    yield from _add_binaries(lock, rule.values())
    lock.records |= rule


def result_name(call: RecordedCall) -> str:
    """That of the record which answers it."""
    return _name_of("winners" if call.kind == "set" else "functions", call)


def count_keys(lock: Lock) -> int:
    return sum(kind_of(name) in _RESULTS for name in lock.records)


def _name_of(kind: RecordKind, call: RecordedCall) -> str:
    return record_name(kind, call.set, call.version, call.device, call.key)


def _add_binaries(lock: Lock, records: Iterable[Record]) -> Operation[None]:
    for digest in {digest for record in records for digest in digests_in(record)} - lock.binaries.keys():
        lock.binaries[digest] = yield from binary(digest)


def _rule(part: LockPart) -> Operation[dict[str, Record]]:
    """Its record by name, unless nothing was learned."""
    params = {"set": part.set, "version": part.version, "device": part.device}
    rule = parse(LockedRule, (yield Request("GET", "/v1/lock/rule", params=params, wait=_RULE_SECONDS)))
    name = record_name("rule", part.set, part.version, part.hardware)
    return {name: rule.model_dump(exclude_defaults=True)} if rule.trees else {}
