"""What a command says on standard error: a note, or a failure in one line with no traceback."""

import sys

FAILED = 1
BAD_INPUT = 2
INCOMPLETE = 3


def printable(text: str) -> str:
    """What a kernel printed, or a user named, must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def note(text: str) -> None:
    print(f"shapetune: {printable(text)}", file=sys.stderr)


class Failure(Exception):
    def __init__(self, message: str, code: int = FAILED) -> None:
        super().__init__(message)
        self.code = code
