"""What a key's page shows: its ranking, where that came from, and its rejections."""

from typing import Any

import sqlalchemy as sa

from shapetune.server.dashboard.paging import page_of
from shapetune.server.service.names import Place
from shapetune.server.store import checks, winners


def ranking_view(connection: sa.Connection, place: Place, key: str, page: int, others_page: int) -> dict[str, Any]:
    """`others` are the candidates of a client's tune that are not ranked. A worker's tune has a page of its own."""
    stored = winners.read(connection, address := place.address(key))
    ranking, publication = (stored.ranking, stored.publication) if stored else ([], None)
    ranked = {entry.name for entry in ranking}
    others = [candidate for candidate in publication.candidates if candidate.name not in ranked] if publication else []
    return {
        "place": place,
        "key": address.key,
        "stored": stored,
        "ranking": page_of(ranking, page),
        "publication": publication,
        "others": page_of(others, others_page),
        "rejections": checks.rejections_at(connection, address),
    }
