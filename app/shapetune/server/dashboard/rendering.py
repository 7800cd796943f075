"""From a template to a response. Every address is made here, so that each has a proxy's path prefix."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from shapetune.protocol import messages
from shapetune.server.api.access import who
from shapetune.server.api.forwarded import route_path
from shapetune.server.dashboard import quantities
from shapetune.server.dashboard.forms import NEEDED
from shapetune.server.store.jobs import Priority
from shapetune.tuning.outcome import gist

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= quantities.FILTERS | {"gist": gist}
_TEMPLATES.globals |= {"ACTIVE": messages.ACTIVE, "Priority": Priority}


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    grant, path, query = who(request.scope), route_path(request.scope), dict(request.query_params)
    text = _TEMPLATES.get_template(template).render(
        grant=grant,
        may=lambda action: grant.allows(NEEDED[action]),
        has_session=bool(request.state.session),
        link=lambda *parts, **fields: _address(request, parts, fields),
        here=lambda changes: _address(request, [path], query | changes),
        path=path,
        status=HTTPStatus(status),
        **values,
    )
    return HTMLResponse(text.encode(errors="replace"), status)


def redirect(request: Request, *parts: str, **query: str | None) -> RedirectResponse:
    return RedirectResponse(_address(request, parts, query), 303)


def _address(request: Request, parts: Sequence[str], query: Mapping[str, Any]) -> str:
    """The path's `parts` are joined with slashes. Fields of the query that are None are left out."""
    path = quote(request.scope["root_path"] + "/".join(parts))
    fields = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(fields)}" if fields else path
