"""Bounds: how fast is fast enough to stop looking."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class AutotuneBound:
    """`ops_count` units of work, at `throughput` units a second; `threshold` of that rate will do."""

    throughput: float
    threshold: float
    ops_count: float

    def ideal_time(self) -> float | None:
        """Seconds at the full throughput."""
        return self.ops_count / self.throughput if 0 < self.throughput < math.inf else None

    def time_limit(self) -> float | None:
        """Seconds under which a candidate is good enough, or None if this bound sets no limit."""
        ideal = self.ideal_time()
        return ideal / self.threshold if ideal is not None and 0 < self.threshold < math.inf else None


def without_seconds(bound: AutotuneBound, seconds: float) -> AutotuneBound:
    """The bound on what is left of the work, when `seconds` of it at full throughput fall outside the timing."""
    return replace(bound, ops_count=max(bound.ops_count - seconds * bound.throughput, 0))


def round_limit(bounds: Iterable[AutotuneBound], launch_overhead: float) -> float | None:
    """The scarcest resource decides, so the largest limit holds."""
    limits = [limit for bound in bounds if (limit := bound.time_limit()) is not None]
    return max(limits) + launch_overhead if limits else None


def roofline_share(bounds: Sequence[AutotuneBound], seconds: float) -> float | None:
    """None if a throughput is unknown (NaN), since that bound may be the one that decides."""
    ideals = [ideal for bound in bounds if (ideal := bound.ideal_time()) is not None]
    return max(ideals) / seconds if ideals and not any(math.isnan(bound.throughput) for bound in bounds) else None
