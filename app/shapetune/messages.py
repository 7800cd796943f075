"""What travels over HTTP, for the API and the SDK alike. Replies may gain fields, so clients ignore extras."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt

from shapetune.spec.properties import Kind
from shapetune.tuning.outcome import Outcome, Status

MAX_WAIT = 300
JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]
ACTIVE: tuple[JobStatus, ...] = ("queued", "running")
Checked = Literal["reference", "agreement", "none"]
Cache = Literal["cold", "warm"]
Word = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f]*$")]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Input(_Request):
    shape: list[StrictInt] = Field(max_length=16)
    dtype: Word | None = Field(None, description="Left out: the set's own dtype for this array, or float32.")


class TuneRequest(_Request):
    set: Word
    inputs: dict[Word, Input] = Field({}, max_length=64, description="Enough to bind every dimension and dtype.")
    scalars: dict[Word, bool | StrictInt | Annotated[float, Field(strict=True)]] = Field({}, max_length=64)
    device: Word | None = Field(None, description="A device id, a hardware id, `cuda` or `cpu`.")
    version: Word | None = Field(None, description="Left out: the set's current version.")
    cache: Cache | None = Field(None, description="Left out: cold on a GPU, warm on the CPU.")
    wait: float = Field(30, ge=0, le=MAX_WAIT, description="The most seconds to hold the reply.")
    force: bool = Field(False, description="Tune again, even if there is a winner.")
    own_build: bool = Field(False, description="Add the values that the set's `defines` use to the key.")


class _Reply(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Build(_Reply):
    """The code that was checked. `GET /v1/binaries/{digest}` has it."""

    digest: str = Field(description="Its SHA-256.")
    symbols: list[str]
    unit: str = Field(description="Identifies the source and macros that it was compiled from.")
    alignment: int = Field(description="It is known to be right on arrays aligned to this many bytes.")


class Winner(_Reply):
    """A checked candidate."""

    name: str
    tunable: str
    params: dict[str, Any]
    time_us: float
    spread: float | None = Field(None, description="Its samples' interquartile range over their median.")
    roofline: float | None = Field(None, description="The ideal time of the set's bounds over its time.")
    speedup: float | None = Field(None, description="The best baseline's time over its time.")
    optimization_factor: int | None = Field(None, description="How many elements it packs into one, if it packs.")
    requires: list[str] = []
    serves_key: bool = Field(True, description="Whether `requires` holds for every shape of the key.")
    build: Build | None = Field(None, description="Null for a Python candidate.")

    @classmethod
    def of(cls, outcome: Outcome, **fields: Any) -> "Winner":
        result = CandidateResult.of(outcome)
        return cls(name=result.name, time_us=result.time_us or 0, spread=result.spread, **fields)


class CandidateResult(_Reply):
    name: str
    status: Status
    time_us: float | None = None
    samples: int = 0
    spread: float | None = None
    checked: bool = False
    detail: str | None = None

    @classmethod
    def of(cls, outcome: Outcome) -> "CandidateResult":
        return cls(
            name=outcome.name,
            status=outcome.status,
            time_us=outcome.seconds and float(f"{outcome.seconds * 1e6:.5g}"),
            samples=len(outcome.samples),
            spread=outcome.spread and round(outcome.spread, 4),
            checked=outcome.checked,
            detail=outcome.detail,
        )


class Progress(_Reply):
    entered: int = Field(description="Candidates that the race has reached.")
    planned: int


class Timings(_Reply):
    """Where a tune's seconds went."""

    total: float
    compiling: float = Field(description="Spent waiting for compilers.")
    running: float = Field(description="Spent making inputs, timing and checking.")
    compiled: int = Field(description="Kernels that were not in the binary cache.")


class Job(_Reply):
    job: str
    status: JobStatus
    cached: bool
    set: str
    version: str
    device: str
    key: str
    cache: Cache
    checked: Checked = "reference"
    winner: Winner | None = None
    candidates: list[CandidateResult] = []
    detail: str | None = None
    progress: Progress | None = None
    timings: Timings | None = None


class Ranking(_Reply):
    set: str
    version: str
    device: str
    key: str
    job: str
    cache: Cache
    checked: Checked = "reference"
    timed_at: dict[str, Any] = Field(description="The dimensions, dtypes and scalars of the timed shape.")
    winner: Winner | None = Field(description="Null if each entry serves only some shapes of the key.")
    ranking: list[Winner]


class Plan(_Reply):
    key: str
    baselines: list[str]
    rounds: list[list[str]]


class Registration(_Reply):
    name: str
    version: str
    candidates: int


class StoredSet(_Reply):
    name: str
    version: str
    document: dict[str, Any]


class Device(_Reply):
    id: str
    kind: Kind
    name: str
    hardware: str
    toolchain: dict[str, str]
    properties: dict[str, Any]
    workers: int = Field(description="How many are alive.")
    confined: bool = Field(description="Whether all of them confine the code that they run.")
    refusal: str | None = Field(None, description="Why none of them runs uploaded code, if none does.")


def pick_toolchain(devices: list[Device]) -> Device:
    """Among one model's devices, as listed: a steady choice of the living, else the last one started."""
    return min((device for device in devices if device.workers), key=lambda device: device.id, default=devices[0])


class Subject(_Request):
    """What an in-process tune's result belongs to. `device` is a hardware id."""

    set: Word
    version: Word
    device: Word
    key: str = Field(max_length=4000, pattern=r"^[^\x00]*$")


class Published(_Reply):
    """The result of a tune in some client's process: names and numbers, never code."""

    model_config = ConfigDict(allow_inf_nan=False)

    origin: Word = Field(description="The host and process that tuned it, by its own account.")
    checked: Checked
    ranking: list[Winner] = Field(min_length=1, max_length=10_000)
    candidates: list[CandidateResult] = Field([], max_length=10_000)

    @property
    def winner(self) -> Winner:
        return self.ranking[0]


class LeaseRequest(Subject):
    holder: Word = Field(description="Any name that no other process uses. Asking again renews the lease.")
    release: bool = Field(False, description="Give the lease up without a result.")


class Lease(_Reply):
    """With no `result` and not `granted`, another process is tuning: ask again soon."""

    result: Published | None = None
    granted: bool = False
    seconds: float = Field(0, description="How long the lease lasts unless it is renewed.")


class Publication(Subject):
    result: Published


class Error(_Reply):
    detail: str
