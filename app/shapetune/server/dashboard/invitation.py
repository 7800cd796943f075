"""What `serve` prints about the dashboard."""

import sys
from contextlib import suppress

from sqlalchemy.exc import OperationalError

from shapetune.server.api.state import AppState
from shapetune.server.dashboard.sessions import LINK_MINUTES, Sessions


def invitation(app_state: AppState, url: str) -> str:
    """Only a terminal gets a link that signs in. A file or a pipe is a log, which others may read."""
    if sys.stdout.isatty():
        with suppress(OperationalError):  # a full disk, which is no reason not to serve what is stored
            link = Sessions(app_state.engine, app_state.access).link(url)
            return f"Dashboard (the link works once, within {LINK_MINUTES} minutes): {link}\n"
    return f"Dashboard (sign in with a token): {url}/\n"
