"""The SDK. `shapetune` itself offers these names."""

from shapetune.client.errors import (
    InvalidRequest,
    NotFound,
    ServiceError,
    ShapetuneError,
    TuneFailed,
    TuneTimeout,
    Unauthorized,
    Unavailable,
)
from shapetune.client.http import AsyncClient, Client
from shapetune.client.operations import Shape
from shapetune.messages import CandidateResult, Device, Job, Plan, Ranking, Registration, StoredSet, Winner
from shapetune.tuning.bounds import AutotuneBound
from shapetune.tuning.key import anchor
from shapetune.tuning.outcome import Status
from shapetune.tuning.tunable import Tunable, TuneGroup

__all__ = [
    "AsyncClient",
    "AutotuneBound",
    "CandidateResult",
    "Client",
    "Device",
    "InvalidRequest",
    "Job",
    "NotFound",
    "Plan",
    "Ranking",
    "Registration",
    "ServiceError",
    "Shape",
    "ShapetuneError",
    "Status",
    "StoredSet",
    "Tunable",
    "TuneFailed",
    "TuneGroup",
    "TuneTimeout",
    "Unauthorized",
    "Unavailable",
    "Winner",
    "anchor",
]
