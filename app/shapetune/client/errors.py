"""What the SDK raises.

ShapetuneError
├── Unavailable       the service did not answer
├── ServiceError      it answered with an error
│   ├── Unauthorized
│   ├── NotFound
│   │   └── NoWorker      none has this hardware
│   └── InvalidRequest    also for mistakes found before anything is sent
├── NotTuned          there is no winner, and the caller chose not to wait for one
├── TuneFailed        the tune failed or was cancelled
└── TuneTimeout       the job is still going
"""

from shapetune.error_codes import Code, RequestError
from shapetune.protocol.messages import Job


class ShapetuneError(Exception):
    pass


class Unavailable(ShapetuneError):
    pass


class ServiceError(ShapetuneError):
    """`code` and `field` are for programs, and `detail` is for people."""

    def __init__(self, detail: str, status: int = 422, code: str = Code.INVALID, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail, self.status, self.code, self.field = detail, status, code, field


class Unauthorized(ServiceError):
    pass


class NotFound(ServiceError):
    pass


class NoWorker(NotFound):
    pass


class NotTuned(ShapetuneError):
    pass


class InvalidRequest(ServiceError, ValueError):
    pass


class TuneFailed(ShapetuneError):
    """`job.candidates` has each one's reason."""

    def __init__(self, detail: str, job: Job | None = None) -> None:
        super().__init__(detail)
        self.job = job


class TuneTimeout(ShapetuneError, TimeoutError):
    """The job goes on, and asking again joins it."""

    def __init__(self, detail: str, job: Job | None = None) -> None:
        super().__init__(detail)
        self.job = job


def for_status(status: int, detail: str, code: str, field: str | None) -> ShapetuneError:
    if status in (502, 503, 504):
        return Unavailable(detail)
    kinds = {401: Unauthorized, 403: Unauthorized, 404: NotFound, 413: InvalidRequest, 422: InvalidRequest}
    kind = NoWorker if code == Code.NO_WORKER else kinds.get(status, ServiceError)
    return kind(detail, status, code, field)


def refusal(error: RequestError) -> ShapetuneError:
    """For a mistake that is found before anything is sent: what the service would have caused."""
    return for_status(error.status, str(error), error.code, error.field or None)


def invalid_request(field: str, problem: str) -> ShapetuneError:
    return refusal(RequestError(Code.INVALID, field, problem))
