"""The service's token."""

import os
import secrets
import tempfile
from contextlib import suppress

from shapetune import local
from shapetune.server.settings import Settings


def service_token(settings: Settings) -> str:
    """The configured one, or else the one in the data folder, made on first use for its owner's eyes only."""
    if settings.token and (token := settings.token.get_secret_value().strip()):
        return token
    path = local.token_file(settings.data)
    if not path.exists():
        # Linked into place whole, so that services starting together agree on one.
        with tempfile.NamedTemporaryFile("w", dir=settings.data) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    if token := path.read_text().strip():
        return token
    raise ValueError(f"{path} is empty; delete it, and a new token is made")
