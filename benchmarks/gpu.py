"""The benchmarks that need a GPU, in parts that `.ci/gpu` runs one at a time. Name parts to run only those."""

import argparse
import importlib
import inspect

# What the parts import only once they run.
_LATE_IMPORTS = ("cupy", "kernel_tuner", "shapetune.triton", "triton.testing", "benchmarks.triton_kernels")
# A part is a function of `benchmarks` and its arguments. `.ci/gpu` reads this before any package is installed.
PARTS = {
    "call": ("gpu_call.main",),
    "overhead": ("overhead.main", "cuda"),
    "triton": ("triton_tuning.main",),
    **{f"tune-{name}": ("gpu.tune", name) for name in ("polynomial", "transpose", "product", "attraction")},
    **{name: ("catalogue.main", "cuda", [name]) for name in ("matmul", "softmax", "rmsnorm", "sum", "transpose")},
    "expressions": ("gpu.expressions",),
}


def tune(name):
    """One kernel beside Kernel Tuner: how soon each has a winner, and how good that is."""
    from benchmarks import tuning, winners

    winners.main("cuda", [name], tunes=10, seconds=3, peer_winners=tuning.main("cuda", [name]))


def expressions():
    from benchmarks import catalogue

    catalogue.main("cuda", [case.name for case in catalogue.CASES if case.expression])


def _load(part):
    path, *arguments = PARTS[part]
    module, name = path.split(".")
    return getattr(importlib.import_module(f"benchmarks.{module}"), name), arguments


def check(parts):
    """Import all that they need, and see that every kernel and case is in a part."""
    from benchmarks import catalogue, tuning, winners  # noqa: F401
    from benchmarks.workloads import SHAPES

    for module in _LATE_IMPORTS:
        importlib.import_module(module)
    for function, arguments in map(_load, parts):
        inspect.signature(function).bind(*arguments)
    assert {f"tune-{name}" for name in SHAPES["cuda"]} == {part for part in PARTS if part.startswith("tune-")}
    assert {case.name for case in catalogue.CASES if not case.expression} <= PARTS.keys()
    print("Imported:", *parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(PARTS)}")
    parser.add_argument("--check", action="store_true", help="import the parts and run none, which needs no GPU")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if options.check:
        check(options.parts or list(PARTS))
    else:
        for function, arguments in map(_load, options.parts or PARTS):
            function(*arguments)
