"""Small faults in C source: each is one replacement within one line."""

import random
import re
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

# Comments, directives and the heads of macros.
_NOT_CODE = re.compile(r"//.*|^#define \w+(\([^)]*\))?|^#.*|__attribute__\(\(.*?\)\)(?=[ ;])", re.MULTILINE)
_OPERAND = r"[\w.]+(?:\[[^][\n]*\]|\([^()\n]*\))*"
_SCALARS = "m n k s height width rows columns depth whole pitch alpha eps share peak factor".split()
_COUNTERS = "i j p u x y top left front row column lane item start".split()
_SIZES = "ROWS COLUMNS LANES WIDTH DEPTH VECTORS UNROLL TALL WIDE DEEP POINTS CHUNK SIZE STRIP VEC ITEMS".split()


def _other(names):
    """A name, for each other of its kind that the file uses."""

    def choices(found):
        return [name for name in names if name != found[0] and re.search(rf"\b{name}\b(?![\[(])", found.string)]

    return rf"(?<!long )(?<!int )(?<!float )(?<!double )(?<!\*)\b(?:{'|'.join(names)})\b(?![\[(]| =)", choices


# For each kind, patterns and what may replace them.
_RULES = {
    "bound": [
        (r" < ", [" <= ", " + 1 < "]),
        (r" <= ", [" < ", " - 1 <= "]),
        (r" >= ", [" > "]),
        (r" > ", [" >= ", " > 1 + "]),
        (r"(for \(\w+ \w+ = \w+);", [r"\1 + 1;"]),
    ],
    "tail or guard": [
        (r"for \(; ", ["for (; 0 && "]),
        (r"\bif \(", ["if (0 && ", "if (1 || "]),
        (r" \? ", [" && 0 ? ", " || 1 ? "]),
        (r" && [^;&|?()\n]+(?=[;)])", [""]),
        (r" \|\| [^;&|?()\n]+(?=[;)]| \?)", [""]),
        (r"(for \([^;\n]*; \w+) (< \w+; \w+ \+= (\w+))", [r"\1 + \3 - 1 \2"]),
    ],
    "step": [
        (r"(\w+)\+\+", [r"\1 += 2"]),
        (r"(; \w+ \+= [\w *]+)(?=[,)])", [r"\1 + 1", r"\1 - 1", r"\1 * 2"]),
    ],
    "index": [
        (r"(?<=[\w)\]])\[([^][\nA-Z]+|[^][\n]* [^][\n]*)\]", [r"[\1 + 1]", r"[\1 - 1]", "[0]"]),
        (r"((?:load|store)\w*\([^(),\n]+)", [r"\1 + 1", r"\1 - 1"]),
        _other(_COUNTERS),
    ],
    "initial value": [
        (r"(?<!; )(?<!\(int \w)(?<!\(long \w) = 0(?=[;,])", [" = 1"]),
        (r"\{0?\}", ["{1}"]),
        (r"-__builtin_inff\(\)", ["0.f", "-100.f"]),
        (r"(memset\(\w+, )0", [r"\g<1>64"]),
        (r"(float \w+ = )\w+\[0\]", [r"\g<1>0"]),
    ],
    "dropped term": [
        (rf" [-+*/] {_OPERAND}", [""]),
        (r"(?<=\]) \+= |(?<=sum) \+= |(?<=s) \+= |(?<=total) \+= ", [" = "]),
        (r"(?m)(?:(?<=\) )|(?<=^    )|(?<=     ))(?!for|if|return|else)\*?\w+(?:\(|\S* \+?= )[^;\n]*;$", [";"]),
    ],
    "swapped scalar": [_other(_SCALARS), _other(_SIZES), (r"alpha(?= \*)", ["2.5f"]), (r"eps(?=\))", ["1e-6"])],
    "operator": [
        (r" \+ ", [" - "]),
        (r" - ", [" + "]),
        (r" \* ", [" + "]),
        (r" / ", [" * "]),
        (r" \+= ", [" -= "]),
        (r" == ", [" != "]),
        (r" != ", [" == "]),
        (r" && ", [" || "]),
        (r" \|\| ", [" && "]),
    ],
    "constant": [
        (r"(?<![\w.-])[1-9]\d*(?![\w.])", lambda found: [str(int(found[0]) + step) for step in (1, -1)]),
        (r"(?<![\w.])\d+\.\d*(?=f?\b)(?!e)", lambda found: [repr(float(found[0]) * by) for by in (1.01, 0.5)]),
    ],
}
KINDS = list(_RULES)


@dataclass(frozen=True)
class Fault:
    kind: str
    file: str
    line: int
    before: str
    after: str

    def __str__(self):
        return f"{self.file}:{self.line + 1} ({self.kind})\n- {self.before.strip()}\n+ {self.after.strip()}"

    def applied_to(self, kernel):
        files = _files(kernel)
        lines = files[self.file].split("\n")
        lines[self.line] = self.after
        files[self.file] = "\n".join(lines)
        headers = kernel.tunable.get("headers", {})
        tunable = kernel.tunable | {"source": files.pop("source"), "headers": headers | files}
        return replace(kernel, document=kernel.document | {"tunables": [tunable]})


def _files(kernel):
    written = {name: text for name, text in kernel.tunable.get("headers", {}).items() if name != "formula.h"}
    return {"source": kernel.tunable["source"], **written}


def _faults_in(file, text, kind):
    code, lines = _NOT_CODE.sub(lambda found: "@" * len(found[0]), text), text.split("\n")
    for pattern, choices in _RULES[kind]:
        for found in re.finditer(pattern, code):
            line = code.count("\n", 0, found.start())
            for choice in choices(found) if callable(choices) else map(found.expand, choices):
                after = (text[: found.start()] + choice + text[found.end() :]).split("\n")[line]
                if after != lines[line] and "@" not in after:
                    yield Fault(kind, file, line, lines[line], after)


def faults(kernel, seed):
    """For each kind, in a shuffled order, all its faults, shuffled too."""
    rng, files = random.Random(seed), _files(kernel)
    by_kind = []
    for kind in rng.sample(KINDS, len(KINDS)):
        # The kernel's own file takes turns with its headers, which other kernels share.
        own, shared = [], []
        for file, text in files.items():
            (own if file == "source" else shared).extend(_faults_in(file, text, kind))
        by_kind.append(list(in_turn(rng.sample(own, len(own)), rng.sample(shared, len(shared)))))
    return by_kind


def in_turn(*iterables):
    """The first of each, then the second of each, and so on."""
    return (item for item in chain.from_iterable(zip_longest(*iterables)) if item is not None)
