"""Why a request is refused: a code and a field for programs, and a sentence for people."""

from enum import StrEnum


class Code(StrEnum):
    INVALID = "invalid"
    TOO_LARGE = "too_large"
    TOO_SLOW = "too_slow"
    TOO_MANY = "too_many"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    CANNOT_CONFINE = "cannot_confine"
    UNKNOWN_SET = "unknown_set"
    UNKNOWN_VERSION = "unknown_version"
    UNKNOWN_DEVICE = "unknown_device"
    NO_WORKER = "no_worker"
    NOT_TUNED = "not_tuned"
    OUTDATED = "outdated"
    NOT_FOUND = "not_found"
    WRONG_METHOD = "wrong_method"
    INVALIDATED = "invalidated"
    UNAVAILABLE = "unavailable"
    INTERNAL = "internal"


STATUS = {
    Code.UNAUTHORIZED: 401,
    Code.FORBIDDEN: 403,
    Code.CANNOT_CONFINE: 403,
    Code.UNKNOWN_SET: 404,
    Code.UNKNOWN_VERSION: 404,
    Code.UNKNOWN_DEVICE: 404,
    Code.NO_WORKER: 404,
    Code.NOT_TUNED: 404,
    Code.OUTDATED: 404,
    Code.NOT_FOUND: 404,
    Code.WRONG_METHOD: 405,
    Code.TOO_SLOW: 408,
    Code.INVALIDATED: 409,
    Code.TOO_LARGE: 413,
    Code.INVALID: 422,
    Code.TOO_MANY: 429,
    Code.INTERNAL: 500,
    Code.UNAVAILABLE: 503,
}


class RequestError(Exception):
    """`field` is the path of what is wrong, such as `inputs.x.shape`, or empty. `problem` does not repeat it."""

    def __init__(self, code: Code, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.code, self.field, self.problem = code, field, problem

    @property
    def status(self) -> int:
        return STATUS[self.code]
