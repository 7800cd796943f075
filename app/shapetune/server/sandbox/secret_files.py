"""The files that children must not read, even where they lie in a folder that children may."""

import os
import tempfile
from pathlib import Path
from urllib.parse import parse_qsl

from shapetune import local
from shapetune.server.settings import Settings

_VARIABLES = ("PGPASSFILE", "PGSERVICEFILE", "PGSYSCONFDIR", "PGSSLKEY", "PGDATA", "SHAPETUNE_LOCKS")
_PARAMETERS = ("passfile", "sslkey")
_IN_THE_HOME = ("~/.pgpass", "~/.pg_service.conf", "~/.postgresql")


def secret_files(settings: Settings) -> list[Path]:
    """Besides the data folder. The temporary folder holds the sources that other children are compiling."""
    named = [os.environ.get(variable) for variable in _VARIABLES]
    named += [value for name, value in parse_qsl(settings.database_url.partition("?")[2]) if name in _PARAMETERS]
    named += [*map(os.path.expanduser, _IN_THE_HOME), tempfile.gettempdir()]
    ours = [local.default_data_folder(), local.cache_folder(), *settings.database_files]
    return [*ours, *(Path(name).absolute() for name in named if name)]
