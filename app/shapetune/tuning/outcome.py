"""What became of a candidate."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    MEASURED = "measured"
    ELIMINATED = "eliminated"
    UNMEASURED = "unmeasured"
    SKIPPED = "skipped"
    COMPILE_ERROR = "compile_error"
    RUNTIME_ERROR = "runtime_error"
    TIMEOUT = "timeout"
    WRONG_RESULT = "wrong_result"

    @property
    def failed(self) -> bool:
        return self not in (Status.MEASURED, Status.ELIMINATED, Status.UNMEASURED, Status.SKIPPED)


class Rejection(Exception):
    """A candidate is out, through its own fault."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail


@dataclass(frozen=True)
class Sample:
    """One timing. A run that was `stopped` at its cutoff would have taken longer than `seconds`."""

    seconds: float
    stopped: bool = False


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Status
    seconds: float | None = None
    spread: float | None = None
    samples: tuple[float, ...] = ()
    checked: bool = False
    detail: str | None = None


def gist(detail: str) -> str:
    """The one line of a log that says most."""
    lines = detail.splitlines() or [""]
    return next((line for line in lines if "error" in line.lower()), lines[0])[:300]
