"""What travels over HTTP, for the API and the SDK alike. Replies may gain fields, so clients ignore extras."""

import hashlib
import json
import math
import re
from itertools import accumulate
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, ConfigDict, Field, StrictFloat, StrictInt, computed_field, model_validator

from shapetune.error_codes import Code
from shapetune.spec.errors import SpecError
from shapetune.spec.properties import Kind
from shapetune.spec.strict import FailFastModel, StrictModel, expecting
from shapetune.tuning.exploration import Stop
from shapetune.tuning.outcome import Outcome, Status

MAX_WAIT = 300
MAX_SWEEP = 10_000
MAX_EVALUATIONS = 100_000
MAX_CHECKS = 256
MAX_SIGNATURE = 2000
MAX_RESULT_BYTES = 2**20
MAX_DATA_BYTES = 2 * 2**30
JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]
ACTIVE: tuple[JobStatus, ...] = ("queued", "running")
Checked = Literal["reference", "agreement", "partial", "none"]
Cache = Literal["cold", "warm"]
Word = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f]*$")]
KeyText = Annotated[str, Field(max_length=4000, pattern=r"^[^\x00]*$")]
ShapeText = Annotated[str, Field(max_length=4000)]
Action = Literal["register", "stage", "rollback", "pin", "unpin", "invalidate", "retune", "reject"]
SetKind = Literal["registered", "functions"]  # Triton kernels count as functions
Scope = Literal["read", "tune", "publish"]
_Scalar = Annotated[bool | StrictInt | StrictFloat, expecting("a finite number")]
_ShapeValue = Annotated[bool | StrictInt | StrictFloat | Word, expecting("a finite number or a dtype")]
_DIGEST_BYTES = 28  # in JSON, with the commas
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Where(NamedTuple):
    """Left out: the default device, and the set's current version."""

    device: str | None = None
    version: str | None = None


class Input(StrictModel):
    shape: list[StrictInt] = Field(max_length=16)
    dtype: Word | None = Field(None, description="Left out: the set's own dtype for this array, or float32.")
    strides: list[StrictInt] | None = Field(None, max_length=16, description="In elements. Left out: row-major.")


class Budget(StrictModel):
    """The most that searches may spend on one tune. With neither limit given, 60 seconds."""

    seconds: float | None = Field(None, gt=0, le=7 * 86400)
    evaluations: StrictInt | None = Field(None, ge=1, le=MAX_EVALUATIONS)
    stop_early: bool = Field(True, description="Stop once the gains dry up.")


def _budget(value: object) -> object:
    # Not a plain union, whose errors would speak of both alternatives.
    if isinstance(value, str) and value != "exhaustive":
        raise ValueError('expected "exhaustive", or an object with seconds or evaluations')
    return value if value is None or isinstance(value, str) else Budget.model_validate(value)


BudgetChoice = Budget | Literal["exhaustive"] | None


class Order(StrictModel):
    """What a tune and a sweep both say."""

    set: Word
    device: Word | None = Field(None, description="A device id, a hardware id, `cuda` or `cpu`.")
    version: Word | None = Field(None, description="Left out: the set's current version.")
    cache: Cache | None = Field(None, description="Left out: cold on a GPU, warm on the CPU.")
    force: bool = Field(False, description="Tune again, even if there is a winner.")
    budget: Annotated[BudgetChoice, BeforeValidator(_budget)] = Field(
        None, description="For rounds too big to race whole."
    )


class TuneRequest(Order):
    inputs: dict[Word, Input] = Field({}, max_length=64, description="Enough to bind every dimension and dtype.")
    scalars: dict[Word, _Scalar] = Field({}, max_length=64)
    wait: float = Field(30, ge=0, le=MAX_WAIT, description="The most seconds to hold the reply.")
    check_provisional: bool = Field(False, description="Have a worker check `provisional`, ahead of other jobs.")
    own_build: bool = Field(False, description="Add the values that the set's `defines` use to the key.")


class DataRequest(TuneRequest):
    """The first line of a body that goes on with arrays."""

    data: list[Word] = Field(min_length=1, max_length=64, description="The arrays that follow, in their order.")


def too_much_data(size: int) -> str:
    return f"the arrays take {size:,} bytes, and one tune may be sent {MAX_DATA_BYTES >> 30} GiB"


Setting = Annotated[
    bool | StrictInt | StrictFloat | Word | Input,
    expecting("a finite number, a dtype, or an array's shape of whole numbers with its dtype"),
]


class SweepRequest(Order):
    """Each of `shapes`, at each point of `grid`. Names are dimensions, dtype variables, scalars or arrays."""

    shapes: list[Annotated[dict[Word, Setting], Field(max_length=64)]] = Field([], max_length=MAX_SWEEP)
    grid: dict[Word, Annotated[list[Setting], Field(min_length=1, max_length=MAX_SWEEP)]] = Field({}, max_length=64)
    missed: bool = Field(False, description="Add the keys that were asked for and have no winner.")
    tuned_in: Word | None = Field(None, description="Add the shapes that this version's keys were timed at.")
    keys: list[KeyText] | None = Field(None, max_length=MAX_SWEEP, description="Of `tuned_in`, only these.")


class _Reply(FailFastModel):
    """`model_validate` also makes one from any object with its fields, such as a record of the store."""

    model_config = ConfigDict(frozen=True, defer_build=True, from_attributes=True)


class Build(_Reply):
    """The code that was checked. `GET /v1/binaries/{digest}` has it."""

    digest: str = Field(description="Its SHA-256.")
    symbols: list[str]
    unit: str = Field(description="Identifies the source and macros that it was compiled from.")
    alignment: int = Field(description="It is known to be right on arrays aligned to this many bytes.")
    reference: "Build | None" = Field(None, description="The set's reference, if that is compiled for the device.")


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
    requires: list[str] = Field([])
    serves_key: bool = Field(True, description="Whether `requires` holds for every shape of the key.")
    pinned: bool = Field(False, description="Someone chose it, so it may not be the fastest.")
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


class Provisional(_Reply):
    """What won before an upgrade or at a nearby key, or is predicted to win. It serves this shape, and has not been
    raced here."""

    name: str
    tunable: str
    params: dict[str, Any]
    from_key: str = Field(description="Where it won. If it is `predicted`, only the nearest tuned key.")
    predicted: bool = Field(False, description="Whether the model of the set's earlier tunes chose it.")
    from_device: str | None = Field(None, description="Set if it won with another toolchain.")
    from_version: str | None = Field(None, description="Set if it won in the version before this one.")
    checked: bool = Field(False, description="Whether it has passed, at this shape, all that a winner must.")
    build: Build | None = Field(None, description="Null for a Python candidate, and until it is checked.")


class Progress(_Reply):
    entered: int = Field(description="Candidates that the race has reached.")
    planned: int = Field(description="The most that it may reach.")
    best: CandidateResult | None = Field(None, description="The fastest so far that has matched the reference.")


class Searched(_Reply):
    """How much was seen of the rounds that were too big to race whole."""

    evaluated: int
    candidates: int = Field(description="Those that serve the shape: an estimate, unless `exact`.")
    exact: bool
    seconds: float
    earlier_tunes: int = Field(description="How many it learned from.")
    stopped: Stop | None = Field(None, description="Why it ended.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share(self) -> float:
        return self.evaluated / max(self.candidates, self.evaluated, 1)


class Shortlisted(_Reply):
    """A tune timed only the candidates that the model of the set's earlier tunes thought worth it."""

    timed: int = Field(description="How many were on the shortlist. Baselines are timed as well.")
    candidates: int = Field(description="How many it was chosen from.")
    loss: float = Field(description="The mean slowdown, as a share, of such shortlists' winners in the full races.")
    full_races: int = Field(description="How many of the set's full races on this device that was measured on.")


class Timings(_Reply):
    """Where a tune's seconds went."""

    total: float
    compiling: float = Field(description="Spent waiting for compilers.")
    running: float = Field(description="Spent making inputs, timing and checking.")
    compiled: int = Field(description="Kernels that were not in the binary cache.")


class Rejected(_Reply):
    """A candidate that was wrong on some caller's own data, and is served no more at that key."""

    candidate: str
    signature: str = Field(description="The call's shapes, dtypes and scalars. Never data.")
    detail: str | None = None
    at: float
    job: str | None = Field(None, description="The job that was queued to tune the key again, if one was.")

    @property
    def reason(self) -> str:
        return f"wrong on a caller's data at {self.signature}" + (f": {self.detail}" if self.detail else "")

    @property
    def summary(self) -> str:
        return f"{self.candidate} was {self.reason}"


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
    provisional: Provisional | None = Field(None, description="Only while the job is queued or running.")
    search: Searched | None = None
    shortlist: Shortlisted | None = None
    candidates: list[CandidateResult] = Field([])
    detail: str | None = None
    progress: Progress | None = None
    timings: Timings | None = None
    has_data: bool = Field(False, description="Whether it times and checks on arrays that its caller sent.")
    asked_by: str | None = Field(None, description="The name of the token that asked.")
    rejections: list[Rejected] = Field([], description="Those of its key, also from after the job ended.")


class Publisher(_Reply):
    """Who stored the result of a tune that ran in a client's process."""

    who: str | None = Field(description="The token's name, and in brackets whom the client says it is.")
    token: str | None = Field(description="Its id. Like `who`, null for a result from before 0.3.0.")
    origin: str = Field(description="The host and process that tuned it, by its own account.")


class Ranking(_Reply):
    set: str
    version: str
    device: str
    key: str
    job: str | None = Field(description="Null for a result that a client published.")
    publisher: Publisher | None = None
    cache: Cache
    checked: Checked = "reference"
    timed_at: dict[str, Any] = Field(description="The dimensions, dtypes and scalars of the timed shape.")
    winner: Winner | None = Field(description="Null if each entry serves only some shapes of the key.")
    ranking: list[Winner]
    search: Searched | None = None
    shortlist: Shortlisted | None = None


class Swept(_Reply):
    """One shape of a sweep."""

    key: str
    shape: dict[str, Any]
    job: str
    status: JobStatus
    cached: bool
    winner: Winner | None = None
    detail: str | None = None


class Sweep(_Reply):
    sweep: str
    status: Literal["running", "done", "cancelled"] = Field(description="`done` once every job has ended, even badly.")
    set: str
    version: str
    device: str
    total: int = Field(description="Shapes that one job answers count once.")
    counts: dict[JobStatus, int]
    skipped: int = Field(description="Points of the grid that the set's `requires` rules out.")
    detail: str | None = None


class Miss(_Reply):
    """A key that was asked for, and has no winner in the set's current version."""

    key: str
    count: int
    shape: dict[str, Any] | None = Field(description="What a sweep would tune. Null if the key does not tell.")


class Plan(_Reply):
    key: str
    baselines: list[str]
    rounds: list[list[str]]
    device: str = ""
    shape: dict[str, Any] = Field({}, description="The dimensions, dtypes and scalars.")
    groups: dict[str, int] = Field({}, description="Each group's priority for this key.")
    searched: list[bool] = Field([], description="For each round, whether it may be too big to race whole.")
    skipped: dict[str, str] = Field({}, description="The candidates that are in no round, and why.")
    time_limit_us: float | None = Field(None, description="A checked candidate under this ends its round.")


class Registration(_Reply):
    name: str
    version: str
    candidates: int


class SetVersion(_Reply):
    name: str
    version: str
    current: bool
    builtin: bool
    created_at: float
    kind: SetKind = "registered"


class TunedKey(_Reply):
    key: str
    job: str | None = Field(description="Null for a result that a client published.")
    publisher: Publisher | None = None
    cache: Cache
    timed_at: dict[str, Any]
    winner: Winner = Field(description="The first of the ranking, which may serve only some shapes of the key.")
    updated_at: float


class JobSummary(_Reply):
    job: str
    status: JobStatus
    set: str
    version: str
    device: str
    key: str
    winner: Winner | None
    detail: str | None
    created_at: float
    ended_at: float | None
    asked_by: str | None = Field(None, description="The name of the token that asked.")


class Change(_Reply):
    at: float
    who: str = Field(description="The token's name, and in brackets whom the client says it is.")
    token: str = Field(description="Its id.")
    action: Action
    set: str
    version: str | None = None
    replaced: str | None = Field(None, description="The version that was current before.")
    device: str | None = None
    key: str | None = None
    detail: str | None = None


class StoredSet(_Reply):
    name: str
    version: str
    document: dict[str, Any]
    kind: SetKind = "registered"


class Update(_Reply):
    version: str
    key: str | None = Field(description="Null for every key of the version.")


class Updates(_Reply):
    """The stored answers that have been replaced, pinned or dropped since a revision."""

    revision: int = Field(description="The next `since`.")
    updates: list[Update] | None = Field(description="Null if there were too many to list: any answer may be new.")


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


class Subject(StrictModel):
    """What an in-process tune's result, or a first-call check, belongs to. `device` is a hardware id, or for a
    registered set also a device id."""

    set: Word
    version: Word
    device: Word
    key: KeyText


def function_version(name: str, declared: str) -> str:
    """What the service calls this version of a client's functions. No registered set's version looks like it."""
    return f"fn-{_digest([name, declared])[:21]}"


def function_key(key: str) -> str:
    """What the service calls this key of theirs: itself, unless it is empty or too long for an index."""
    return key if 0 < len(key.encode(errors="replace")) <= 1000 else f"{key[:200]}...{_digest(key)[:32]}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class Published(_Reply):
    """The result for a client's own functions or Triton kernel: names and numbers, never code."""

    model_config = ConfigDict(allow_inf_nan=False)

    origin: Word = Field(description="The host and process that tuned it, by its own account.")
    checked: Checked
    ranking: list[Winner] = Field(min_length=1, max_length=10_000)
    candidates: list[CandidateResult] = Field([], max_length=10_000)
    retune: bool = Field(False, description="An operator has asked for a new tune: the next lease is granted.")
    unfinished: bool = Field(False, description="Its tune timed out, and the next one goes on from its measurements.")
    digests: list[Word] = Field(
        [], max_length=10_000, description="One for each candidate's name and code, by which a later version knows it."
    )

    @property
    def winner(self) -> Winner:
        return self.ranking[0]

    def abridged(self) -> "Published":
        """Without the last of the candidates' outcomes, if a service would not take them all."""
        texts = (each.model_dump_json(exclude_defaults=True) for each in self.candidates)
        sizes = accumulate(len(text.encode()) + _DIGEST_BYTES for text in texts)
        count = sum(size < 0.9 * MAX_RESULT_BYTES for size in sizes)
        return self.model_copy(update={"candidates": self.candidates[:count], "digests": self.digests[:count]})


class LeaseRequest(Subject):
    holder: Word = Field(description="Any name that no other process uses. Asking again renews the lease.")
    release: bool = Field(False, description="Give the lease up without a result.")


class Lease(_Reply):
    """With no `result` and not `granted`, another process is tuning: ask again soon."""

    result: Published | None = None
    granted: bool = False
    seconds: float = Field(0, description="How long the lease lasts unless it is renewed.")
    earlier: list[Published] = Field(
        [], description="With a new grant: this key's latest results in other versions of the set."
    )


class Publication(Subject):
    result: Published
    holder: Word | None = Field(None, description="That of the lease under which it was tuned.")

    @model_validator(mode="after")
    def _is_storable(self) -> "Publication":
        """Not a rule of `Published`, which is also what a tune that nobody shares comes to."""
        if (path := _unstorable(self.result)) is not None:
            raise SpecError(f"result{path}", "numbers must be finite, and text must be Unicode with no NUL")
        return self


def _unstorable(value: Any) -> str | None:
    """The path of the first part that JSON or PostgreSQL cannot hold."""
    if isinstance(value, float):
        return None if math.isfinite(value) else ""
    if isinstance(value, str):
        return "" if _UNSTORABLE.search(value) else None
    parts = vars(value) if isinstance(value, _Reply) else value
    for name, part in parts.items() if isinstance(parts, dict) else enumerate(parts) if isinstance(parts, list) else ():
        if isinstance(name, str) and _UNSTORABLE.search(name):
            return ""
        if not isinstance(part, int | None) and (path := _unstorable(part)) is not None:
            return (f".{name[:80]}" if isinstance(name, str) else f"[{name}]") + path
    return None


_Report = Annotated[str, Field(max_length=MAX_SIGNATURE, pattern=r"^[^\x00]*$")]


class FirstCall(StrictModel):
    """How a candidate did the first time that it was called with a signature, on the caller's own data."""

    candidate: KeyText
    signature: _Report = Field(description="Such as `x=float32[100,10000] shift=2 beta=0`. Never data.")
    passed: bool
    detail: _Report | None = Field(None, description="What was wrong, with no values from the arrays.")
    shape: dict[Word, _ShapeValue] | None = Field(
        None, max_length=256, description="For a registered set: the dimensions, dtype variables and free scalars."
    )


class CheckReport(Subject):
    checks: list[FirstCall] = Field(max_length=MAX_CHECKS)


class Checks(_Reply):
    """What clients' first calls have found at one key."""

    passed: dict[str, list[str]] = Field({}, description="Each candidate's signatures.")
    rejections: list[Rejected] = Field([])


class Error(_Reply):
    detail: str = Field(description="For people. Its wording may change.")
    code: str = Field(description=f"For programs: {', '.join(f'`{code}`' for code in Code)}. More may be added.")
    field: str | None = Field(description="The path of what is wrong, such as `inputs.x.shape`.")
