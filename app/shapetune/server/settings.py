"""A service's settings. Each can come from the environment: `data` from `SHAPETUNE_DATA`, and so on."""

import re
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from shapetune import local
from shapetune.devices.discovery import GPU_NAME

_DEVICE = f"(cpu|{GPU_NAME})"
MAX_SEARCH_SECONDS = 3600.0


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SHAPETUNE_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(local.DEFAULT_PORT, ge=0, le=65535)
    root_path: str = Field("", pattern=r"^(/[\w.~-]+)*/?$")
    data: Path = Field(default_factory=local.default_data_folder, validate_default=True)
    database: str | None = None
    token: SecretStr | None = None
    devices: str = "all"
    unconfined: bool = False
    binary_cache_bytes: int = Field(2**31, gt=0)
    answer_cache_bytes: int = Field(56 * 2**20, gt=0)
    max_queued_jobs: int = Field(20_000, gt=0)
    max_published_bytes: int = Field(2**28, gt=0)
    max_search_seconds: float = Field(MAX_SEARCH_SECONDS, gt=0, le=7 * 86400)
    worker_wait_seconds: float = Field(86400, gt=0, allow_inf_nan=False)
    owner: str | None = Field(None, pattern=r"^[0-9a-f]{32}$")  # an embedded service's id: see store/owners.py
    search_seed: int | None = Field(None, ge=0)
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("data")
    @classmethod
    def _absolute(cls, data: Path) -> Path:
        return data.expanduser().resolve()

    @field_validator("devices")
    @classmethod
    def _names_devices(cls, devices: str) -> str:
        if not re.fullmatch(f"all|none|{_DEVICE}(,{_DEVICE})*", devices := devices.replace(" ", "")):
            raise ValueError("expected all, or a list of cpu, cuda, GPUs' numbers and GPUs' ids, such as cpu,cuda:2")
        return devices

    def make_data_folder(self) -> None:
        try:
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"cannot use {error.filename} as the data folder: {error.strerror}") from None

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{quote(str(self.data))}/shapetune.db"

    @property
    def database_files(self) -> list[Path]:
        file = re.fullmatch(r"sqlite[^:]*:///([^?]+).*", self.database_url)
        return [Path(unquote(file[1]) + suffix).resolve() for suffix in ("", "-wal", "-shm")] if file else []
