"""What imports and exports send over HTTP, and what they report."""

import hashlib
import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, model_validator

from shapetune.protocol.messages import Registration, Word
from shapetune.spec.errors import SpecError
from shapetune.spec.model import Name
from shapetune.spec.strict import StrictModel, expecting
from shapetune.tuning.outcome import Status

MAX_RESULTS = 10_000
MAX_PARAMS = 256
HistoryFormat = Literal["t4", "kernel_tuner"]
ExportFormat = Literal["t4", "csv", "header"]
Value = Annotated[StrictBool | StrictInt | StrictFloat | Word, expecting("a finite number, a word or null")] | None


class _Reply(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ForeignTrial(StrictModel):
    """One configuration that another tuner tried."""

    values: list[Value] = Field(max_length=MAX_PARAMS, description="One for each of `params`; null if it has none.")
    seconds: float | None = Field(gt=0, lt=1e9, description="Null if it failed. Only the ratios matter.")
    tunable: Word | None = Field(None, description="Left out: whichever tunables have these params.")


class ForeignHistory(StrictModel):
    """Another tuner's results, for the searches of a set that need not be registered yet."""

    set: Name
    format: HistoryFormat
    file: Word | None = None
    device: Word | None = Field(None, description="The model that it was measured on, such as `NVIDIA H100`.")
    params: list[Word] = Field(max_length=MAX_PARAMS)
    results: list[ForeignTrial] = Field(min_length=1, max_length=MAX_RESULTS)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.params)) < len(self.params):
            raise SpecError("params", "a name is there twice")
        for index, trial in enumerate(self.results):
            if len(trial.values) != len(self.params):
                raise SpecError(f"results[{index}].values", f"expected one for each of the {len(self.params)} params")
        if not any(trial.seconds for trial in self.results):
            raise SpecError("results", "none has a time, so there is nothing to learn from")
        return self

    @property
    def id(self) -> str:
        """The same for the same results, whatever their file is called."""
        contents = [self.set, self.device, self.params, [(t.tunable, t.values, t.seconds) for t in self.results]]
        return hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:16]


class Imported(_Reply):
    """A history in the store. It guides searches, and is never served."""

    id: str
    set: str
    format: HistoryFormat
    file: str | None
    device: str | None
    params: list[str]
    results: int
    failed: int
    fastest: dict[str, Any] = Field(description="The params that the other tuner found fastest. Not checked here.")
    created_at: float


class Added(Imported):
    added: bool = Field(description="False if the store had these results already.")


class ExportedResult(_Reply):
    """A winner, or what became of one candidate in a tune."""

    device: str
    key: str
    candidate: str
    tunable: str
    params: dict[str, Any]
    status: Status
    checked: bool
    time_us: float | None = None
    spread: float | None = None
    samples_us: list[float] = []
    detail: str | None = None


class Note(_Reply):
    """A field of a file that was not taken as it is written, and what was done instead."""

    field: str
    message: str


class ImportReport(_Reply):
    format: Literal["t1"] | HistoryFormat
    set: str
    registration: Registration | None = Field(None, description="For T1, unless the set was `written` to a file.")
    written: str | None = None
    history: Added | None = None
    notes: list[Note]


class ExportReport(_Reply):
    format: ExportFormat
    file: str
    set: str
    version: str
    key: str | None
    results: int
