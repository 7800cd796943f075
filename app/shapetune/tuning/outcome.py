"""What became of a candidate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

_REASONS_GIVEN = 4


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
    # A linker names what is missing in a line that does not say "error", and then only that it failed.
    telling = (line for line in lines if "error" in line.lower() or "undefined reference" in line)
    return next(telling, lines[0])[:300]


def why_all_failed(outcomes: Sequence[Outcome]) -> str:
    failures = [outcome for outcome in outcomes if outcome.status.failed]
    if not failures:
        skips = list(dict.fromkeys(o.detail for o in outcomes if o.status is Status.SKIPPED and o.detail))
        return "; ".join(["no candidate serves this shape on this device", *skips[:_REASONS_GIVEN]])
    counts = ", ".join(f"{count} {status}" for status, count in Counter(f.status for f in failures).items())
    reasons = "; ".join(f"{failure.name}: {gist(failure.detail or '')}" for failure in failures[:_REASONS_GIVEN])
    return f"every candidate failed ({counts}); {reasons}"
