import uuid
from pathlib import Path

SOURCE = Path(__file__).with_name("kernels.py").read_text()


def axpy_set(**tunable):
    kernel = {"name": "axpy", "language": "triton", "source": SOURCE, "entry": "axpy", "grid": "cdiv(N, BLOCK)"}
    choices = {} if "configs" in tunable else {"params": {"BLOCK": [64, 256]}}
    return {
        "name": f"axpy-{uuid.uuid4().hex[:8]}",
        "args": [
            {"name": "x", "dtype": "T", "shape": ["N"]},
            {"name": "y", "dtype": "T", "shape": ["N"], "role": "inout"},
            {"name": "alpha", "dtype": "float32", "value": 2.0},
            {"name": "n", "dtype": "int32", "value": "N"},
        ],
        "key": {"N": "anchor(N)"},
        "reference": {"language": "python", "entry": "f", "source": "def f(x, y, alpha): y += alpha * x"},
        "tunables": [kernel | choices | tunable],
    }


def matmul_set(**tunable):
    kernel = {
        "name": "tiles",
        "language": "triton",
        "source": SOURCE,
        "entry": "matmul",
        "args": ["a", "b", "c", "M", "N", "K"],
        "params": {"TILE": [16, 32]},
        "constants": {"bias": "None", "gain": "1.5", "steps": "(2, 3)", "OUT": "T"},
        "grid": ["cdiv(M, TILE)", "cdiv(N, TILE)"],
    }
    return {
        "name": f"matmul-{uuid.uuid4().hex[:8]}",
        "args": [
            {"name": "a", "dtype": "T", "shape": ["M", "K"]},
            {"name": "b", "dtype": "T", "shape": ["K", "N"]},
            {"name": "c", "dtype": "T", "shape": ["M", "N"], "role": "out", "tolerance": {"precision": "float16"}},
        ],
        "reference": {"language": "python", "entry": "f", "source": "def f(a, b): return a @ b"},
        "tunables": [kernel | tunable],
    }
