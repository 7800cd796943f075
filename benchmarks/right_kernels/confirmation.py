"""That a kernel is right, decided without shapetune: it is built here, and compared with float64 or exact results."""

import inspect
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import standalone

# The most that any element may be off, as a share of the output's largest. Integers must be equal.
_BOUNDS = {"float16": 1e-3, "float32": 1e-4, "float64": 1e-13}


@np.errstate(all="ignore")
def _exact(kernel, values):
    """The set's reference in float64; but in the inputs' precision if that defines an integer output."""
    namespace, arguments = {"xp": np}, kernel.request(values)
    exec(kernel.document["reference"]["source"], namespace)
    if all(values[name].dtype.kind == "f" for name in kernel.outputs):
        arguments |= {name: np.float64(values[name]) for name in arguments if values[name].dtype.kind == "f"}
    reference = namespace["reference"]
    returned = reference(**{name: arguments[name] for name in inspect.signature(reference).parameters})
    if returned is None:
        return [arguments[name] for name in kernel.outputs]
    return returned if isinstance(returned, tuple) else (returned,)


def _is_right(kernel, values, outputs):
    def is_close(got, expected):
        return np.abs(got - np.float64(expected)).max() <= _BOUNDS.get(got.dtype.name, 0) * np.abs(expected).max()

    return all(is_close(*pair) for pair in zip(outputs, _exact(kernel, values), strict=True))


def unconfirmed(right):
    """The labels of the calls at which it is not right."""
    kernel, found = right.kernel, []
    with tempfile.TemporaryDirectory() as folder:
        kernel.build(library := Path(folder, "kernel.so"))
        for label, values in right.calls():
            after = standalone.run(library, values)
            if not _is_right(kernel, values, [after[name] for name in kernel.outputs]):
                found.append(label)
    return found
