"""Telling a full GPU from a fault, whichever library reports it."""

# CuPy's error classes, and the status by which each library says that an allocation failed.
_ALLOCATION_FAILED = {
    "CUDADriverError": 2,
    "CUDARuntimeError": 2,
    "CUBLASError": 3,
    "CUSOLVERError": 2,
    "CuSparseError": 2,
    "CuFFTError": 2,
    "CURANDError": 102,
}


def as_memory_error(error: Exception) -> Exception:
    """A `MemoryError` if that is what `error` means, or else `error` itself."""
    name = type(error).__name__
    status = getattr(error, "status", getattr(error, "result", None))
    if name == "OutOfMemoryError" or _ALLOCATION_FAILED.get(name, object()) == status:  # the first is PyTorch's
        return MemoryError(f"{name}: {error}").with_traceback(error.__traceback__)
    return error
