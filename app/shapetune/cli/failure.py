"""An error to show in one line, with no traceback."""

FAILED = 1
BAD_INPUT = 2


class Failure(Exception):
    def __init__(self, message: str, code: int = FAILED) -> None:
        super().__init__(message)
        self.code = code
