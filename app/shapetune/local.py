"""Where a service on this machine keeps its data, and how the SDK and the CLI find it there.

Anyone can take a port that a service has left. So a service also listens on a Unix socket, where a client can ask the
kernel whose process it has reached. The socket's name is abstract: it needs no file, so any data folder will do.
Only Linux has such sockets, and only Linux runs a service, so elsewhere there is never a notice to follow.
"""

import json
import os
import socket
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

DEFAULT_PORT = 8700
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
SOCKET_DOMAIN = ".socket.invalid"  # http://NAME.socket.invalid stands for a socket, and no resolver answers for it
_STOPPED_SECONDS = 86400  # for how long a service that has stopped is taken to be coming back


def default_data_folder() -> Path:
    return _user_folder("DATA")


def cache_folder() -> Path:
    return _user_folder("CACHE")


def _user_folder(kind: Literal["DATA", "CACHE"]) -> Path:
    if folder := os.environ.get(f"SHAPETUNE_{kind}"):
        return Path(folder).expanduser()
    if folder := os.environ.get(f"XDG_{kind}_HOME"):  # platformdirs ignores a relative one, and a store may be there
        return Path(folder, "shapetune")
    import platformdirs  # slow to import, for a health check

    folders = platformdirs.PlatformDirs("shapetune", appauthor=False)
    return folders.user_data_path if kind == "DATA" else folders.user_cache_path


def token_file(data: Path) -> Path:
    return data / "token"


def health_file(data: Path) -> Path:
    """A healthy `serve` or `worker` keeps touching it."""
    return data / "healthy"


class Notice(NamedTuple):
    """What `serve` writes down for the clients on its machine."""

    url: str
    data: str
    store: str  # in words
    socket: str
    stopped: bool = False  # one that was killed could not say so
    owner: int | None = None  # of the notice's file

    @property
    def is_live(self) -> bool:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            probe.connect(socket_address(self.socket))
            return is_trusted(probe, self.owner)
        return False

    def token(self) -> str | None:
        with suppress(OSError):
            return token_file(Path(self.data)).read_text().strip()
        return None


def socket_address(name: str) -> str:
    return f"\0shapetune-{name}"


def is_trusted(connection: socket.socket, owner: int | None) -> bool:
    """Whether the process at the other end is this user's, or the `owner`'s."""
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return user in (os.geteuid(), owner)


def announce(notice: Notice) -> None:
    """In the user's own folder, and in the service's for clients whose `SHAPETUNE_DATA` names it."""
    from shapetune.disk import atomic_write  # a health check has no time for its imports

    for data in {default_data_folder(), Path(notice.data)}:
        folder = _notice_folder(data)
        with suppress(OSError):  # a service account may have no home
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(folder / f"{notice.socket}.json", mode=0o666) as draft:
                draft.write_text(json.dumps(notice._asdict()))
            for path, other in _read_notices(folder):
                if not (notice.stopped or other.is_live):
                    path.unlink(missing_ok=True)


def notices() -> list[Notice]:
    """The services that have run here of late, the latest to start or stop first."""
    found = []
    for path, notice in _read_notices(_notice_folder(default_data_folder())):
        with suppress(OSError):
            age = time.time() - path.stat().st_mtime
            found += [] if notice.stopped and age > _STOPPED_SECONDS else [(age, notice)]
    return [notice for _, notice in sorted(found)]


def has_service() -> bool:
    return bool(os.environ.get("SHAPETUNE_URL")) or any(not notice.stopped for notice in notices())


def _notice_folder(data: Path) -> Path:
    return data / "services" / socket.gethostname()  # hosts may share a home


def _read_notices(folder: Path) -> list[tuple[Path, Notice]]:
    found = []
    for path in folder.glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            found.append((path, Notice(**json.loads(path.read_text()) | {"owner": path.stat().st_uid})))
    return found
