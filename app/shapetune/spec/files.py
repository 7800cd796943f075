"""Reading a set from a JSON or TOML file, with the source files that it names."""

import io
import json
import os
import tomllib
from pathlib import Path
from typing import Any

from shapetune.spec.errors import SpecError

MAX_FILE_BYTES = 8 * 2**20
SUFFIXES = (".toml", ".json")


def names_a_file(set_or_file: str) -> bool:
    return Path(set_or_file).suffix.lower() in SUFFIXES or os.sep in set_or_file


def read_set(path: Path) -> dict[str, Any]:
    """The set as it travels over HTTP: every `source_file` and header replaced by its text."""
    if path.suffix.lower() not in SUFFIXES:
        raise SpecError(str(path), "a set's file must end in .toml or .json")
    text = read_text("", path)
    try:
        is_toml = path.suffix.lower() == ".toml"
        document = tomllib.loads(text) if is_toml else json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise SpecError(str(path), str(error)) from None
    if not isinstance(document, dict):
        raise SpecError(str(path), "a set is an object with a name, args, a reference and tunables")

    holders = {"reference": document.get("reference")}
    holders |= {f"tunables[{index}]": tunable for index, tunable in _tables(document, "tunables")}
    for part in ("init", "compare"):
        holders |= {f"args[{index}].{part}": arg.get(part) for index, arg in _tables(document, "args")}
    for field, holder in holders.items():
        if isinstance(holder, dict):
            _inline(field, holder, path.parent)
    return document


def _tables(document: dict[str, Any], field: str) -> list[tuple[int, dict[str, Any]]]:
    items = document.get(field)
    listed = enumerate(items) if isinstance(items, list) else ()
    return [(index, item) for index, item in listed if isinstance(item, dict)]


def _inline(field: str, holder: dict[str, Any], folder: Path) -> None:
    if "source_file" in holder:
        if "source" in holder:
            raise SpecError(field, "give source or source_file, not both")
        holder["source"] = read_text(f"{field}.source_file", folder / str(holder.pop("source_file")))
    headers = holder.get("headers")
    if isinstance(headers, list):
        headers = {str(name): name for name in headers}
    if isinstance(headers, dict):
        holder["headers"] = {name: read_text(f"{field}.headers", folder / str(file)) for name, file in headers.items()}


def read_text(field: str, path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe or a device has no size to ask for
        if len(data) > MAX_FILE_BYTES:
            raise SpecError(field, f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise SpecError(field, f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except OSError as error:
        raise SpecError(field, f"cannot read {str(path)[:300]}: {error.strerror}") from None


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, value in pairs:
        if name in table:
            raise ValueError(f"{name!r} is given twice")
        table[name] = value
    return table
