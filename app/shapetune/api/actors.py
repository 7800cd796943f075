"""Who is behind a request, for the record of changes."""

from fastapi import Request

from shapetune.api.access import who
from shapetune.store.changes import Actor


def actor_of(request: Request) -> Actor:
    """The token's name is known. What follows it in brackets is the `From` header, which anyone can write."""
    grant = who(request.scope)
    claim = "".join(filter(str.isprintable, request.headers.get("from", "")[:100]))
    return Actor(grant.id, (grant.name or grant.id) + f" ({claim})" * bool(claim))
