"""The examples on the OpenAPI page. The tests send each of them."""

from typing import Any

from fastapi.openapi.models import Example

TUNE: dict[str, Example] = {
    "matmul": {
        "summary": "The built-in matrix product",
        "value": {
            "set": "matmul",
            "inputs": {"a": {"shape": [512, 256], "dtype": "float32"}, "b": {"shape": [256, 512], "dtype": "float32"}},
            "wait": 120,
        },
    }
}

_SAXPY: dict[str, Any] = {
    "name": "saxpy",
    "args": [
        {"name": "y", "shape": ["N"], "dtype": "float32", "role": "inout"},
        {"name": "x", "shape": ["N"], "dtype": "float32"},
        {"name": "alpha", "dtype": "float32", "value": 2.5},
    ],
    "key": {"N": "anchor(N)"},
    "reference": "plain",
    "tunables": [
        {"name": "plain", "language": "python", "entry": "f", "source": "def f(y, x, alpha): y += alpha * x"},
        {"name": "fresh", "language": "python", "entry": "f", "source": "def f(y, x, alpha): return y + alpha * x"},
    ],
}
SET: dict[str, Example] = {"saxpy": {"summary": "Two ways to write saxpy", "value": _SAXPY}}


def only(value: str) -> dict[str, Example]:
    return {value: {"value": value}}


_SUBJECT = {"set": "softmax", "version": "1", "device": "cpu-example", "key": "(1024, 64)"}
_WINNER = {"name": "fused", "tunable": "fused", "params": {}, "time_us": 12.5}
LEASE: dict[str, Example] = {"softmax": {"value": _SUBJECT | {"holder": "process-1"}}}
PUBLICATION: dict[str, Example] = {
    "softmax": {"value": _SUBJECT | {"result": {"origin": "host:1", "checked": "reference", "ranking": [_WINNER]}}}
}
_CHECK = {"candidate": "fused", "signature": "x=float32[1000,64]", "passed": True}
CHECKS: dict[str, Example] = {"softmax": {"value": _SUBJECT | {"checks": [_CHECK]}}}
SWEEP: dict[str, Example] = {"matmul": {"value": {"set": "matmul", "grid": {"M": [16, 64], "N": [64], "K": [64]}}}}
