"""Whatever text or document comes in, a parser gives a value or a `ValueError` that can be shown and stored."""

import copy
import json
from contextlib import contextmanager, suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as some

from shapetune.kernels import builtin_sets
from shapetune.spec.errors import SpecError
from shapetune.spec.expression import FUNCTIONS, MAX_LENGTH, Expression
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.span import Undecided, span
from shapetune.tuning.key import format_key, parse_key
from tests.sets import N, X, Y, kernel, make_set

# Python's own parser warns of such things as "1if".
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")

ATOMS = [
    "N",
    "M",
    "T",
    "0",
    "1",
    "-1",
    "2",
    "0.5",
    "1e9",
    "1e308",
    "2**255",
    "True",
    "None",
    "'float32'",
    r"'\x20\x20'",
]
OPERATORS = "+ - * / // % ** << >> & | ^ < <= == != > and or in is @".split()
SCRAPS = [*ATOMS, *OPERATORS, *FUNCTIONS, *"()[]{},.:;=~'\"\\#\n\0 _é\ud800", "not ", "if ", "else ", "lambda:", "f'"]
CHARACTERS = some.characters(exclude_categories=())


def _compound(inner):
    arguments = some.lists(inner | some.builds("{}={}".format, some.sampled_from(["min", "base"]), inner), max_size=4)
    return some.one_of(
        some.builds("({} {} {})".format, inner, some.sampled_from(OPERATORS), inner),
        some.builds("{}({})".format, some.sampled_from(sorted(FUNCTIONS)), arguments.map(",".join)),
        some.builds("({} if {} else {})".format, inner, inner, inner),
        some.builds("({} in [{}])".format, inner, arguments.map(",".join)),
        some.builds("({}{})".format, some.sampled_from(["not ", "-", "~"]), inner),
    )


def _repeated(before, middle, after):
    times = (MAX_LENGTH - len(middle)) // max(1, len(before + after))
    return before * times + middle + after * times


WELL_FORMED = some.recursive(some.sampled_from(ATOMS), _compound, max_leaves=8)
SOUP = some.lists(some.sampled_from(SCRAPS), max_size=8).map("".join)
BRIEF = some.lists(some.sampled_from(SCRAPS), max_size=2).map("".join)
TEXTS = WELL_FORMED | SOUP | some.text(CHARACTERS) | some.builds(_repeated, BRIEF, WELL_FORMED, BRIEF)
SIZES = some.sampled_from([0, 1, 7, -3, 2**62, 0.5, span(1, 8), span(-4, 2**62)])


@contextmanager
def refusing_clearly(kind=ValueError):
    try:
        yield
    except kind as error:
        message = str(error)
        assert 0 < len(message.encode()) < 20_000
        assert "\0" not in message


@settings(max_examples=600)
@given(TEXTS, SIZES, SIZES)
@example("N in (" + "1," * 240 + ")", 1, 1)
@example(r"T == '\x20\x20'", 1, 1)
def test_an_expression_is_refused_or_evaluates_and_reads_back_the_same(text, n, m):
    try:
        expression = Expression(text)
    except ValueError as error:
        with refusing_clearly():
            raise error
        return
    assert Expression(expression.text).text == expression.text  # this is what a set is stored with
    with refusing_clearly(SpecError), suppress(Undecided):
        expression.value(dict.fromkeys(expression.names, m) | {"N": n, "T": "float32"})


@pytest.mark.parametrize("parts", [("~", "N", ""), ("", "N", ".a"), ("", "N", "@N"), ("", "N", "()"), ("[", "", "]")])
def test_deep_nesting_of_what_is_not_allowed_is_refused(parts):
    """Not left to Hypothesis, which raises the recursion limit."""
    with pytest.raises(ValueError, match=r"nest|not allowed"):
        Expression(_repeated(*parts))


@settings(max_examples=300)
@given(some.text(CHARACTERS) | some.lists(some.sampled_from([*"NM_1=,= é\0\n\ud800", "N=1", ",M=2"])).map("".join))
@example(f"{'N' * 30_000}=1,{'N' * 30_000}=2")
def test_a_key_is_refused_or_has_one_spelling(text):
    fields = {}
    with refusing_clearly():
        fields = parse_key(text)
    assert parse_key(format_key(fields)) == fields


def _places(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, part in parts:
        yield (*path, name)
        yield from _places(part, (*path, name))


def _without_code(document):
    return json.loads(json.dumps(document), object_hook=lambda d: d | {"source": ""} if "source" in d else d)


_INDICES = {"name": "at", "shape": ["N"], "dtype": "int32", "init": {"kind": "indices", "high": "N"}}
_TILED = kernel("k", params={"B": [1, 2]}, requires=["N % B == 0"], groups={"g": "B"}, flags=["-O2"], defines={"D": 1})
_FULL = make_set(
    _TILED | {"headers": {"a.h": ""}, "scratch": [{"name": "s", "shape": ["B"], "dtype": "int8"}]},
    args=[X, _INDICES, Y | {"tolerance": {"rtol": 0.1}}, N, {"name": "alpha", "dtype": "float32", "value": 2}],
    name="full",
    key={"N": "anchor(N)"},
    groups={"g": {"priority": "N > 8", "ordered": True}},
    bounds=[{"ops_count": "N", "throughput": "peak_ops", "threshold": 0.5}],
)
_SEEDS = [_FULL, _without_code(next(s for s in builtin_sets() if s.name == "matmul").document)]
EDITS = some.sampled_from(_SEEDS).flatmap(
    lambda seed: some.tuples(some.just(seed), some.sampled_from(list(_places(seed))))
)
WORDS = some.sampled_from(["x", "k", "T", "int8", "complex64", "python", "cuda", "out", "generator", "cache", "cores"])
VALUES = some.recursive(
    some.none() | some.booleans() | some.integers() | some.just(10**400) | some.floats() | WORDS | TEXTS,
    lambda inner: some.lists(inner, max_size=3) | some.dictionaries(WORDS | BRIEF, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=400)
@given(EDITS, VALUES, some.none() | WORDS | BRIEF)
def test_a_set_is_refused_or_reads_back_as_the_same_version(edit, value, new_name):
    seed, (*path, last) = edit
    holder = document = copy.deepcopy(seed)
    for step in path:
        holder = holder[step]
    if new_name is not None and isinstance(holder, dict):
        holder[new_name] = holder.pop(last)
    else:
        holder[last] = value
    parsed = None
    with suppress(SpecError):
        parsed = KernelSet.parse(document)
    if parsed:
        assert KernelSet.parse(json.loads(json.dumps(parsed.document))).version == parsed.version
