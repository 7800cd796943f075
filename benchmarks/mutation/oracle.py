"""Whether a mutant differs from its original, decided without shapetune.

It does not if it compiles to the same code as the original. Otherwise both run over a sweep, as they are built for
serving and then under AddressSanitizer. A crash, a hang or an access out of bounds is a difference. So is an element
that moves by more than 1e-4 of (its size + the output's root mean square), plus 1e-6 of what the original makes of
the inputs' absolute values, which allows for a reordered sum that cancels.
"""

import hashlib
import json
import os
import shutil
import signal
import subprocess
from contextlib import closing
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np

from benchmarks import standalone
from benchmarks.mutation import sweep

_HERE = Path(__file__).parent
_SANITIZED = ("-O1", "-fsanitize=address")
_SANITIZER_EXIT = 77
_SANITIZER_OPTIONS = f"exitcode={_SANITIZER_EXIT}:detect_leaks=0:symbolize=0:handle_segv=0:quarantine_size_mb=4"


class Finding(StrEnum):
    NO_COMPILE = "does not compile"
    SAME_CODE = "same code"
    SAME_RESULTS = "same results"
    WRONG = "wrong values"
    CRASH = "crash"
    HANG = "hang"
    OUT_OF_BOUNDS = "out of bounds"


@dataclass(frozen=True)
class Opinion:
    """`witness` is the place in the sweep of a case that shows a difference, inside the tuned key if one does."""

    finding: Finding
    witness: int | None = None


def build_driver(folder):
    subprocess.run(
        ["gcc", "-O1", "-fsanitize=address", _HERE / "driver.c", "-o", folder / "driver", "-ldl"], check=True
    )
    return folder / "driver"


class Oracle:
    """For one subject. `folder` is for this run alone, and `cache` keeps opinions and binaries between runs."""

    def __init__(self, subject, driver, folder, cache):
        self.subject, self._driver, self._folder, self._cache = subject, driver, folder, cache
        folder.mkdir()
        self.original = folder / "original.so"
        subject.kernel.build(self.original)
        (self.output,) = subject.kernel.outputs
        self.cases, self._originals = [], []
        for case in sweep.cases(subject):
            result = standalone.run(self.original, case.values)[self.output].ravel()
            absolute = standalone.run(self.original, {name: np.asarray(abs(x)) for name, x in case.values.items()})
            margin = _margin(result, absolute[self.output].ravel())
            # Where the original itself strays from float64, there is no right answer to hold a mutant to.
            if _agree(subject.expected(case.values), result, margin):
                self.cases.append(case)
                self._originals.append((result, margin))
        assert self.cases[0].dims == subject.dims, f"{subject.name} is wrong before any mutation"

        with (folder / "cases").open("wb") as file:
            for case in self.cases:
                file.write(np.int64(len(case.values)).tobytes())
                file.writelines(np.int64(value.nbytes).tobytes() + value.tobytes() for value in case.values.values())
        inputs = (self.original, folder / "cases", Path(__file__), Path(standalone.__file__), _HERE / "driver.c")
        self._digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()

    def is_right(self, witness, result):
        return _agree(result.ravel(), *self._originals[witness])

    def library(self, kernel):
        """Where a mutant that differs is kept, as it is built for serving."""
        text = json.dumps([self._digest, kernel.tunable], sort_keys=True)
        return self._cache / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.so"

    def opinion(self, kernel):
        record = self.library(kernel).with_suffix(".json")
        if not record.exists():
            draft = record.with_suffix(f".{os.getpid()}")
            draft.write_text(json.dumps(asdict(self._examine(kernel))))
            draft.replace(record)
        fields = json.loads(record.read_text())
        return Opinion(Finding(fields["finding"]), fields["witness"])

    def _examine(self, kernel):
        library = self._folder / "mutant.so"
        try:
            kernel.build(library)
        except subprocess.CalledProcessError:
            return Opinion(Finding.NO_COMPILE)
        if library.read_bytes() == self.original.read_bytes():
            return Opinion(Finding.SAME_CODE)
        shutil.copy(library, self.library(kernel))
        served = self._sweep(library)
        if self._is_in_key(served):
            return served
        kernel.build(library, *_SANITIZED)
        sanitized = self._sweep(library)
        if sanitized.finding is Finding.OUT_OF_BOUNDS and (served.witness is None or self._is_in_key(sanitized)):
            return sanitized
        return served

    def _is_in_key(self, opinion):
        return opinion.witness is not None and self.cases[opinion.witness].in_key

    def _sweep(self, library):
        place = list(self.cases[0].values).index(self.output)
        command = [self._driver, library, self._folder / "cases", str(place)]
        environment = os.environ | {"ASAN_OPTIONS": _SANITIZER_OPTIONS}
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with process, closing(process.stdout):
            for witness, (result, _) in enumerate(self._originals):
                printed = process.stdout.read(result.nbytes)
                if len(printed) < result.nbytes:
                    ends = {_SANITIZER_EXIT: Finding.OUT_OF_BOUNDS, -signal.SIGVTALRM: Finding.HANG}
                    assert process.wait() != 2, "the driver could not read its files"
                    return Opinion(ends.get(process.returncode, Finding.CRASH), witness)
                if printed != result.tobytes() and not self.is_right(witness, np.frombuffer(printed, result.dtype)):
                    process.kill()
                    return Opinion(Finding.WRONG, witness)
        return Opinion(Finding.SAME_RESULTS)

    def passes_its_original(self):
        """The control: under the sanitizer too, the kernel without a fault shows none."""
        self.subject.kernel.build(self._folder / "control.so", *_SANITIZED)
        return self._sweep(self._folder / "control.so").witness is None


def _margin(result, on_absolute_values):
    size, absolute = (np.nan_to_num(abs(np.float64(x)), nan=0, posinf=0) for x in (result, on_absolute_values))
    return np.float32(1e-4 * (size + np.sqrt(np.mean(size**2))) + 1e-6 * absolute)


@np.errstate(all="ignore")
def _agree(got, expected, margin):
    return bool(np.all((abs(got - expected) <= margin) | (got == expected) | (np.isnan(got) & np.isnan(expected))))
