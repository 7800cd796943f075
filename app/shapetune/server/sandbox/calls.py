"""A call to a method in a child process, and the reading of its reply.

    call = RemoteCall.to(Runner.free_memory)
    free: int = child.call(call, timeout=10)

A set's code can write any bytes in place of a reply, so none is taken on trust. Its value must have exactly the type
that the method is declared to return, and pass the call's own check.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

from pydantic import BaseModel, ValidationError, create_model

from shapetune.server.sandbox.channel import DETAIL_CHARACTERS
from shapetune.tuning.outcome import Status

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class MalformedReply(Exception):
    pass


@dataclass(frozen=True)
class RemoteError:
    """What the child's method raised. After one that is `fatal`, the child is not fit to go on."""

    status: Status
    detail: str
    fatal: bool
    no_space: bool


@dataclass(frozen=True)
class RemoteCall(Generic[R]):
    """A method of the child's handler, with its arguments."""

    method: Callable[..., R]
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    is_valid: Callable[[R], bool] = lambda value: True
    most_reply_bytes: int = 2**18

    @staticmethod
    def to(method: Callable[Concatenate[Any, P], T], /, *args: P.args, **kwargs: P.kwargs) -> "RemoteCall[T]":
        return RemoteCall(method, args, kwargs)

    def checked_by(self, is_valid: Callable[[R], bool]) -> "RemoteCall[R]":
        """For what the value's type does not say."""
        return replace(self, is_valid=is_valid)

    def read_reply(self, payload: bytes, serial: int) -> R | RemoteError:
        """`serial` is the number that the call was sent with."""
        try:
            reply: Any = _reply_model(self.method).model_validate_json(payload, strict=True)
        except ValidationError:
            return _read_error(payload, serial)
        value: R = reply.value
        if reply.serial != serial or not self.is_valid(value):
            raise MalformedReply
        return value


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and UTF-8 a lone surrogate."""
    return text.replace("\0", "?").encode(errors="replace").decode()


@cache
def _reply_model(method: Callable[..., object]) -> type[BaseModel]:
    value_type = get_type_hints(method)["return"]
    return create_model("Reply", serial=(int, ...), value=(value_type, ...))


def _read_error(payload: bytes, serial: int) -> RemoteError:
    # Not with pydantic, which refuses the lone surrogates that an honest exception's message may have.
    with suppress(ValueError, RecursionError):
        match reply := json.loads(payload):
            case {"serial": number, "status": status, "detail": str(detail), "fatal": bool(fatal)} if number == serial:
                if Status(status).failed:
                    no_space = reply.get("no_space") is True
                    return RemoteError(Status(status), storable(detail[:DETAIL_CHARACTERS]), fatal, no_space)
    raise MalformedReply
