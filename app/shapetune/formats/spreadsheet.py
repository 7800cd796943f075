"""Results as CSV that a spreadsheet opens as data, whatever a set's author or a compiler wrote."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

from shapetune.protocol.messages import StoredSet
from shapetune.protocol.transfers import ExportedResult
from shapetune.spec.kernel_set import KernelSet
from shapetune.tuning.key import parse_key, read_value
from shapetune.tuning.outcome import gist

_FIELDS = ("device", "key", "candidate", "tunable", "status", "checked", "time_us", "spread")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Where lists are parted by semicolons, a spreadsheet starts a cell after each. Some read full-width signs too.
_FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def inert(cell: Any) -> Any:
    """Text on one line, with an apostrophe wherever a formula could start. Numbers stay numbers."""
    return _FORMULA.sub("'", _CONTROL.sub(" ", cell)) if isinstance(cell, str) else cell


class CsvWriter:
    """A row for each result, with a column for each field of the key and each param."""

    encoding = "utf-8-sig"  # without the mark, Excel reads the locale's code page

    def __init__(self, file: TextIO, stored: StoredSet, kernel_set: KernelSet | None) -> None:
        """A client's functions have no `kernel_set`, and their keys have no fields."""
        self._table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        self._origin = [inert(stored.name), stored.version]
        self._key_fields = sorted(kernel_set.key_fields) if kernel_set else []
        tunables = kernel_set.spec.tunables if kernel_set else []
        self._params = list(dict.fromkeys(name for tunable in tunables for name in tunable.params))
        self.count = 0
        spread_out = [*(f"key.{name}" for name in self._key_fields), *(f"params.{name}" for name in self._params)]
        self._table.writerow(["set", "version", *_FIELDS, "detail", *spread_out])

    def write(self, results: Iterable[ExportedResult]) -> None:
        for result in results:
            key = parse_key(result.key) if self._key_fields else {}
            cells = [*(getattr(result, name) for name in _FIELDS), result.detail and gist(result.detail)]
            cells += [read_value(key.get(name, "")) for name in self._key_fields]
            cells += map(result.params.get, self._params)
            self._table.writerow([*self._origin, *map(inert, cells)])
            self.count += 1

    def finish(self) -> None:
        """A table has no closing line."""
