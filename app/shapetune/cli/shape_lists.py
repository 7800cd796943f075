"""A sweep's shapes: from a file, or from the lists and ranges on a command line."""

import csv
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shapetune.protocol import messages
from shapetune.spec.errors import SpecError
from shapetune.spec.files import read_text, without_repeats
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.shape_text import read_named
from shapetune.spec.problem.shapes import settable_names

Shapes = dict[str, dict[str, Any]]  # each under the words for its place
_REMARK = re.compile(r'^"?# .*', re.MULTILINE)  # `#N/A` is a cell
_RANGE = re.compile(r"(\d{1,15})\s*\.\.\s*(\d{1,15})(?:\s*\+\s*(\d{1,15}))?")
_LINES_ABOVE_A_HEADER = 50
_MOST_COLUMNS = 1000


def read_shapes(path: Path, kernel_set: KernelSet, elsewhere: Collection[str] = ()) -> tuple[Shapes, list[str]]:
    """From a table with a header, or a JSON list of objects. Also returns the columns that the set has no use for.
    `elsewhere` are the names that the file need not give."""
    text = read_text("", path)
    try:
        labels, rows = _objects(text) if path.suffix.lower() == ".json" else _table(text, kernel_set)
        if not 1 <= len(rows) <= messages.MAX_SWEEP:
            raise ValueError(f"it has {'too many' if rows else 'no'} shapes; a sweep takes 1 to {messages.MAX_SWEEP}")
        if len(labels) > _MOST_COLUMNS:
            raise ValueError(f"it has {len(labels)} columns, and may have {_MOST_COLUMNS}")
        names = _names(labels, kernel_set)
        ignored = [label for label in labels if label not in names]
        for label in ignored:
            lacking = {name.lower(): name for name in settable_names(kernel_set) - {*names.values(), *elsewhere}}
            if near := get_close_matches(label[:80].lower(), lacking, n=1, cutoff=0.75):
                raise ValueError(f"{label!r:.80} may be {lacking[near[0]]!r} misspelt; correct it, or rename it")
    except (ValueError, RecursionError, csv.Error) as error:
        raise SpecError(str(path), str(error)) from None
    shapes: Shapes = {}
    for place, row in rows.items():
        try:
            shapes[f"{path}, {place}"] = _shape(row, names, kernel_set)
        except SpecError as error:
            raise SpecError(f"{path}, {place}", str(error)) from None
    return shapes, ignored


def alternatives(name: str, text: str) -> list[str]:
    """`64,100`; `64..512`, which doubles; `100..300+50`, which steps."""
    values: list[str] = []
    for item in (item.strip() for item in text.split(",")):
        if ".." not in item:
            values.append(item)
            continue
        found = _RANGE.fullmatch(item)
        first, last, step = map(int, found.groups("1")) if found else (0, 0, 0)
        if not found or not 1 <= first <= last or not step:
            raise SpecError(name, f"expected a rising range such as 64..512 or 100..300+50, not {item[:60]!r}")
        sizes = range(first, last + 1, step) if found[3] else [first << n for n in range((last // first).bit_length())]
        if len(sizes) > messages.MAX_SWEEP:
            raise SpecError(name, f"{item} makes {len(sizes)} shapes, and a sweep may have {messages.MAX_SWEEP}")
        values += map(str, sizes)
    return values


def _names(labels: Collection[str], kernel_set: KernelSet) -> dict[str, str]:
    """The set's name for each label that stands for one: as it is, or else in another case. `dtype` stands for a
    set's only dtype variable that has no default."""
    known = settable_names(kernel_set)
    names = {label: label for label in labels if label in known}
    spellings = [(name.lower(), name) for name in known - names.keys()]
    variables = [name for name in kernel_set.spec.dtype_variables if name not in kernel_set.spec.defaults]
    if len(variables) == 1 and variables[0] not in names:
        spellings.append(("dtype", variables[0]))
    for label in (label for label in labels if label not in known):
        if len(meant := [name for spelling, name in spellings if spelling == label.lower()]) == 1:
            names[label] = meant[0]
    return names


def _shape(row: Mapping[str, Any], names: Mapping[str, str], kernel_set: KernelSet) -> dict[str, Any]:
    shape, arrays = {}, {arg.name for arg in kernel_set.spec.arrays}
    for name, cell in ((names[label], cell) for label, cell in row.items() if label in names):
        if name in shape:
            raise SpecError(name, "it is given twice")
        plain = _plain(name, cell, name in arrays) if isinstance(cell, str) else cell
        shape[name] = read_named(kernel_set, name, plain)
    return shape


def _plain(name: str, cell: str, is_array: bool) -> str:
    """Without a spreadsheet's spaces between thousands, its minus sign and its decimal comma."""
    text = re.sub(r"(?<=\d) (?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell).strip()).replace("\u2212", "-")
    if is_array or not re.fullmatch(r"-?\d+,\d+(e[-+]?\d+)?", text, re.IGNORECASE):
        return text
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise SpecError(
            name, f"{text} could be {text.replace(',', '')} or {text.replace(',', '.')}; write one of those"
        )
    return text.replace(",", ".")


def _objects(text: str) -> tuple[list[str], Shapes]:
    items = json.loads(text, object_pairs_hook=without_repeats)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError('expected a list of objects, such as [{"M": 64, "N": 128}]')
    numbered = enumerate(items[: messages.MAX_SWEEP + 1], 1)
    rows = {f"item {n}": {k: value for k, value in item.items() if value is not None} for n, item in numbered}
    return list(dict.fromkeys(chain.from_iterable(rows.values()))), rows


def _table(text: str, kernel_set: KernelSet) -> tuple[list[str], Shapes]:
    lines = _REMARK.sub("", text).split("\n")
    above, mark, header = _header(lines, kernel_set)
    while not header[-1]:
        header.pop()
    if twice := [label for label in _names(header, kernel_set) if header.count(label) > 1]:
        raise ValueError(f"the column {twice[0]!r} is there twice")
    reader = csv.reader((f"{line}\n" for line in lines[above:]), delimiter=mark, skipinitialspace=True, strict=True)
    rows: Shapes = {}
    try:
        for cells in islice(filter(any, map(_stripped, reader)), messages.MAX_SWEEP + 1):
            if any(cells[len(header) :]):
                raise csv.Error("it has more values than the header has columns")
            if re.fullmatch(r"(grand )?totals?:?", cells[0], re.IGNORECASE):
                raise csv.Error("it looks like a row of totals; delete it, or start it with '# '")
            rows[f"line {above + reader.line_num}"] = {n: cell for n, cell in zip(header, cells, strict=False) if cell}
    except csv.Error as error:
        raise ValueError(f"line {above + reader.line_num}: {error}") from None
    return list(dict.fromkeys(filter(None, header))), rows


def _header(lines: list[str], kernel_set: KernelSet) -> tuple[int, str, list[str]]:
    """The line that has most of the set's names: its number, the mark between its cells, and those."""
    filled = islice(((number, line) for number, line in enumerate(lines, 1) if line), _LINES_ABOVE_A_HEADER + 1)
    readings = (
        (number, mark, _stripped(next(csv.reader([line], delimiter=mark, skipinitialspace=True))))
        for number, line in filled
        for mark in ",;\t"
    )
    best = max(readings, key=lambda reading: len(_names(set(reading[2]), kernel_set)), default=None)
    if not best or not _names(set(best[2]), kernel_set):
        known = ", ".join(sorted(settable_names(kernel_set)))
        raise ValueError(f"a line above the shapes must name the columns, with some of {known:.300}")
    return best


def _stripped(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells]
