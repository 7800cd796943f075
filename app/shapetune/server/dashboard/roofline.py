"""How near a time comes to the set's bounds."""

from dataclasses import dataclass, replace

from shapetune.server.dashboard.scales import HEIGHT, WIDTH, LogScale
from shapetune.spec.errors import SpecError
from shapetune.spec.problem import Problem

_KINDS = {"peak_bytes": "memory", "peak_ops": "compute"}


@dataclass(frozen=True)
class Limit:
    """One bound. It does not `hold` if it is the memory's, and the arrays stay in the cache."""

    formula: str
    kind: str
    holds: bool
    work: float
    peak: float
    achieved: float

    @property
    def share(self) -> float:
        return self.achieved / self.peak


@dataclass(frozen=True)
class Chart:
    """Operations a second against operations a byte. The two roofs meet at the `ridge`."""

    x: LogScale
    y: LogScale
    memory: Limit
    compute: Limit
    intensity: float
    ridge: float


@dataclass(frozen=True)
class Roofline:
    limits: list[Limit]
    chart: Chart | None


def roofline(problem: Problem, seconds: float) -> Roofline | None:
    try:
        every_bound = zip(problem.kernel_set.spec.bounds, replace(problem, cold=True).bounds, strict=True)
    except SpecError:  # in a bound that the tune had no need to work out
        return None
    limits = [
        Limit(
            formula=stated.ops_count.text,
            kind=next((kind for peak, kind in _KINDS.items() if peak in stated.throughput.names), "stated"),
            holds=bound in problem.bounds,
            work=bound.ops_count,
            peak=bound.throughput,
            achieved=bound.ops_count / seconds,
        )
        for stated, bound in every_bound
        if (bound.ideal_time() or 0) > 0
    ]
    nearest = {limit.kind == "memory": limit for limit in sorted(limits, key=lambda limit: limit.share)}
    return Roofline(limits, _chart(nearest[True], nearest[False]) if len(nearest) == 2 else None)


def _chart(memory: Limit, compute: Limit) -> Chart | None:
    if not all(1e-30 < value < 1e30 for limit in (memory, compute) for value in (limit.work, limit.peak)):
        return None  # a set may state any number, and ratios of these would overflow
    intensity, ridge = compute.work / memory.work, compute.peak / memory.peak
    x = LogScale.around([intensity, ridge], 6, 0, WIDTH)
    y = LogScale.around([x.low * memory.peak, compute.peak, compute.achieved], 1.7, HEIGHT, 0)
    return Chart(x, y, memory, compute, intensity, ridge)
