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
from shapetune.client.lock_export import export_lock
from shapetune.client.operations import Shape
from shapetune.client.operations.comparison import Comparison
from shapetune.kernels.elementwise import elementwise
from shapetune.protocol.comparison import KeyComparison
from shapetune.protocol.messages import (
    Budget,
    CandidateResult,
    Change,
    Device,
    Job,
    JobSummary,
    Miss,
    Plan,
    Provisional,
    Published,
    Publisher,
    Ranking,
    Registration,
    Rejected,
    Searched,
    SetVersion,
    StoredSet,
    Sweep,
    Swept,
    TunedKey,
    Winner,
)
from shapetune.protocol.transfers import ExportReport, Imported, ImportReport
from shapetune.spec.packing import Operand, OptimizedArgs
from shapetune.tuning.bounds import AutotuneBound
from shapetune.tuning.key import anchor
from shapetune.tuning.outcome import Status
from shapetune.tuning.plan import Tunable, TuneGroup

__all__ = [
    "AsyncClient",
    "AutotuneBound",
    "Budget",
    "CandidateResult",
    "Change",
    "Client",
    "Comparison",
    "Device",
    "ExportReport",
    "ImportReport",
    "Imported",
    "InvalidRequest",
    "Job",
    "JobSummary",
    "Kernel",
    "KeyComparison",
    "Miss",
    "NoWorker",
    "NotFound",
    "NotTuned",
    "Operand",
    "OptimizedArgs",
    "Plan",
    "Provisional",
    "Published",
    "Publisher",
    "Ranking",
    "Registration",
    "Rejected",
    "Searched",
    "ServiceError",
    "SetVersion",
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
    "TunedKey",
    "Tuner",
    "Unauthorized",
    "Unavailable",
    "Winner",
    "anchor",
    "elementwise",
    "export_lock",
]
