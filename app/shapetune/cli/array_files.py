"""Reading the `.npy` file in `x=@x.npy`."""

import math
import stat
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from shapetune.spec.errors import SpecError


def read_array(name: str, file: str) -> np.ndarray:
    """Mapped, so that nothing but its header is read until it is sent. It never unpickles."""
    try:
        return _mapped(Path(file).expanduser())
    except OSError as error:
        raise SpecError(name, f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RuntimeError) as error:
        raise SpecError(name, f"{file}: {error}") from None


def _mapped(path: Path) -> np.ndarray:
    if not stat.S_ISREG((facts := path.stat()).st_mode):
        raise ValueError("it is not a regular file")
    with path.open("rb") as file:
        if not (magic := file.read(npy.MAGIC_LEN)).startswith(npy.MAGIC_PREFIX):
            kind = "an archive, such as .npz or .pt" if magic.startswith(b"PK") else "not a .npy file"
            raise ValueError(f"it is {kind if magic else 'empty'}; write each array with numpy.save")
        read_header = npy.read_array_header_1_0 if magic.endswith(b"\1\0") else npy.read_array_header_2_0
        try:
            shape, is_fortran, dtype = read_header(file)
        except (ValueError, SyntaxError, TokenError, TypeError, LookupError):
            raise ValueError("its .npy header is damaged or cut short") from None
        start = file.tell()
    if dtype.hasobject:
        raise ValueError("it holds Python objects, not numbers")
    if min(shape, default=1) < 1:
        raise ValueError(f"each dimension must be 1 or more, and its shape is {shape}")
    if (needed := math.prod(shape) * dtype.itemsize) > facts.st_size - start:
        raise ValueError(f"it is cut short: its array takes {needed:,} bytes, and it has {facts.st_size - start:,}")
    return np.memmap(path, dtype, "r", start, shape, "F" if is_fortran else "C")
