"""Winners and measurements, in the one form that exports are written from."""

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.protocol.transfers import ExportedResult
from shapetune.server.store import listings, published
from shapetune.server.store.models import MeasurementRow
from shapetune.server.store.winners import Address
from shapetune.spec.kernel_set import KernelSet
from shapetune.tuning.outcome import Outcome, Status


def winners(connection: sa.Connection, version: str, device: str, page: listings.Page) -> list[ExportedResult]:
    return [
        ExportedResult(
            device=device,
            key=tuned.key,
            candidate=tuned.winner.name,
            status=Status.MEASURED,
            checked=True,
            detail=None if tuned.winner.serves_key else f"only where {' and '.join(tuned.winner.requires)}",
            **tuned.winner.model_dump(include={"tunable", "params", "time_us", "spread"}),
        )
        for tuned in listings.tuned_keys(connection, version, device, page)
    ]


def measurements(
    connection: sa.Connection, kernel_set: KernelSet, ranking: messages.Ranking, page: listings.Page
) -> list[ExportedResult]:
    """Those of the tune behind the ranking."""
    query = sa.select(MeasurementRow).where(MeasurementRow.job == ranking.job).order_by(MeasurementRow.position)
    results = []
    for row in connection.execute(page.of(query)):
        # A family, such as `gemm[BM=64,*]`, stands for candidates that were skipped or never reached.
        candidate = kernel_set.candidates.planned.get(row.candidate) or kernel_set.candidates[row.candidate]
        outcome = Outcome(row.candidate, Status(row.status), row.seconds, row.spread, (), row.checked, row.detail)
        results.append(
            ExportedResult(
                device=ranking.device,
                key=ranking.key,
                candidate=candidate.name,
                tunable=candidate.kernel.name,
                params=candidate.params,
                samples_us=[seconds * 1e6 for seconds in row.samples],
                **messages.CandidateResult.of(outcome).model_dump(exclude={"name", "samples"}),
            )
        )
    return results


def published_measurements(
    connection: sa.Connection, ranking: messages.Ranking, page: listings.Page
) -> list[ExportedResult]:
    """A client sends no samples."""
    result = published.read(connection, Address(ranking.version, ranking.device, ranking.key))
    where = {"device": ranking.device, "key": ranking.key, "params": {}}
    return [
        ExportedResult(**where, candidate=each.name, tunable=each.name, **each.model_dump(exclude={"name", "samples"}))
        for each in (result.candidates if result else [])[page.offset : page.offset + page.limit]
    ]
