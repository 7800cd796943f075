"""A job's own arrays: fetching them, and keeping their values out of what the job stores."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import sqlalchemy as sa

from shapetune.devices.protocol import numpy_dtype
from shapetune.server.store import uploads
from shapetune.server.store.outages import retry_transaction
from shapetune.spec.recipe import Layout
from shapetune.tuning.outcome import Outcome, Status

_VALUE = re.compile(r"(?<!\w)(\d[\w.]*([+-]\d[\w.]*)*|True|False)")


def fetch(engine: sa.Engine, job: str, layout: Layout) -> dict[str, np.ndarray] | None:
    """None if they have been deleted, as they are when the job is cancelled."""
    names = retry_transaction(engine, partial(uploads.arrays, job=job))
    if names is None:
        return None
    by_name = {array.name: array for array in layout.arrays}
    arrays, rest, position = {}, memoryview(b""), 0
    for name in names:
        arrays[name] = np.empty(by_name[name].shape, numpy_dtype(by_name[name].dtype))
        room = arrays[name].reshape(-1).view(np.uint8).data
        while room:
            if not rest:
                rest = memoryview(retry_transaction(engine, partial(uploads.chunk, job=job, position=position)) or b"")
                position += 1
            if not (size := min(len(room), len(rest))):
                return None
            room[:size], room, rest = rest[:size], room[size:], rest[size:]
    return arrays


def without_values(message: str) -> str:
    """An exception may quote an element, as in "index 7 is out of bounds", and every reader sees a job."""
    return _VALUE.sub("#", message)


def redacted(outcome: Outcome) -> Outcome:
    """The checker's own messages, and a compiler's, have no values."""
    if outcome.detail and outcome.status in (Status.RUNTIME_ERROR, Status.TIMEOUT):
        return replace(outcome, detail=without_values(outcome.detail))
    return outcome
