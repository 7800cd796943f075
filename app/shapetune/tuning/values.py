"""A value of a key, a param or a scalar, read back from its text."""

from contextlib import suppress


def read_value(text: str) -> float | str:
    """A flag or a number if it is one, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
