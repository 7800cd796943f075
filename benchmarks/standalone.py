"""One C or C++ kernel of a set, built and called without shapetune, for the benchmarks that judge its checker."""

import ctypes
import logging
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np

import shapetune as st

_C_TYPES = {"float16": "_Float16", "float32": "float", "float64": "double", "int8": "signed char"}
_C_TYPES |= {"uint8": "unsigned char", "int32": "int", "int64": "long"}
_FUNCTIONS = {"min": min, "max": max, "anchor": st.anchor, "sizeof": lambda dtype: np.dtype(dtype).itemsize}


def only(document, tunable_name, **params):
    """The set with a single candidate, which is therefore sure of a full verdict."""
    tunables = {tunable["name"]: tunable for tunable in document["tunables"]}
    tunable = {field: value for field, value in tunables[tunable_name].items() if field != "groups"}
    tunable["params"] = {name: [params[name]] for name in tunable.get("params", {})}
    reference = document["reference"]
    if isinstance(reference, str):
        reference = {field: tunables[reference][field] for field in ("language", "source", "entry")}
    rest = {field: value for field, value in document.items() if field not in ("groups", "bounds")}
    return rest | {"reference": reference, "tunables": [tunable]}


@dataclass(frozen=True)
class Standalone:
    """`document` has a single candidate. `constants` has the other names that its `defines` use. Every dtype
    variable is float32, and every array row-major."""

    document: dict
    constants: dict

    @property
    def tunable(self):
        return self.document["tunables"][0]

    @property
    def args(self):
        return self.document["args"] + [array | {"role": "scratch"} for array in self.tunable.get("scratch", [])]

    @property
    def outputs(self):
        return [arg["name"] for arg in self.args if arg.get("role") in ("out", "inout")]

    @property
    def _defaults(self):
        sizes = {name: value for name, value in self.document.get("defaults", {}).items() if isinstance(value, int)}
        layouts = {f"{arg['name']}_layout": "ijkl"[: len(arg["shape"])] for arg in self.args if "layouts" in arg}
        return {"T": "float32", "W": "float32"} | sizes | layouts

    def evaluate(self, expression, dims):
        if not isinstance(expression, str):
            return expression
        params = {name: values[0] for name, values in self.tunable["params"].items()}
        names = _FUNCTIONS | self._defaults | self.constants | params | dims
        for arg in self.args:
            if arg["name"] in expression and isinstance(arg.get("value"), str):
                names[arg["name"]] = eval(arg["value"], names)
        return eval(expression, names)

    def serves(self, dims):
        conditions = self.document.get("requires", []) + self.tunable.get("requires", [])
        sizes = (size for arg in self.args for size in arg.get("shape", []))
        return all(self.evaluate(text, dims) > 0 for text in (*conditions, *sizes))

    def key(self, dims):
        return [self.evaluate(text, dims) for text in self.document.get("key", {}).values() or sorted(dims)]

    def arguments(self, dims, fill):
        """Name to array, in call order. `fill(arg, shape)` gives all but derived scalars and scratch."""
        values = {}
        for arg in self.args:
            shape = tuple(self.evaluate(size, dims) for size in arg.get("shape", []))
            if isinstance(arg.get("value"), str):
                value = self.evaluate(arg["value"], dims)
            else:
                value = np.zeros(shape) if arg.get("role") == "scratch" else fill(arg, shape)
            values[arg["name"]] = np.array(value, _dtype(arg), order="C")
        return values

    def request(self, values):
        """Copies of those arguments that `client.tune` and `client.kernel` take."""
        given = (arg["name"] for arg in self.document["args"] if not isinstance(arg.get("value"), str))
        return {name: values[name].copy() if values[name].ndim else values[name].item() for name in given}

    def build(self, library, *flags):
        """Compile a shared library that exports `void run(void **args)`. Raises `CalledProcessError`."""
        language = self.tunable["language"]
        compiler = "gcc" if language == "c" else "g++"
        options = ["-O3", "-march=native", "-fPIC", "-pipe", "-fvisibility=hidden", *self.tunable.get("flags", [])]
        options += ["-Werror=int-conversion"] if language == "c" else []
        with tempfile.TemporaryDirectory() as folder:
            for name, text in self.tunable.get("headers", {}).items():
                Path(folder, name).write_text(text)
            call = partial(subprocess.run, cwd=folder, text=True, capture_output=True, check=True)
            call([compiler, *options, *flags, "-I.", "-c", "-x", language, "-", "-o", "k.o"], input=self._program())
            # Linked apart: with -ffast-math the library would make its whole process flush tiny floats to zero.
            call([compiler, *flags, "-shared", "-Wl,-z,defs", "k.o", "-o", library, "-lm"])

    def _program(self):
        defined = {name: name for name in self.tunable["params"]} | self.tunable.get("defines", {})
        macros = {name: int(self.evaluate(text, {})) for name, text in defined.items()}
        casts = {
            arg["name"]: f"{'' if 'shape' in arg else '*'}({_C_TYPES[_dtype(arg)]} *)args[{place}]"
            for place, arg in enumerate(self.args)
        }
        linkage, deduced = ("", "__auto_type") if self.tunable["language"] == "c" else ('extern "C" ', "auto")
        calls = ""
        for launch in self.tunable.get("launches", [self.tunable]):
            # The params that a template's entry names are its arguments, and no macros.
            entry = re.sub(r"\w+", lambda word: str(macros.pop(word[0], word[0])), launch["entry"])
            passed = ", ".join(casts[name] for name in launch.get("args", casts))
            calls += f"{{ {deduced} volatile entry = &{entry}; entry({passed}); }}"
        return (
            "".join(f"#define {name} {value}\n" for name, value in macros.items())
            + f"typedef float T, W;\n{self.tunable['source']}\n"
            + f'{linkage}__attribute__((visibility("default"))) void run(void **args) {{ {calls} }}\n'
        )


def _dtype(arg):
    return "float32" if arg["dtype"] in ("T", "W") else arg["dtype"]


def run(library, values):
    """Copies of the arguments, after a call in this process."""
    copies = {name: value.copy() for name, value in values.items()}
    ctypes.CDLL(str(library)).run((ctypes.c_void_p * len(copies))(*(copy.ctypes.data for copy in copies.values())))
    return copies


@contextmanager
def logged_warnings():
    """The records of the SDK's warnings, which is how it tells of a rejection at a first call."""
    handler, logger = BufferingHandler(10**6), logging.getLogger("shapetune")
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
