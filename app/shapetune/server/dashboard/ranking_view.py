"""What a key's page shows: its ranking, where that came from, and its rejections."""

from typing import Any

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.dashboard.paging import page_of
from shapetune.server.service.names import Place
from shapetune.server.store import checks, published, winners


def ranking_view(connection: sa.Connection, place: Place, key: str, page: int, others_page: int) -> dict[str, Any]:
    """`others` are the candidates of a client's tune that are not ranked. A worker's tune has a page of its own."""
    stored = winners.read(connection, address := place.address(key))
    ranking, publication = (stored.ranking, stored.publication) if stored else ([], None)
    result = messages.Published(**publication, ranking=ranking) if publication else None
    ranked = {entry.name for entry in ranking}
    others = [candidate for candidate in result.candidates if candidate.name not in ranked] if result else []
    return {
        "place": place,
        "key": address.key,
        "stored": stored,
        "ranking": page_of(ranking, page),
        "result": result,
        "publisher": published.publisher(publication),
        "others": page_of(others, others_page),
        "rejections": checks.rejections_at(connection, address),
    }
