"""Shapes told by their dimensions rather than their arrays: those of a sweep, one for a key, and guesses."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from shapetune.spec import strides
from shapetune.spec.dtypes import dtype_named
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import BUILD_FIELD, MAX_DIMENSION, Problem, RuledOut
from shapetune.spec.problem.binding import ArrayForm, bind
from shapetune.spec.properties import Properties
from shapetune.spec.validation import CACHE_FIELD
from shapetune.tuning.key import format_key, read_value

_GUESSED_DTYPES = ("float32", "float16", "bfloat16", "float64")
_GUESSED_SIZES = (1024, 64, 8, 3, 1)


def bind_named(
    kernel_set: KernelSet, device: Properties, named: Mapping[str, Any], cache: str | None = None
) -> Problem:
    """`named` has dimensions, dtype variables, layouts, scalars and arrays, in any mixture. An array is its form
    or its length. A dtype variable that is left out, and has no default, is float32."""
    spec = kernel_set.spec
    arrays, scalars = ([arg.name for arg in args] for args in (spec.arrays, spec.scalars))
    inputs: dict[str, ArrayForm] = {}
    variables: dict[str, Any] = {}
    for name, value in named.items():
        if name in arrays:
            inputs[name] = value if isinstance(value, tuple) else ([checked_size(name, value)], None)
        elif name in kernel_set.dimensions:
            variables[name] = checked_size(name, value)
        elif name in spec.dtype_variables:
            variables[name] = checked_dtype(name, value)
        elif name in kernel_set.layout_variables:
            variables[name] = checked_layout(kernel_set, name, value)
        elif name == BUILD_FIELD and value:  # as a recorded call's values may have it
            continue
        elif name not in scalars:
            raise SpecError("", unknown("name", name, settable_names(kernel_set)))
        elif not isinstance(value, int | float):
            raise SpecError(name, f"expected a number, not {value!r:.60}")
    problem = bind(kernel_set, device, inputs, {n: v for n, v in named.items() if n in scalars}, cache, known=variables)
    return problem.with_own_build() if BUILD_FIELD in named else problem


def bind_sweep(
    kernel_set: KernelSet,
    device: Properties,
    shapes: Mapping[str, Mapping[str, Any]],
    grid: Mapping[str, Sequence[Any]],
    cache: str | None = None,
) -> tuple[list[Problem], int]:
    """Each shape at each point of the grid, and how many points the set rules out. Each shape is under the words for
    its place, with which the field of an error in it starts."""
    problems: list[Problem] = []
    ruled_out: list[SpecError] = []
    for place, shape in (shapes or {"": {}}).items():
        if both := shape.keys() & grid.keys():
            raise SpecError(place, f"{min(both)} is in the grid too")
        for values in product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            try:
                problem = bind_named(kernel_set, device, {**shape, **point}, cache)
                problem.ensure_tunable()
                problems.append(problem)
            except SpecError as error:
                where = [place] * bool(place) + [f"{name}={value}" for name, value in point.items()]
                ruled_out.append(SpecError(", ".join(where), str(error)))
                if not (point and isinstance(error, RuledOut)):
                    raise ruled_out[-1] from None
    if not problems:
        raise ruled_out[0]
    return problems, len(ruled_out)


def inputs_of(problem: Problem, wanted: Collection[str] = ()) -> dict[str, ArrayForm]:
    """Arrays that bind to this shape again: those `wanted`, and as many more as carry every dimension and dtype.
    The plainest come first, since another's size may depend on the device."""
    spec, dimensions = problem.kernel_set.spec, set(problem.kernel_set.dimensions)
    layout = {array.name: array for array in problem.layout.arrays}
    unbound, inputs = {*dimensions, *spec.dtype_variables}, dict[str, ArrayForm]()
    is_plain = {arg.name: all(size.names <= dimensions for size in arg.shape or ()) for arg in spec.arrays}
    for arg in sorted(spec.arrays, key=lambda arg: (arg.name not in wanted, not is_plain[arg.name])):
        carried = {arg.dtype, *(size.text for size in arg.shape or ())}
        if (array := layout[arg.name]).strides or arg.name in wanted or unbound & carried:
            inputs[arg.name] = (
                (array.shape, array.dtype, array.strides) if array.strides else (array.shape, array.dtype)
            )
            unbound -= carried
    return inputs


def shape_of_key(
    kernel_set: KernelSet, device: Properties, fields: Mapping[str, str], given: Mapping[str, Any]
) -> Problem | None:
    """A shape that has this key, if `given` and the key's own values make one."""
    variables = _variables(kernel_set)
    named = {name: value for name, value in given.items() if name in variables}
    for field, expression in kernel_set.key_fields.items():
        if field in fields and len(read := expression.names & variables) == 1:
            named.setdefault(next(iter(read)), read_value(fields[field]))
    with suppress(SpecError):
        problem = bind_named(kernel_set, device, named, fields.get(CACHE_FIELD))
        if any(field.startswith(BUILD_FIELD) for field in fields):
            problem = problem.with_own_build()
        return problem if problem.key == format_key(fields) else None
    return None


def shape_again(kernel_set: KernelSet, device: Properties, values: Mapping[str, Any], cold: bool) -> Problem:
    """A stored shape, which may be from another version of the set."""
    named = {name: value for name, value in values.items() if name in {*_variables(kernel_set), BUILD_FIELD}}
    return bind_named(kernel_set, device, named, "cold" if cold else "warm")


def plausible_shapes(
    kernel_set: KernelSet, device: Properties, given: Mapping[str, Any], dims: set[str], dtypes: set[str]
) -> list[Problem]:
    """With guesses for the open `dims` and `dtypes`: one shape for each float type that the set takes. Then the same
    in the other layouts of each array that is not `given`."""
    dims, dtypes = dims - kernel_set.spec.defaults.keys(), dtypes - kernel_set.spec.defaults.keys()
    limited = dims & {name for condition in kernel_set.spec.requires for name in condition.names}
    problems, errors = [], []
    for dtype in _GUESSED_DTYPES if dtypes else _GUESSED_DTYPES[:1]:
        for size in _GUESSED_SIZES if limited else _GUESSED_SIZES[:1]:
            guessed = (
                dict.fromkeys(dims, _GUESSED_SIZES[0]) | dict.fromkeys(limited, size) | dict.fromkeys(dtypes, dtype)
            )
            try:
                problems.append(bind_named(kernel_set, device, {**guessed, **given}))
                break
            except SpecError as error:
                errors.append(error)
    if not problems:
        raise errors[0]
    return [*problems, *(other for problem in problems for other in _in_other_layouts(problem, given))]


def _in_other_layouts(problem: Problem, given: Collection[str]) -> Iterator[Problem]:
    for variable, array in problem.kernel_set.layout_variables.items():
        usual = array.row_major
        words = array.layouts or [usual[::-1], f"{usual[0]}+{usual[1:]}"]
        for word in () if variable in given or array.name in given else words:
            with suppress(SpecError):
                yield bind_named(problem.kernel_set, problem.device, {**problem.values, variable: word})


def settable_names(kernel_set: KernelSet) -> set[str]:
    return _variables(kernel_set) | {arg.name for arg in kernel_set.spec.arrays}


def _variables(kernel_set: KernelSet) -> set[str]:
    spec = kernel_set.spec
    free = (arg.name for arg in spec.scalars if arg.is_free)
    return {*kernel_set.dimensions, *spec.dtype_variables, *kernel_set.layout_variables, *free}


def checked_size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= MAX_DIMENSION:
        raise SpecError(name, f"expected a whole number from 1 to 2**48, not {value!r:.60}")
    return value


def checked_layout(kernel_set: KernelSet, name: str, value: Any) -> str:
    try:
        strides.parts(str(value)[:400], len(kernel_set.layout_variables[name].shape or ()))
    except ValueError as error:
        raise SpecError(name, str(error)) from None
    return str(value)


def checked_dtype(name: str, value: Any) -> str:
    try:
        return dtype_named(str(value)).name
    except ValueError as error:
        raise SpecError(name, str(error)) from None
