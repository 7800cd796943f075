"""The SDK. `shapetune` itself offers these names."""

from shapetune.client.errors import (
    InvalidRequest,
    NotFound,
    NotTuned,
    NoWorker,
    ServiceError,
    ShapetuneError,
    TuneFailed,
    TuneTimeout,
    Unauthorized,
    Unavailable,
)
from shapetune.client.functions.tunable_set import TunableSet
from shapetune.client.functions.tuner import Tuner
from shapetune.client.http import AsyncClient, Client
from shapetune.client.kernels.kernel import Kernel
from shapetune.client.operations import Shape
from shapetune.client.shelf import export_lock
from shapetune.messages import (
    Budget,
    CandidateResult,
    Device,
    Job,
    Miss,
    Plan,
    Provisional,
    Published,
    Ranking,
    Registration,
    Searched,
    StoredSet,
    Sweep,
    Swept,
    Winner,
)
from shapetune.spec.packing import Operand, OptimizedArgs
from shapetune.tuning.bounds import AutotuneBound
from shapetune.tuning.key import anchor
from shapetune.tuning.outcome import Status
from shapetune.tuning.tunable import Tunable, TuneGroup

__all__ = [
    "AsyncClient",
    "AutotuneBound",
    "Budget",
    "CandidateResult",
    "Client",
    "Device",
    "InvalidRequest",
    "Job",
    "Kernel",
    "Miss",
    "NoWorker",
    "NotFound",
    "NotTuned",
    "Operand",
    "OptimizedArgs",
    "Plan",
    "Provisional",
    "Published",
    "Ranking",
    "Registration",
    "Searched",
    "ServiceError",
    "Shape",
    "ShapetuneError",
    "Status",
    "StoredSet",
    "Sweep",
    "Swept",
    "Tunable",
    "TunableSet",
    "TuneFailed",
    "TuneGroup",
    "TuneTimeout",
    "Tuner",
    "Unauthorized",
    "Unavailable",
    "Winner",
    "anchor",
    "export_lock",
]
