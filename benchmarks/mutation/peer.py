"""Kernel Tuner's check at its defaults: `answer=`, with no `atol` and no `verify`, at the tuned shape.

Its inputs are standard normal and its outputs start as zeros, as in its examples. The answer is computed in float64.
Its default tolerance rejects some of the originals on such inputs. Those get inputs from 0 to 1 instead, where sums
do not cancel, since a check that rejects everything says nothing about mutants. If it rejects an original on both, the
mutants that it rejects still count for it.
"""

import multiprocessing
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np

_PROCESSES = multiprocessing.get_context("forkserver")
# Its first call imports these, which would cost every process a second. One that is not installed is passed over.
_PROCESSES.set_forkserver_preload([__name__, "kernel_tuner.runners.sequential", "cupy", "cupyx.linalg"])
_BROKEN = 3
_CALL = Path(__file__).with_name("peer_call.c").read_text()

DATA = {"normal": np.random.Generator.standard_normal, "from 0 to 1": np.random.Generator.random}


def rejects(subject, library, data):
    """A crash or a hang counts as a rejection."""
    rng = np.random.default_rng(0)

    def fill(arg, shape):
        return arg.get("value", np.zeros(shape) if arg.get("role") == "out" else DATA[data](rng, shape))

    values = subject.kernel.arguments(subject.dims, fill)
    answer = [subject.expected(values) if name in subject.kernel.outputs else None for name in values]
    with tempfile.TemporaryDirectory() as folder:
        process = _PROCESSES.Process(target=_tune, args=(folder, library, [x.ravel() for x in values.values()], answer))
        process.start()
        process.join(30)
        process.kill()  # a mutant that wrecked the heap can leave it waiting for a lock
        process.join()
    assert process.exitcode != _BROKEN, "Kernel Tuner could not build or call the kernel"
    return process.exitcode != 0


def _tune(folder, library, arguments, answer):
    import kernel_tuner

    os.chdir(folder)
    os.dup2(silence := os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(silence, 2)
    warnings.simplefilter("ignore")
    names = [f"a{place}" for place in range(len(arguments))]
    parameters = ", ".join(f"void *{name}" for name in names)
    Path("call.c").write_text(_CALL.replace("PARAMETERS", parameters).replace("ARGUMENTS", ", ".join(names)))
    options = {"lang": "C", "compiler": "gcc", "compiler_options": [str(library)], "quiet": True}
    try:
        (result,), _ = kernel_tuner.tune_kernel("call", "call.c", 1, arguments, {"ONLY": [1]}, answer=answer, **options)
    except RuntimeError:  # how it reports a wrong result
        os._exit(1)
    except Exception:
        os._exit(_BROKEN)
    os._exit(0 if result["time"] == 1 else _BROKEN)
