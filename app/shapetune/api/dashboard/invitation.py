"""What `serve` prints about the dashboard."""

from sqlalchemy.exc import OperationalError

from shapetune.api.dashboard.sessions import LINK_MINUTES, Sessions
from shapetune.api.parts import Parts


def invitation(parts: Parts, url: str) -> str:
    try:
        link = Sessions(parts.engine, parts.access).link(url)
    except OperationalError:  # a full disk, which is no reason not to serve what is stored
        return f"Dashboard: {url}/\n"
    return f"Dashboard (the link works once, within {LINK_MINUTES} minutes): {link}\n"
