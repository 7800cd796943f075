"""Several candidates in one translation unit.

Starting the compiler, parsing system headers and linking cost more than most kernels do, so one call takes
many copies of a source, each with its file-scope names renamed by macros. The scan for those names is only
a good guess: a wrong one makes the batch fail to compile or link, and its candidates are then built singly.
"""

import re
from functools import lru_cache

from shapetune.spec.recipe import Unit

_COMMENT_OR_TEXT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)|\"(?:\\.|[^\"\\\n])*\"?", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)[ \t]*(\w*).*", re.MULTILINE)
_TOKEN = re.compile(r"\w+|::|\S")
# These would reach from one copy into the next, or run as the library loads.
_LEAKS = re.compile(
    r"#\s*(undef|pragma(?!\s+(omp|unroll|nounroll|ivdep|clang\s+loop|GCC\s+(unroll|ivdep))))"
    r"|_Pragma|constructor|__COUNTER__|NDEBUG"
)
_KEYWORDS = frozenset(
    """alignas asm auto bool char class const constexpr decltype double enum extern final float inline int long
    namespace noexcept operator restrict short signed sizeof static static_assert struct typedef typename typeof union
    unsigned void volatile""".split()
)
_AFTER_A_DECLARED_NAME = frozenset(["(", "[", "=", ";", ",", "{", "}", ":", "final", "__attribute__"])


def can_share(unit: Unit) -> bool:
    if unit.language not in ("c", "c++") or (names := _scan(unit.source, unit.headers)) is None:
        return False
    # Undefining a copy's macros would take a flag's with them, and renaming would hide it.
    from_flags = {flag[2:].partition("=")[0] for flag in unit.flags if flag.startswith("-D")}
    return from_flags.isdisjoint([*names[0], *names[1], *dict(unit.macros)])


def isolate(unit: Unit, index: int, text: str) -> str:
    """Wrap one copy so that it neither meets the others' names nor leaves its macros behind."""
    declared, defined = _scan(unit.source, unit.headers) or ((), ())
    given = [name for name, _ in unit.macros]
    renamed = [name for name in declared if name not in given and name not in dict(unit.types)]
    before = "".join(f"#define {name} {name}_shapetune{index}\n" for name in renamed)
    return before + text + "".join(f"#undef {name}\n" for name in (*renamed, *defined, *given))


@lru_cache(maxsize=16)
def _scan(source: str, headers: tuple[tuple[str, str], ...]) -> tuple[list[str], list[str]] | None:
    """The names that the code declares at file scope, and the macros that it defines."""
    text = "\n".join([*(text for _, text in headers), source]).replace("\\\n", "")
    text = _COMMENT_OR_TEXT.sub(lambda found: '"' if found[0][0] == '"' else " ", text)
    if _LEAKS.search(text):
        return None
    defined = {name for directive, name in _DIRECTIVE.findall(text) if directive == "define"}
    tokens = ["", "", *_TOKEN.findall(_DIRECTIVE.sub("", text)), ""]

    declared = set()
    nesting: list[bool] = []  # for each open bracket, whether it hides the names inside
    hidden, in_initialiser = 0, False
    for index in range(2, len(tokens) - 1):
        earlier, previous, token, following = tokens[index - 2 : index + 2]
        if token in ("(", "[", "{"):
            nesting.append(not (token == "{" and ("enum" in (earlier, previous) or previous == '"')))
            hidden += nesting[-1]
        elif token in (")", "]", "}"):
            hidden -= nesting.pop() if nesting else 0
            in_initialiser &= token != "}" or hidden > 0
        elif hidden:
            continue
        elif token in ("=", ",", ";", ">"):
            in_initialiser = token == "="
        elif following in _AFTER_A_DECLARED_NAME and not in_initialiser:
            borrowed = previous == "::" or earlier == "using"
            if token.isidentifier() and not borrowed and not re.match(r"_[_A-Z]", token):
                declared.add(token)
    return sorted(declared - defined - _KEYWORDS), sorted(defined)
