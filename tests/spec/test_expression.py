import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from shapetune.spec.expression import Expression
from shapetune.spec.span import Undecided, ends, span

OPERATORS = ["+", "-", "*", "//", "%", "<", "<=", "==", "!=", ">", "and", "or", "&", "/"]
TEXTS = some.recursive(
    some.sampled_from(["A", "B", "A", "0", "1", "2", "4", "7"]),
    lambda inner: some.one_of(
        some.builds("({} {} {})".format, inner, some.sampled_from(OPERATORS), inner),
        some.builds("{}({}, {})".format, some.sampled_from(["min", "max"]), inner, inner),
        some.builds("({} if {} else {})".format, inner, inner, inner),
        some.builds("({} < {} <= {})".format, inner, inner, inner),
        some.builds("({} in (1, {}))".format, inner, inner),
        some.builds("({} {})".format, some.sampled_from(["not", "-"]), inner),
    ),
    max_leaves=8,
)


def evaluate(text, **scope):
    return Expression(text).value(scope)


@settings(max_examples=400)
@given(TEXTS, some.integers(-9, 9), some.integers(-9, 9))
def test_an_expression_means_what_it_does_in_python(text, a, b):
    try:
        value = evaluate(text, A=a, B=b)
    except ValueError as error:
        assert "by zero" in str(error) or "unsupported operand" in str(error)
    else:
        assert value == eval(text, {"A": a, "B": b})


@settings(max_examples=600)
@given(TEXTS, some.integers(-3, 9), some.integers(1, 6), some.integers(-2, 9), some.integers(0, 3))
def test_what_a_span_gives_holds_for_each_of_its_values(text, a, a_width, b, b_width):
    with suppress(Undecided, ValueError):
        low, high = ends(evaluate(text, A=span(a, a + a_width), B=span(b, b + b_width)))
        for x in range(a, a + a_width + 1):
            for y in range(b, b + b_width + 1):
                assert low <= evaluate(text, A=x, B=y) <= high


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("cdiv(N, 64)", 16),
        ("anchor(N)", 1024),
        ("anchor(N, 2048)", 2048),
        ("anchor(N, max=512, base=4)", 512),
        ("anchor(N, None, None, 10)", 1000),
        ("sizeof(T) * 2**3", 16),
        ("T == 'float16' and N >> 1", 500),
        ("T not in ['float32']", True),
        (" N\n + 1", 1001),
    ],
)
def test_functions_and_text(text, value):
    assert evaluate(text, N=1000, T="float16") == value


@pytest.mark.parametrize(
    "text",
    [
        *("9**9**9", "N**N**N", "1 << 10**9", "N << N**5", "T * 10**9", "T % N", "1e308 * N * N", "(-N) ** 0.5"),
        *("__import__('os')", "N.real", "[1] * 9", "(lambda: 1)()", "[n for n in T]", "f'{N}'", "(N := 1)", "T[0]"),
        *("1 / 0", "anchor(N, base=1)", "max()", "min(*T)", "", "N +", "1\0", "-" * 499 + "N", "(" * 240 + ")" * 240),
        *("+".join("N" * 400), "9" * 400, "cdiv(N, 2, x=1)", "None", "1j"),
    ],
)
def test_what_is_unsafe_or_meaningless_is_refused_quickly(text):
    started = time.process_time()
    with pytest.raises(ValueError, match=r"\w"):
        evaluate(text, N=1000, T="float32")
    assert time.process_time() - started < 1
