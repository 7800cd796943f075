"""A sweep's shapes, from a file or from the command line. Values stay text until the set says what they are."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Any

from shapetune import messages
from shapetune.cli.arguments import shape_of
from shapetune.client.operations import Shape
from shapetune.spec.errors import SpecError
from shapetune.spec.files import read_text, without_repeats
from shapetune.tuning.values import read_value

_REMARK = re.compile(r'\A"?sep=."?$|^"?# .*', re.MULTILINE)  # Excel's hint, and comments; `#N/A` is a cell
_RANGE = re.compile(r"(\d{1,15})\s*\.\.\s*(\d{1,15})(?:\s*\+\s*(\d{1,15}))?")


def read_shapes(path: Path) -> dict[str, dict[str, Any]]:
    """Each shape, under the words for its place in the file: a JSON list of objects, or a table with a header."""
    text = read_text("", path)
    try:
        shapes = _objects(text) if path.suffix.lower() == ".json" else _rows(text)
    except (ValueError, RecursionError, csv.Error) as error:
        raise SpecError(str(path), str(error)) from None
    if not 1 <= len(shapes) <= messages.MAX_SWEEP:
        raise SpecError(str(path), f"it has {len(shapes)} shapes, and a sweep takes 1 to {messages.MAX_SWEEP}")
    return {f"{path}, {place}": shape for place, shape in shapes.items()}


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


def setting(name: str, value: Any, is_array: bool) -> Any:
    form = {"shape": value} if isinstance(value, list) else value
    if (
        is_array
        and isinstance(form, dict)
        and isinstance(form.get("shape"), list)
        and form.keys() <= {"shape", "dtype"}
    ):
        return Shape([setting(name, size, False) for size in form["shape"]], form.get("dtype"))
    if not isinstance(value, str):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    text = re.sub(r"(?<=\d) (?=\d{3}\b)", "", unicodedata.normalize("NFKC", value))  # 11 008
    if not is_array and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise SpecError(
            name, f"{text} could be {text.replace(',', '')} or {text.replace(',', '.')}; write one of those"
        )
    text = text if is_array else re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", text)
    # Spreadsheets write 512 as 512.0. With three zeros the point may be a thousands separator, so that is refused.
    text = re.sub(r"^(\d+)\.00?$", r"\1", text)
    return shape_of(name, text) if is_array else read_value(text)


def _objects(text: str) -> dict[str, dict[str, Any]]:
    items = json.loads(text, object_pairs_hook=without_repeats)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError('expected a list of objects, such as [{"M": 64, "N": 128}]')
    return {
        f"item {n}": {k: value for k, value in item.items() if value is not None} for n, item in enumerate(items, 1)
    }


def _rows(text: str) -> dict[str, dict[str, Any]]:
    text = _REMARK.sub("", text)
    # Names have no punctuation, so the header shows which mark parts the columns.
    mark = re.match(r"\s*[^,;\t\n]*([,;\t])", text)
    reader = csv.reader(io.StringIO(text), delimiter=mark[1] if mark else ",", skipinitialspace=True, strict=True)
    rows = {}
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            rows[reader.line_num] = cells
    header = rows.pop(min(rows)) if rows else []
    for name, count in Counter(filter(None, header)).items():
        if count > 1 or not name.isidentifier():
            problem = "is there twice" if count > 1 else "is not a name"
            raise ValueError(f"the first line must name the columns, as in M,N,K, and {name[:40]!r} {problem}")
    shapes = {}
    for line, cells in rows.items():
        named = [(name, cell) for name, cell in zip_longest(header, cells, fillvalue="") if cell]
        if not all(name for name, _ in named):
            raise ValueError(f"line {line} has a value in a column that the first line does not name")
        shapes[f"line {line}"] = dict(named)
    return shapes
