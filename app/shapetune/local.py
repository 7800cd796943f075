"""Where a service on this machine keeps its data, and how the SDK and the CLI find it there."""

import os
from contextlib import suppress
from pathlib import Path

DEFAULT_PORT = 8700


def default_data_folder() -> Path:
    if folder := os.environ.get("SHAPETUNE_DATA"):
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "shapetune")


def cache_folder() -> Path:
    if folder := os.environ.get("SHAPETUNE_CACHE"):
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shapetune")


def token_file(data: Path) -> Path:
    return data / "token"


def health_file(data: Path) -> Path:
    """A healthy `serve` or `worker` keeps touching it."""
    return data / "healthy"


def _notice_file() -> Path:
    """Names the address and data folder of the service that this user started last."""
    return default_data_folder() / "service"


def announce(url: str, data: Path) -> None:
    with suppress(OSError):  # a service account may have no home
        _notice_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _notice_file().write_text(f"{url}\n{data}")


def withdraw(url: str) -> None:
    with suppress(OSError):
        if _announced()[0] == url:
            _notice_file().unlink()


def has_service() -> bool:
    return bool(os.environ.get("SHAPETUNE_URL")) or _notice_file().exists()


def service_url() -> str:
    return os.environ.get("SHAPETUNE_URL") or _announced()[0]


def service_token(on_this_machine: bool) -> str | None:
    """The token on disk is never offered to another host."""
    if token := os.environ.get("SHAPETUNE_TOKEN", "").strip():
        return token
    with suppress(OSError):
        return token_file(_announced()[1]).read_text().strip() if on_this_machine else None
    return None


def _announced() -> tuple[str, Path]:
    with suppress(OSError):
        url, _, data = _notice_file().read_text().partition("\n")
        return url, Path(data)
    return f"http://127.0.0.1:{DEFAULT_PORT}", default_data_folder()
