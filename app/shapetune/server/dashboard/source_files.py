"""A set as files to read, and what differs between two versions' files."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice, takewhile
from typing import Any, Literal, NamedTuple

DEFINITION = "The set, without its code"
MOST_LINES = 3000  # of one file on a page
_MOST_PAIRS = 2000**2  # matching takes time in proportion to the product of the lengths, at least
_CONTEXT = 3
_HOLD_CODE = ("args", "init", "compare", "reference", "tunables")


@dataclass(frozen=True)
class File:
    """`names` are the places in the set that have this same text."""

    names: list[str]
    text: str

    @property
    def lines(self) -> list[str]:
        """One more than are shown, if there are more."""
        return self.text.removesuffix("\n").split("\n", MOST_LINES)


class Line(NamedTuple):
    kind: Literal["kept", "removed", "added", "gap"]
    number: int | None
    text: str


@dataclass(frozen=True)
class Difference:
    names: list[str]
    old: str
    new: str

    @property
    def lines(self) -> list[Line]:
        return list(islice(_difference(self.old.splitlines(), self.new.splitlines()), MOST_LINES + 1))


def files_of(document: Mapping[str, Any]) -> list[File]:
    names = defaultdict(list)
    for name, text in _texts(document).items():
        names[text].append(name)
    return [File(each, text) for text, each in names.items()]


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Difference]:
    before, after, names = _texts(old), _texts(new), defaultdict(list)
    for name in after | before:
        names[before.get(name, ""), after.get(name, "")].append(name)
    return [Difference(each, *texts) for texts, each in names.items() if texts[0] != texts[1]]


def _texts(document: Mapping[str, Any]) -> dict[str, str]:
    """Each source and header by its place, which names tunables rather than counting them, and then all else."""
    texts: dict[str, str] = {}

    def without_code(part: Any, place: list[str]) -> Any:
        if isinstance(part, list):
            return [without_code(each, [*place, each["name"]]) if _is_named(each) else each for each in part]
        if not isinstance(part, dict):
            return part
        if "source" in part:
            texts[" / ".join(place)] = part["source"]
            texts.update({" / ".join([*place, name]): text for name, text in part.get("headers", {}).items()})
        rest = {name: value for name, value in part.items() if name not in ("source", "headers")}
        return {n: without_code(v, [*place, n]) if n in _HOLD_CODE else v for n, v in rest.items()}

    rest = without_code(document, [])
    return {DEFINITION: "\n".join(_outline(rest, ""))} | texts


def _is_named(part: Any) -> bool:
    return isinstance(part, dict) and "name" in part


def _outline(part: dict[str, Any], indent: str) -> Iterator[str]:
    """As YAML, with a line for each field, so that a change to one is a change to one line."""
    for name, value in sorted(part.items(), key=lambda field: field[0] != "name"):
        if isinstance(value, dict) and value:
            yield f"{indent}{name}:"
            yield from _outline(value, indent + "  ")
        elif isinstance(value, list) and value and all(isinstance(each, dict) and each for each in value):
            yield f"{indent}{name}:"
            for each in value:
                first, *more = _outline(each, indent + "    ")
                yield f"{indent}  - {first.lstrip()}"
                yield from more
        else:
            yield f"{indent}{name}: {json.dumps(value, ensure_ascii=False)}"


def _difference(old: list[str], new: list[str]) -> Iterator[Line]:
    start = max(_alike(old, new) - _CONTEXT, 0)
    end = max(_alike(old[start:][::-1], new[start:][::-1]) - 2 * _CONTEXT, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    groups: Any = [[("replace", 0, len(old), 0, len(new))]]
    if len(old) * len(new) <= _MOST_PAIRS:
        groups = SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
    for index, group in enumerate(groups):
        if index:
            yield Line("gap", None, "")
        for tag, old_first, old_end, new_first, new_end in group:
            if tag != "equal":
                yield from (Line("removed", start + n + 1, old[n]) for n in range(old_first, old_end))
            kind: Any = "kept" if tag == "equal" else "added"
            yield from (Line(kind, start + n + 1, new[n]) for n in range(new_first, new_end))


def _alike(old: list[str], new: list[str]) -> int:
    """How many lines they begin with in common."""
    return sum(takewhile(bool, map(str.__eq__, old, new)))
