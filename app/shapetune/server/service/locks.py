"""What lock files are written from. It only reads."""

from dataclasses import asdict

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.protocol.lock_records import LockedRule, LockPage, LockPart, Record, record_name
from shapetune.server.service.names import NameResolver
from shapetune.server.service.rules import RuleMaker
from shapetune.server.store import devices, lock_parts, sets
from shapetune.spec.errors import unknown


class LockContents:
    def __init__(self, engine: sa.Engine, resolver: NameResolver) -> None:
        self._engine, self._resolver, self._rules = engine, resolver, RuleMaker(engine)

    def parts(self, name: str | None, where: messages.Where) -> list[LockPart]:
        """Of every set, version and device, but for those that are named."""
        with self._engine.connect() as connection:
            version = None
            if name:
                found = self._resolver.version(connection, name, None if where.version == "current" else where.version)
                version = where.version and (found if isinstance(found, str) else found.version)
            parts, known = lock_parts.with_results(connection, name, version), devices.listing(connection)
            parts = [part for part in parts if not self._replays_a_call(connection, part)]
            names = {each for device in known for each in (device.id, device.hardware, device.kind)}
            if where.device and where.device not in names:
                everywhere = lock_parts.with_results(connection, None, None)
                names |= {each for part in everywhere for each in (part.hardware, _kind(part))}
        if where.device and where.device not in names:
            raise RequestError(Code.UNKNOWN_DEVICE, "device", unknown("device", where.device, names))
        return [placed for part in parts if (placed := _on_a_device(part, known, where.device))]

    def page(self, name: str, where: messages.Where, after: str | None) -> LockPage:
        """The first page of a registered set also has the set."""
        with self._engine.connect() as connection:
            place = self._resolver.place(connection, name, where)
            if (part := lock_parts.part_at(connection, place.version, place.device)) is None:
                return LockPage(records={}, next=None)
            page = lock_parts.page(connection, part, after)
            if after is None and part.kind == "registered":
                page.records.update(self._definitions(connection, part))
        return page

    def rule(self, name: str, where: messages.Where) -> LockedRule:
        with self._engine.connect() as connection:
            kernel_set = self._resolver.kernel_set(connection, name, where.version)
            device = self._resolver.device(connection, where.device, kernel_set)
            part = lock_parts.part_at(connection, kernel_set.version, device.id)
        assert part
        return self._rules.rule(kernel_set, part)

    def _replays_a_call(self, connection: sa.Connection, part: LockPart) -> bool:
        """Such a set's winner reaches programs as a published result, and its document may hold their indices."""
        kernel_set = part.kind == "registered" and self._resolver.stored_version(connection, part.set, part.version)
        return bool(kernel_set and kernel_set.spec.recorded)

    def _definitions(self, connection: sa.Connection, part: LockPart) -> dict[str, Record]:
        kernel_set = self._resolver.kernel_set(connection, part.set, part.version)
        properties = devices.properties(connection, part.device)
        assert properties
        record = {
            "version": part.version,
            "document": kernel_set.document,
            "device": part.device,
            "properties": asdict(properties),
        }
        meanings = {
            part.version: part.version,
            "current": sets.current_version(connection, part.set),
            "previous": sets.previous_version(connection, part.set),
        }
        words = [word for word, version in meanings.items() if version == part.version]
        return {record_name("set", part.set, word, part.hardware): record for word in words}


def _kind(part: LockPart) -> str:
    return part.hardware.partition("-")[0]


def _on_a_device(part: LockPart, known: list[messages.Device], wanted: str | None) -> LockPart | None:
    """Of several toolchains, a lock has the one that a client would be answered from."""
    toolchains = [device for device in known if device.hardware == part.hardware]
    named = [device for device in toolchains if device.id == wanted]
    if not named and wanted not in (None, "", part.hardware, _kind(part)):
        return None
    if part.kind == "functions":
        return part
    return part.model_copy(update={"device": messages.pick_toolchain(named or toolchains).id}) if toolchains else None
