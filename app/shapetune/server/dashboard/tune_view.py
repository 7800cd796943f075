"""What a tune's page shows."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.dashboard.charts import roofline, search_chart
from shapetune.server.dashboard.paging import paged
from shapetune.server.dashboard.tune_form import fields_of
from shapetune.server.service.names import NameResolver
from shapetune.server.store import checks, dashboard, jobs, records, winners
from shapetune.spec.problem import Problem


def form_of(problem: Problem) -> dict[str, str]:
    """The fields of the form that tunes this shape."""
    return fields_of(problem.values) | ({"warm": "on"} if problem.device.kind == "cuda" and not problem.cold else {})


def tune_view(connection: sa.Connection, resolver: NameResolver, name: str, pages: Mapping[str, int]) -> dict[str, Any]:
    """`pages` has a page number for each part of the candidates: `timed`, `failed` and `untimed`."""
    job = jobs.row_of(connection, name)
    if job is None:
        raise RequestError(Code.NOT_FOUND, "", f"there is no job {name!r}; it may have been pruned")
    winner = records.load(records.RankingEntry, job.winner) if job.winner else None
    statuses, totals = Counter[str](), Counter[str]()
    for row in dashboard.tally(connection, name):
        statuses[row.status] += row.candidates
        totals[row.part] += row.candidates
    first = winner.name if winner else None
    problem = resolver.problem_of_job(connection, job)
    tried = statuses.total() - statuses["unmeasured"] - statuses["skipped"]
    rejections = checks.rejections_at(connection, job.address)
    return {
        "job": job,
        "winner": winner,
        "typed": form_of(problem),
        "stored": winners.read(connection, job.address),
        "rejections": rejections,
        "is_rejected": any(rejection.candidate == first for rejection in rejections),
        "statuses": statuses,
        "parts": {
            part: paged(partial(dashboard.candidates, connection, name, part, first), page, totals[part])
            for part, page in pages.items()
            if totals[part] and part != "untimed"
        },
        "untimed": totals["untimed"],
        "reasons": paged(partial(dashboard.reasons_untimed, connection, name), pages["untimed"]),
        "roofline": roofline(problem, winner.time_us * 1e-6) if winner and winner.time_us else None,
        "search": messages.Searched(**job.search) if job.search else None,
        "search_chart": search_chart(connection, name, tried) if job.search else None,
    }
