"""Messages between a worker and a child. Requests are pickles; replies, which user code could forge, are JSON."""

import errno
import json
import math
import pickle
import socket
import struct
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shapetune.tuning.outcome import Rejection, Status

DETAIL_CHARACTERS = 4200
_LENGTH = struct.Struct("<Q")


class TooLong(Exception):
    pass


def send(connection: socket.socket, payload: bytes, on_wait: Callable[[], None] = lambda: None) -> None:
    """`on_wait` is as for `receive`."""
    unsent = memoryview(_LENGTH.pack(len(payload)) + payload)
    while unsent:
        with suppress(TimeoutError):
            unsent = unsent[connection.send(unsent) :]
        if unsent:
            on_wait()


def receive(connection: socket.socket, most: float = math.inf, on_wait: Callable[[], None] = lambda: None) -> bytes:
    """`on_wait` is called each time that the socket's timeout passes, and may raise to give up."""

    def exactly(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            try:
                part = connection.recv(min(size - len(data), 2**20))
            except TimeoutError:
                on_wait()
                continue
            if not part:
                raise EOFError
            data += part
            if len(data) < size:
                on_wait()
        return data

    (size,) = _LENGTH.unpack(exactly(_LENGTH.size))
    if size > most:
        raise TooLong
    return bytes(exactly(size))


def serve(connection: socket.socket, handler: Any) -> None:
    """The child's side: call `handler`'s methods until the worker hangs up. `calls.py` reads the replies."""
    while True:
        try:
            serial, method, args, kwargs = pickle.loads(receive(connection))
        except (EOFError, ConnectionError):
            return
        try:
            reply = {"value": method(handler, *args, **kwargs)}
        except BaseException as error:  # a Python kernel may well call sys.exit
            status = error.status if isinstance(error, Rejection) else Status.RUNTIME_ERROR
            detail = _explain(error)[:DETAIL_CHARACTERS]
            reply = {"status": status, "detail": detail, "fatal": not handler.survives(error)}
            reply["no_space"] = is_for_want_of_space(error)
        send(connection, json.dumps({"serial": serial, **reply}, default=vars).encode())


def is_for_want_of_space(error: BaseException) -> bool:
    """Also if a library has raised an error of its own in its place."""
    return any(
        isinstance(each, OSError) and each.errno == errno.ENOSPC for each in (error, error.__cause__, error.__context__)
    )


def _explain(error: BaseException) -> str:
    if isinstance(error, Rejection):
        return error.detail
    ours = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith("<shapetune_kernel")]
    where = f" (line {ours[-1].lineno}: {ours[-1].line})" if ours else ""
    return f"{type(error).__name__}: {error}{where}"
