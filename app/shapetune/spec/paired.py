"""Which formulas may be computed in 16-bit pairs.

A formula is computed in float32 and rounded once. Pairs round at every step, and may overflow where float32
does not, so they give the same result only where a single step rounds and those after it cannot tell.
"""

from shapetune.spec.formula import Term

# These never round, and give the same whether their operands or their results are rounded.
_EXACT = ("negative", "absolute", "minimum", "maximum")


def in_pairs(term: Term) -> Term | None:
    """The term with a product and its sum made one `multiply_add`, or None if it needs float32."""
    match term:
        case str() | float():
            return term
        case (operation, *operands) if operation in _EXACT:
            paired = [in_pairs(operand) for operand in operands]
            return None if None in paired else (operation, *paired)
        case ("add", ("multiply", a, b), c) | ("add", c, ("multiply", a, b)):
            step: tuple[Term, ...] = ("multiply_add", a, b, c)
        case ("subtract", ("multiply", a, b), c):
            step = ("multiply_add", a, b, ("negative", c))
        case ("subtract", c, ("multiply", a, b)):
            step = ("multiply_add", ("negative", a), b, c)
        case ("add" | "subtract" | "multiply" | "square", *_):
            step = term
        case _:
            return None
    return step if all(map(_is_exact, step[1:])) else None


def _is_exact(term: Term) -> bool:
    return not isinstance(term, tuple) or (term[0] in _EXACT and all(map(_is_exact, term[1:])))
