"""A recorded call's result, published where the program that made the call looks for it."""

import sys
from collections.abc import Sequence

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store import published
from shapetune.server.store.changes import Actor
from shapetune.server.store.jobs import JobRecord
from shapetune.server.store.records import RankingEntry
from shapetune.spec.kernel_set import KernelSet
from shapetune.tuning.outcome import Outcome


def publish_recorded(
    connection: sa.Connection,
    job: JobRecord,
    kernel_set: KernelSet,
    ranking: Sequence[RankingEntry],
    outcomes: Sequence[Outcome],
    checked: messages.Checked,
) -> None:
    """Under this worker's hardware, whatever the call was recorded on. A result that is there already stays."""
    recorded = kernel_set.spec.recorded
    assert recorded
    names = dict(zip(kernel_set.candidates.planned, recorded.names, strict=True))
    digests = dict(zip(names, recorded.digests, strict=False))
    result = messages.Published(
        origin=f"job {job.id}",
        checked=checked,
        ranking=[
            messages.Winner(name=names[e.name], tunable=names[e.name], params={}, time_us=e.time_us, spread=e.spread)
            for e in ranking
        ],
        candidates=[
            messages.CandidateResult.of(outcome).model_copy(update={"name": names[outcome.name]})
            for outcome in outcomes
        ],
        digests=[digests[outcome.name] for outcome in outcomes if outcome.name in digests],
    )
    hardware = job.device.rpartition(".")[0]
    publication = messages.Publication(
        set=recorded.kernel, version=recorded.version, device=hardware, key=recorded.key, result=result.abridged()
    )
    published.publish(connection, publication, Actor(job.token or "", "a worker"), allowance=sys.maxsize)
