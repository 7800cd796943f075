"""Small sets for tests. One C body serves both devices: on a GPU it runs as a single thread."""

import shutil
import uuid
from pathlib import Path

import pytest

import shapetune as st
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.binding import bind
from shapetune.spec.properties import Properties
from tests.service_process import eventually

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SCRIPTED_CLOCK = (ROOT / "tests/scripted_clock.py").read_text()
CPU = Properties("cpu", cores=2, memory_bytes=2**34, cache_bytes=2**25, vector_bytes=32, peak_bytes=1e10, peak_ops=1e11)
GPU = Properties("cuda", 132, 80 * 2**30, 50 * 2**20, 16, 90, 32, 1024, 232448, 3e12, 6e13, 2e-6)
needs_cpp = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")

X = {"name": "x", "shape": ["N"], "dtype": "float32"}
Y = {"name": "y", "shape": ["N"], "dtype": "float32", "role": "out"}
N = {"name": "n", "dtype": "int32", "value": "N"}
DOUBLE = "for (int i = 0; i < n; i++) y[i] = 2 * x[i];"
HANG = "for (;;) *(volatile float *)y = 1;"
CRASH = "*(volatile float *)((unsigned long)n * 8) = 1;"


def dawdle(rounds):
    """Statements that take time in proportion to `rounds`. NVRTC removes an empty loop, volatile or not."""
    return (
        f"\n#ifdef __CUDA_ARCH__\nfor (long long began = clock64(); clock64() - began < 4LL * ({rounds}););\n"
        f"#else\nfor (volatile int wait = 0; wait < {rounds}; wait = wait + 1);\n#endif\n"
    )


def kernel(name, body=DOUBLE, device="cpu", signature="float *x, float *y, int n", before="", **fields):
    source = f"{before}\n{'__global__ ' if device == 'cuda' else ''}void f({signature}) {{\n{body}\n}}\n"
    launch = {"language": "cuda", "grid": [1], "block": [1]} if device == "cuda" else {"language": "c"}
    return {"name": name, "entry": "f", "source": source, **launch, **fields}


def python(source, name="reference", **fields):
    return {"name": name, "language": "python", "entry": "f", "source": source, **fields}


def make_set(*tunables, args=(X, Y, N), reference="def f(x): return 2 * x", **fields):
    """y = 2 * x unless told otherwise, under a name that no other test has."""
    reference = python(reference) if isinstance(reference, str) and "def " in reference else reference
    name = f"set-{uuid.uuid4().hex[:8]}"
    return {"name": name, "args": list(args), "reference": reference, "tunables": list(tunables), **fields}


def run(client, document, device="cpu", size=100, **options):
    """The job, whether it succeeded or not."""
    client.register(document)
    options = options if options.get("x") or size is None else {"x": st.Shape([size]), **options}
    try:
        return client.tune(document["name"], device=device, **options)
    except st.TuneFailed as failed:
        return failed.job


def by_name(job):
    return {candidate.name: candidate for candidate in job.candidates}


def statuses(job):
    return {candidate.name: candidate.status for candidate in job.candidates}


def problem_of(document, device=CPU, scalars=None, **shapes):
    inputs = {name: (shape, None) for name, shape in shapes.items()}
    return bind(KernelSet.parse(document), device, inputs, scalars or {})


def bowl(sides=(20, 20), centre=(13, 6), floor=0.0003, body="return 2 * x", name="bowl", **fields):
    """A Python tunable that spins for `floor` seconds at `centre`, and for longer the farther its params are."""
    source = (
        "import time\n"
        "def f(x, y, n, **p):\n"
        f"    gap = sum(abs(p[f'P{{i}}'] - middle) for i, middle in enumerate({centre}))\n"
        f"    end = time.thread_time() + {floor} * (1 + 0.4 * gap)\n"
        "    while time.thread_time() < end: pass\n"
        f"    {body}\n"
    )
    return python(source, name, params={f"P{i}": list(range(side)) for i, side in enumerate(sides)}, **fields)


def scripted(seconds, name="k", body="return 2 * x", before="", **fields):
    """A Python tunable that is not timed, but said to take `seconds`, an expression of `x` and its params `p`.
    All of its set's tunables must be scripted, and it is for the CPU."""
    source = f"{SCRIPTED_CLOCK}{before}\ndef f(x, y, n, **p):\n    took({seconds})\n    {body}\n"
    return python(source, name, **fields)


def scripted_bowl(sides=(20, 20), centre=(13, 6), name="bowl", **fields):
    """`bowl`, on the scripted clock."""
    gap = " + ".join(f"abs(p['P{i}'] - {middle})" for i, middle in enumerate(centre))
    params = {f"P{i}": list(range(side)) for i, side in enumerate(sides)}
    return scripted(f"0.0003 * (1 + 0.4 * ({gap}))", name, params=params, **fields)


def sleeper(seconds=0.25, **fields):
    return make_set(python(f"import time\ndef f(x):\n    time.sleep({seconds})\n    return 2 * x", "sleeper"), **fields)


def start_job(service, document, size=100, **fields):
    service.client.register(document)
    body = {"set": document["name"], "device": "cpu", "inputs": {"x": {"shape": [size]}}, "wait": 0, **fields}
    response = service.http.post("/v1/tune", json=body)
    assert response.status_code == 202, response.text
    assert response.headers["location"] == f"/v1/jobs/{response.json()['job']}"
    return response.json()["job"]


def racing(service, job):
    return eventually(lambda: (progress := service.client.job(job).progress) and progress.entered)
