"""The earlier tunes that a search learns from."""

import sqlalchemy as sa

from shapetune.spec.problem import Problem
from shapetune.store import measurements
from shapetune.store.models import Device, SetVersion, Winner
from shapetune.store.neighbours import Neighbours
from shapetune.store.winners import Address
from shapetune.tuning.outcome import Outcome

_OWN_KEYS = 5
_OTHER_DEVICES = 5
_OTHER_VERSIONS = 2
_VERSIONS_CONSIDERED = 20
_MOST_MEASUREMENTS = 2000


def earlier_tunes(
    connection: sa.Connection, neighbours: Neighbours, address: Address, problem: Problem
) -> list[list[Outcome]]:
    """At the nearest keys here, then in other versions of the set, then on other devices of this kind."""
    sources = _sources(connection, address, problem)
    versions = [source for source in sources if source[1] == address.device and source[0] != address.version]
    latest_on = {device: version for version, device in reversed(sources) if device != address.device}
    elsewhere = [(version, device) for version, device in sources if latest_on.get(device) == version]
    found = neighbours.nearest(connection, address.version, address.device, problem, _OWN_KEYS)
    for version, device in versions[:_OTHER_VERSIONS] + elsewhere[:_OTHER_DEVICES]:
        found += neighbours.nearest(connection, version, device, problem, 1)
    tunes = (measurements.tried(connection, stored.job, _MOST_MEASUREMENTS) for _, stored in found)
    return [outcomes for outcomes in tunes if outcomes]


def _sources(connection: sa.Connection, address: Address, problem: Problem) -> list[tuple[str, str]]:
    """Each version and device that has a winner for the set: this version first, then the latest."""
    versions = (
        sa.select(SetVersion.version, SetVersion.created_at)
        .where(SetVersion.name == problem.kernel_set.name)
        .order_by(SetVersion.version != address.version, SetVersion.created_at.desc())
        .limit(_VERSIONS_CONSIDERED)
        .subquery()
    )
    rows = connection.execute(
        sa.select(versions.c.version, Device.id, Device.properties)
        .join(Device, sa.true())
        .where(sa.exists().where(Winner.version == versions.c.version, Winner.device == Device.id))
        .order_by(versions.c.version != address.version, versions.c.created_at.desc(), Device.last_started_at.desc())
    )
    return [(row.version, row.id) for row in rows if row.properties["kind"] == problem.device.kind]
