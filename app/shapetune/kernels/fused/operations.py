"""What a formula's operations mean in NumPy and CuPy. `operations.h` says the same for C and CUDA.

The set's source is this file, and then CONSTANTS and `formula(do, x, s, spare, out)`.
"""

from functools import cache, partial
from types import SimpleNamespace

import numpy

inf = numpy.inf
ARITHMETIC = (
    "add subtract multiply divide negative absolute square sqrt minimum maximum floor ceil "
    "exp expm1 log log1p sin cos tanh power"
)


def _compare(ufunc, wide, a, b, out=None):
    return ufunc(a, b).astype(wide)


@cache
def operations(itemsize):
    wide = numpy.float64 if itemsize == 8 else numpy.float32
    do = SimpleNamespace(wide=wide)
    for name in ARITHMETIC.split():
        ufunc = getattr(xp, name)
        setattr(do, name, partial(ufunc, dtype=wide, casting="unsafe") if itemsize == 2 else ufunc)
    for name in ("less", "less_equal", "equal", "not_equal"):
        setattr(do, name, partial(_compare, getattr(xp, name), wide))
    do.pow = do.power
    do.cube = lambda a, out=None: do.multiply(do.square(a), a, out=out)
    do.where = lambda condition, a, b, out=None: xp.where(xp.asarray(condition), a, b)
    return do


@numpy.errstate(all="ignore")
def library(*args):
    """One call of the library for each operation, in place where the output is wide enough for that."""
    out = args[-2]
    do = operations(out.itemsize)
    arrays, numbers = [], []
    for value in args[:-2] + CONSTANTS:
        if isinstance(value, xp.ndarray):
            arrays.append(value)
        else:
            numbers.append(do.wide(value))
    result = formula(do, arrays, numbers, None if out.itemsize == 2 else out, out)
    if result is not out:
        out[...] = result


def reference(*args):
    """The same with 16-bit arrays widened first, which asks the least of a library's support for them."""
    args = [arg.astype("float32") if isinstance(arg, xp.ndarray) and arg.itemsize == 2 else arg for arg in args]
    library(*args)
    return args[-2]
