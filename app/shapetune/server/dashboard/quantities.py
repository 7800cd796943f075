"""Numbers as people read them: the templates' filters."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
_PREFIXES = (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0))
_BYTE_UNITS = (("TiB", 2.0**40), ("GiB", 2.0**30), ("MiB", 2.0**20), ("KiB", 2.0**10), ("B", 1.0))
_AGE_UNITS = (("d", 86400.0), ("h", 3600.0), ("min", 60.0), ("s", 1.0))


def figure(value: float) -> str:
    """Three significant digits, with no exponent unless it is very small."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    value, unit = _scaled(seconds, _TIME_UNITS)
    return f"{figure(value)} {unit}"


def microseconds(time_us: float) -> str:
    return duration(time_us * 1e-6)


def rate(per_second: float, unit: str) -> str:
    value, prefix = _scaled(per_second, _PREFIXES)
    return f"{figure(value)} {prefix}{unit}/s"


def size(nbytes: int) -> str:
    value, unit = _scaled(nbytes, _BYTE_UNITS)
    return f"{figure(value)} {unit}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def counted(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}" if noun else f"{number:,}"


def age(moment: float) -> str:
    value, unit = _scaled(max(time.time() - moment, 0), _AGE_UNITS)
    return f"{int(value)} {unit}"


def instant(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S}Z"


def _scaled(value: float, units: tuple[tuple[str, float], ...]) -> tuple[float, str]:
    """In the largest unit of which it makes one, once it is rounded."""
    name, step = next((unit for unit in units if value >= 0.9995 * unit[1]), units[-1])
    return max(value / step, 1.0) if value >= 0.9995 * step else value / step, name


FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (figure, duration, microseconds, rate, size, percent, counted, age, instant)
}
