"""From a template to a response."""

from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from shapetune import messages
from shapetune.api.access import who
from shapetune.api.dashboard import quantities
from shapetune.api.dashboard.forms import proof_of
from shapetune.store.jobs import Priority
from shapetune.tuning.outcome import gist


def _link(path: str, query: dict[str, Any] | None = None, **more: Any) -> str:
    """Fields that are None are left out."""
    fields = {name: value for name, value in ((query or {}) | more).items() if value is not None}
    return f"{path}?{urlencode(fields)}" if fields else path


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= quantities.FILTERS | {"gist": gist}
_TEMPLATES.globals |= {"link": _link, "ACTIVE": messages.ACTIVE, "Priority": Priority}


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    session, path, query = request.state.session, request.scope["path"], dict(request.query_params)
    text = _TEMPLATES.get_template(template).render(
        grant=who(request.scope),
        proof=proof_of(session) if session else None,
        here=lambda changes: _link(path, query | changes),
        path=path,
        status=HTTPStatus(status),
        **values,
    )
    return HTMLResponse(text.encode(errors="replace"), status)
