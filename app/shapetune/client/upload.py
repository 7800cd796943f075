"""A caller's arrays as the body of a request: each one's elements in C order, little-endian."""

import math
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import numpy as np

from shapetune.client import errors
from shapetune.devices.protocol import needs_ml_dtypes
from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.spec.dtypes import dtype_named

_PIECE_BYTES = 2**20


class Upload:
    """No array is read, or copied from a GPU, until its turn to be sent."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = arrays
        self.dtypes = {name: _dtype_of(name, array) for name, array in arrays.items()}
        self.size = sum(math.prod(array.shape) * array.itemsize for array in arrays.values())
        if self.size > messages.MAX_DATA_BYTES:
            raise errors.refusal(RequestError(Code.TOO_LARGE, "data", messages.too_much_data(self.size)))

    def pieces(self, first: bytes) -> Iterator[bytes]:
        yield first
        for array in map(_on_the_host, self._arrays.values()):
            elements = array.reshape(-1) if array.flags.c_contiguous else array.flat
            step = _PIECE_BYTES // array.itemsize
            for start in range(0, array.size, step):
                yield elements[start : start + step].astype(array.dtype.newbyteorder("<"), copy=False).tobytes()

    async def async_pieces(self, first: bytes) -> AsyncIterator[bytes]:
        for piece in self.pieces(first):
            yield piece


def name_of_dtype(dtype: Any) -> str:
    """Whatever its byte order. A `.npy` file has no name for bfloat16, which comes back as two raw bytes."""
    if isinstance(dtype, np.dtype):
        return "bfloat16" if dtype == np.dtype("V2") else str(dtype.name)
    return str(dtype).removeprefix("torch.")


def _dtype_of(name: str, array: Any) -> str:
    if _is_of("torch", "Tensor", array):
        if array.layout is not sys.modules["torch"].strided or array.is_nested or array.is_meta:
            raise errors.invalid_request(name, "only a dense tensor that holds its elements can be sent")
    elif isinstance(array, np.ma.MaskedArray) or not (
        isinstance(array, np.ndarray) or _is_of("cupy", "ndarray", array)
    ):
        raise errors.invalid_request(name, f"expected a NumPy, CuPy or PyTorch array, not a {type(array).__name__}")
    try:
        return dtype_named(name_of_dtype(array.dtype)).name
    except ValueError as error:
        raise errors.invalid_request(name, str(error)) from None


def _on_the_host(array: Any) -> np.ndarray:
    """With bfloat16 and the 8-bit floats as their bits, which need no `ml_dtypes`."""
    bits = f"int{8 * array.itemsize}" if needs_ml_dtypes(name_of_dtype(array.dtype)) else None
    if _is_of("torch", "Tensor", array):
        tensor = array.detach().resolve_neg()
        array = (tensor.view(getattr(sys.modules["torch"], bits)) if bits else tensor).numpy(force=True)
    elif not isinstance(array, np.ndarray):
        array = array.get()
    return np.asarray(array).view(bits) if bits else np.asarray(array)


def _is_of(library: str, kind: str, value: object) -> bool:
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], kind))
