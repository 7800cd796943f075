"""The service's token."""

import os
import secrets
from contextlib import suppress

from shapetune import local
from shapetune.disk import atomic_write
from shapetune.server.settings import Settings


def service_token(settings: Settings) -> str:
    """The configured one, or else the one in the data folder, made on first use for its owner's eyes only."""
    if settings.token and (token := settings.token.get_secret_value().strip()):
        return token
    path = local.token_file(settings.data)
    if not path.exists():
        # It replaces none, so that services starting together agree on one.
        with suppress(FileExistsError), atomic_write(path, replace=False) as draft, draft.open("w") as file:
            print(secrets.token_urlsafe(32), file=file, flush=True)
            os.fsync(file.fileno())
    if token := path.read_text().strip():
        return token
    raise ValueError(f"{path} is empty; delete it, and a new token is made")
