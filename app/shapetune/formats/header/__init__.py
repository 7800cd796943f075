"""A set's winners and its rule as a header for C and C++: a function from a shape to a candidate's params."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from shapetune.formats.header.expressions import Translator, number
from shapetune.formats.lock_file import Lock
from shapetune.protocol.lock_records import LockedRule, LockedSet, RuleTree, record_name
from shapetune.spec.candidates import Candidate
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.admission import Admission
from shapetune.tuning.decision_tree import Split
from shapetune.tuning.key import parse_key, read_value

_NO_RULE = {"shapes": 0, "trees": []}


def header_text(lock: Lock, name: str, version: str, hardware: str) -> tuple[str, int]:
    """And how many tuned keys it has. The lock must have this version of the set for this hardware."""
    stored = LockedSet.model_validate(lock.records[record_name("set", name, version, hardware)])
    kernel_set, start = KernelSet.stored(stored.document, version), record_name("winners", name, version, hardware, "")
    rule = LockedRule.model_validate(lock.records.get(record_name("rule", name, version, hardware), _NO_RULE))
    prefix = "shapetune_" + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    translator = Translator(kernel_set, stored.properties, prefix)

    rankings = {}
    for record, contents in lock.records.items():
        if record.startswith(start) and (fields := _key_fields(kernel_set, record.removeprefix(start))) is not None:
            rankings[tuple(map(translator.encode, fields))] = [entry["name"] for entry in contents["ranking"]]
    names = {candidate.name for tree in rule.trees for candidate in tree.candidates}.union(*rankings.values())
    if not names:
        raise SpecError("", f"{name} has no winners on {hardware} that a program's calls could have")
    candidates = [kernel_set.candidates[name] for name in sorted(names)]
    lists = _Lists([candidate.name for candidate in candidates])
    params = _param_types(candidates)

    keys = [_braces([*map(number, key), "0", str(lists.place_of(rankings[key]))]) for key in sorted(rankings)]
    trees = [line for tree in rule.trees for line in _tree(tree, translator, lists)]
    parts = {
        "key": ", ".join([*(translator.value(field) for _, field in sorted(kernel_set.key_fields.items())), "0"]),
        "takes": translator.all_of(translator.value(condition) for condition in kernel_set.spec.requires),
        "serves": _lines((f"{_serves(translator, each)}," for each in candidates), 2),
        "planned": _lines((f"{_is_planned(translator, Admission.of(kernel_set, n)) or 1}," for n in sorted(names)), 2),
        "keys": _lines((f"{row}," for row in keys or [_braces(["INFINITY"] * (len(kernel_set.key_fields) + 2))]), 2),
        "trees": _lines(trees, 1),
    }
    text = Template(files(__package__).joinpath("template.h").read_text()).substitute(
        parts,
        p=prefix,
        P=prefix.upper(),
        about=re.sub(r"[^\w .,:-]", "_", f"{name}, version {version}, on {hardware}", flags=re.ASCII),
        version=_string(version),
        width=len(kernel_set.key_fields) + 1,
        members=_lines((f"{kind}{'' if '*' in kind else ' '}param_{param};" for param, kind in params.items()), 1),
        candidates=_lines((f"{_initializer(each, params)}," for each in candidates), 1),
        lists=_lines(lists.rows(), 2),
        parameters="".join(f"{each}, " for each in translator.parameters.values()),
        steps=_lines(translator.steps, 1),
        unused=" ".join(f"(void)arg_{name};" for name in translator.parameters),
        words=_lines((f"{_string(word)}," for word in translator.words), 2),
        sizes=", ".join(str(DTYPES[word].size) if word in DTYPES else "NAN" for word in translator.words),
    )
    return text, len(rankings)


class _Lists:
    """The rankings, each once, end to end in one array, with -1 after each."""

    def __init__(self, names: Sequence[str]) -> None:
        self._numbers = {name: index for index, name in enumerate(names)}
        self._places, self._length = {tuple[int, ...](): 0}, 1

    def place_of(self, ranking: Iterable[str]) -> int:
        if (numbers := tuple(self._numbers[name] for name in ranking)) not in self._places:
            self._places[numbers] = self._length
            self._length += len(numbers) + 1
        return self._places[numbers]

    def rows(self) -> list[str]:
        return [" ".join(f"{each}," for each in (*numbers, -1)) for numbers in self._places]


def _key_fields(kernel_set: KernelSet, key: str) -> list[Any] | None:
    """In the order of their names. None for a key that only a special request has, such as one for a warm cache."""
    fields: dict[str, Any] = {name: read_value(text) for name, text in parse_key(key).items()}
    for name in kernel_set.optional_fields - fields.keys():
        array = kernel_set.layout_variables.get(name)
        fields[name] = array.row_major if array else kernel_set.spec.defaults[name].value(fields)
    return [fields[name] for name in sorted(fields)] if fields.keys() == kernel_set.key_fields.keys() else None


def _serves(translator: Translator, candidate: Candidate) -> str:
    return translator.all_of(translator.value(condition, candidate.params) for condition in candidate.kernel.requires)


def _is_planned(translator: Translator, admission: Admission) -> str:
    return " || ".join(
        f"({translator.value(own, admission.candidate.params, of_the_key=True)} >= 0 && "
        f"{translator.value(of_the_group, of_the_key=True)} >= 0)"
        for own, of_the_group in admission.priorities
    )


def _tree(part: RuleTree, translator: Translator, lists: _Lists) -> list[str]:
    def test(split: Split) -> str:
        names, per = ([translator.variable(name) for name in names] for names in (split.names, split.per))
        if split.multiple:
            return f"{translator.prefix}_mod({names[0]}, {number(split.multiple)}) == 0"
        return f"{' * '.join(names)} <= {' * '.join([number(split.limit), *per])}"

    def subtree(place: int, depth: int) -> list[str]:
        node, indent = part.tree.nodes[place], "    " * depth
        if not isinstance(node, Split):
            return [f"{indent}guesses = {lists.place_of(part.candidates[each].name for each in node)};"]
        first, second = subtree(place + 1, depth + 1), subtree(node.otherwise, depth + 1)
        return [f"{indent}if ({test(node)}) {{", *first, f"{indent}}} else {{", *second, f"{indent}}}"]

    matches = [f"{translator.variable(name)} == {number(translator.encode(word))}" for name, word in part.words.items()]
    return [f"if ({' && '.join(matches) or '1'}) {{", *subtree(0, 1), "}"]


def _param_types(candidates: Sequence[Candidate]) -> dict[str, str]:
    """The narrowest that holds all of a param's values, in any tunable."""
    types = {}
    for name in sorted({name for candidate in candidates for name in candidate.params}):
        values = [value for candidate in candidates for value in candidate.kernel.params.get(name, ())]
        if any(isinstance(value, str) for value in values):
            types[name] = "const char *"
        else:
            types[name] = "long long" if all(isinstance(v, int) and abs(v) < 2**63 for v in values) else "double"
    return types


def _initializer(candidate: Candidate, params: dict[str, str]) -> str:
    def literal(value: Any, kind: str) -> str:
        if "*" in kind:
            return "NULL" if value is None else _string(str(value))
        return number(value or 0) if kind == "double" else str(int(value or 0))

    about = (candidate.name, candidate.kernel.name, candidate.kernel.language)
    return _braces(
        [*map(_string, about), *(literal(candidate.params.get(name), kind) for name, kind in params.items())]
    )


def _string(text: str) -> str:
    """All but plain characters are in octal, so that no text ends the literal or makes a trigraph."""
    plain = re.sub(rb"[^\w .,=+\[\]-]", lambda found: b"\\%03o" % found[0][0], text.encode())
    return f'"{plain.decode()}"'


def _braces(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"


def _lines(lines: Iterable[str], depth: int) -> str:
    return "\n".join("    " * depth + line for line in lines)
