"""The earlier tunes that a search learns from."""

from itertools import islice

import sqlalchemy as sa

from shapetune.formats import matching
from shapetune.server.store import imports, measurements
from shapetune.server.store.listings import Page
from shapetune.server.store.models import DeviceRow, SetVersionRow, WinnerRow
from shapetune.server.store.neighbours import Neighbours
from shapetune.server.store.winners import Address
from shapetune.spec.problem import Problem
from shapetune.spec.properties import LANGUAGES
from shapetune.tuning.outcome import Outcome

_OWN_KEYS = 5
_OTHER_DEVICES = 5
_OTHER_VERSIONS = 2
_VERSIONS_CONSIDERED = 20
_IMPORTS = 3
_IMPORTS_CONSIDERED = 100
_MOST_MEASUREMENTS = 2000


def earlier_tunes(
    connection: sa.Connection, neighbours: Neighbours, address: Address, problem: Problem
) -> list[list[Outcome]]:
    """At the nearest keys here, then in other versions of the set, then on other devices of this kind,
    then by other tuners."""
    sources = _sources(connection, address, problem)
    versions = [source for source in sources if source[1] == address.device and source[0] != address.version]
    latest_on = {device: version for version, device in reversed(sources) if device != address.device}
    elsewhere = [(version, device) for version, device in sources if latest_on.get(device) == version]
    found = neighbours.nearest(connection, address.version, address.device, problem, _OWN_KEYS)
    for version, device in versions[:_OTHER_VERSIONS] + elsewhere[:_OTHER_DEVICES]:
        found += neighbours.nearest(connection, version, device, problem, 1)
    tunes = (measurements.tried(connection, stored.job, _MOST_MEASUREMENTS) for _, stored in found)
    return [outcomes for outcomes in tunes if outcomes] + _imported(connection, address, problem)


def _imported(connection: sa.Connection, address: Address, problem: Problem) -> list[list[Outcome]]:
    """Those measured on this model of device, and then the latest."""
    spec = problem.kernel_set.spec
    tunables = [tunable for tunable in spec.tunables if tunable.language in LANGUAGES[problem.device.kind]]
    model = connection.scalar(sa.select(DeviceRow.name).where(DeviceRow.id == address.device))
    latest = imports.latest(connection, Page(_IMPORTS_CONSIDERED), spec.name)
    related = [imported for imported in latest if matching.likeliest(tunables, imported.params)]
    tunes = (
        matching.outcomes(tunables, imported.params, imports.trials(connection, imported.id), _MOST_MEASUREMENTS)
        for imported in sorted(related, key=lambda imported: imported.device != model)
    )
    return list(islice(filter(None, tunes), _IMPORTS))


def _sources(connection: sa.Connection, address: Address, problem: Problem) -> list[tuple[str, str]]:
    """Each version and device that has a winner for the set: this version first, then the latest."""
    versions = (
        sa.select(SetVersionRow.version, SetVersionRow.created_at)
        .filter_by(name=problem.kernel_set.name, functions=False)
        .order_by(SetVersionRow.version != address.version, SetVersionRow.created_at.desc())
        .limit(_VERSIONS_CONSIDERED)
        .subquery()
    )
    rows = connection.execute(
        sa.select(versions.c.version, DeviceRow.id, DeviceRow.properties)
        .join(DeviceRow, sa.true())
        .where(sa.exists().where(WinnerRow.version == versions.c.version, WinnerRow.device == DeviceRow.id))
        .order_by(versions.c.version != address.version, versions.c.created_at.desc(), DeviceRow.last_started_at.desc())
    )
    return [(row.version, row.id) for row in rows if row.properties["kind"] == problem.device.kind]
