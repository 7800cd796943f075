"""Checks that a set's fields fit together. Each expression also learns its field here, for later messages."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from shapetune.spec import flags, strides
from shapetune.spec.dtypes import DTYPES, DType
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.expression import Expression
from shapetune.spec.model import Arg, Init, KernelSpec, LaunchSpec, Packing, Reference, SetSpec
from shapetune.spec.packing import FACTOR_MACRO, ITEM_SUFFIX, WIDTH_SUFFIX
from shapetune.spec.properties import PROPERTY_NAMES
from shapetune.tuning.plan import PRIORITIES

CACHE_FIELD = "cache"
_INIT_FIELDS = {"range": {"low", "high"}, "indices": {"high"}, "offsets": {"high"}, "generator": {"source", "entry"}}
_ONLY_IN_TRITON = ("constants", "configs")
_NOT_IN = {
    "python": ("headers", "flags", "launches", "args", *_ONLY_IN_TRITON),
    "triton": ("headers", "flags", "launches"),
}
INIT_ADVICE = (
    "random integers are rarely valid input, so say how to fill it with `init`: "
    '"zeros", "permutation", {"kind": "range", "low": 0, "high": 100}, {"kind": "indices", "high": "N"}, '
    '{"kind": "offsets", "high": "N"} or a generator'
)


def validate(spec: SetSpec) -> None:
    scalars = [arg.name for arg in spec.scalars]
    own = [*spec.dimensions, *spec.dtype_variables, *spec.layout_variables, *spec.stride_names, *scalars]
    _distinct("args", [*own, *(arg.name for arg in spec.arrays)], "an argument, a dimension or a dtype variable")
    _distinct("tunables", [tunable.name for tunable in spec.tunables], "a tunable")
    if all(arg.role == "in" for arg in spec.args):
        raise SpecError("args", 'no argument has the role "out" or "inout", so there is nothing to check')
    visible = PROPERTY_NAMES | set(own)

    underived = {arg.name for arg in spec.scalars if not arg.is_free}
    for index, arg in enumerate(spec.args):
        _dtype(f"args[{index}].dtype", arg.dtype, spec)
        if arg.shape is None:
            _scalar(f"args[{index}]", arg, visible - underived)
            underived.discard(arg.name)
        else:
            _array(f"args[{index}]", arg, visible)
            _strides(f"args[{index}]", arg, spec)
    _leading(spec)
    _defaults(spec)

    _each("key", spec.key or {}, visible)
    for name, expression in (spec.key or {}).items():
        if name == CACHE_FIELD or (name in [*spec.dtype_variables, *spec.layout_variables] and expression.text != name):
            raise SpecError(f"key.{name}", "this field's name is taken")
    _each("requires", spec.requires, visible)
    for index, bound in enumerate(spec.bounds):
        _each(f"bounds[{index}]", dict(bound), visible)

    key_scope = PROPERTY_NAMES | set(key_fields(spec))
    for name, group in spec.groups.items():
        _priority(f"groups.{name}.priority", group.priority, key_scope)
    for index, tunable in enumerate(spec.tunables):
        field = f"tunables[{index}]"
        _kernel(field, tunable, spec, visible)
        if tunable.baseline and tunable.groups:
            raise SpecError(f"{field}.groups", "a baseline is outside the plan, so it has no groups")
        for name, priority in tunable.groups.items():
            if name not in spec.groups:
                raise SpecError(f"{field}.groups", unknown("group", name, spec.groups))
            _priority(f"{field}.groups.{name}", priority, key_scope | set(tunable.params))
    if isinstance(spec.reference, Reference):
        _kernel("reference", spec.reference, spec, visible)
    if spec.recorded and [len(tunable.configs) for tunable in spec.tunables] != [len(spec.recorded.names)]:
        raise SpecError("recorded.names", "a recorded call has one tunable, and a name for each of its configs")


def validate_flags(spec: SetSpec) -> None:
    kernels: dict[str, KernelSpec] = {f"tunables[{index}]": tunable for index, tunable in enumerate(spec.tunables)}
    for field, kernel in (
        kernels | ({"reference": spec.reference} if isinstance(spec.reference, KernelSpec) else {})
    ).items():
        for index, flag in enumerate(kernel.flags):
            if not flags.is_allowed(kernel.language, flag):
                problem = f"{flag!r} is not an optimisation or language option for {kernel.language}"
                raise SpecError(f"{field}.flags[{index}]", problem)


def key_fields(spec: SetSpec) -> dict[str, Expression]:
    integers = [a.name for a in spec.scalars if a.is_free and a.dtype in DTYPES and DTYPES[a.dtype].exact]
    exact = [
        *spec.dtype_variables,
        *spec.layout_variables,
        *([*spec.dimensions, *integers] if spec.key is None else []),
    ]
    return {name: Expression(name, "key") for name in exact} | (spec.key or {})


def fit_scalar(field: str, value: float, dtype: DType) -> float:
    """`value` as the Python type that goes with `dtype`."""
    if dtype.kind == "complex":
        raise SpecError(field, "complex scalars are not in the set format yet; pass two real ones")
    if not dtype.lowest <= value <= dtype.highest or (dtype.exact and value != int(value)):
        raise SpecError(field, f"{value} does not fit in {dtype.name}")
    return int(value) if dtype.exact else float(value)


def _scalar(field: str, arg: Arg, visible: Collection[str]) -> None:
    if arg.role != "in" or arg.init or arg.tolerance or arg.compare or arg.layout_variable or arg.memory != "global":
        raise SpecError(field, f"{arg.name} has no shape, so it is a scalar and takes only a dtype and a value")
    if arg.value is None:
        raise SpecError(f"{field}.value", f"{arg.name} needs a value (for a scalar) or a shape (for an array)")
    if isinstance(arg.value, Expression):
        _expression(f"{field}.value", arg.value, visible)
    elif arg.dtype in DTYPES:
        fit_scalar(f"{field}.value", arg.value, DTYPES[arg.dtype])


def _array(field: str, arg: Arg, visible: Collection[str]) -> None:
    _each(f"{field}.shape", arg.shape or [], visible, lowest=1)
    if arg.value is not None:
        raise SpecError(f"{field}.value", "an array is filled by init; only a scalar has a value")
    if arg.memory == "constant" and arg.role != "in":
        raise SpecError(f"{field}.memory", "constant memory cannot be written")
    if (arg.tolerance or arg.compare) and arg.role == "in":
        raise SpecError(f"{field}.{'tolerance' if arg.tolerance else 'compare'}", "only outputs are compared")
    if arg.tolerance and arg.compare:
        raise SpecError(f"{field}.tolerance", "compare decides alone, so a tolerance would have no effect")
    if arg.init and arg.role == "out":
        raise SpecError(f"{field}.init", 'an "out" array is poisoned before each run; use the role "inout"')
    if arg.init:
        _init(f"{field}.init", arg.init, visible)
    elif arg.role != "out" and arg.dtype in DTYPES and DTYPES[arg.dtype].kind == "int":
        raise SpecError(f"{field}.init", f"{arg.name} is an integer array: {INIT_ADVICE}")


def _strides(field: str, arg: Arg, spec: SetSpec) -> None:
    shape = arg.shape or []
    for size in shape:
        if read := size.names & {*spec.layout_variables, *spec.stride_names}:
            raise SpecError(size.field, f"a size cannot depend on {min(read)}")
        if arg.layout_variable and (read := size.names & {s.name for s in spec.scalars if not s.is_free}):
            raise SpecError(
                size.field, f"a strided array's size cannot read the derived scalar {min(read)}; spell it out"
            )
    if arg.layout_variable and arg.memory == "constant":
        raise SpecError(f"{field}.memory", "an array in constant memory is row-major")
    if arg.strides is not None and len(arg.strides) != len(shape):
        raise SpecError(f"{field}.strides", f"{arg.name} has {len(shape)} dimensions, and needs a stride for each")
    if 1 in (arg.strides or ())[:-1]:
        raise SpecError(f"{field}.strides", "only the last may be 1, since every array may be row-major")
    for index, word in enumerate(arg.layouts or ()):
        try:
            strides.parts(word, len(shape))
        except ValueError as error:
            raise SpecError(f"{field}.layouts[{index}]", str(error)) from None
        if word != strides.without_gap_sizes(word):
            raise SpecError(f"{field}.layouts[{index}]", "a gap may have any size here, so write only its +")


def _leading(spec: SetSpec) -> None:
    firsts = {arg.shape[0].text for arg in spec.arrays if arg.shape} & set(spec.dimensions)
    if spec.leading and spec.leading not in firsts:
        raise SpecError("leading", unknown("first dimension", spec.leading, firsts))


def _defaults(spec: SetSpec) -> None:
    variables = {*spec.dimensions, *spec.dtype_variables}
    for name, expression in spec.defaults.items():
        if name not in variables:
            raise SpecError("defaults", unknown("dimension or dtype variable", name, variables))
        readable = set(spec.dtype_variables) - spec.defaults.keys() if name in spec.dtype_variables else set()
        _expression(
            f"defaults.{name}", expression, readable, None if name in spec.dtype_variables else 1, "dtype variable"
        )


def _init(field: str, init: Init, visible: Collection[str]) -> None:
    given = {name: value for name, value in init if value is not None and name != "kind"}
    wanted = _INIT_FIELDS.get(init.kind, set())
    if set(given) != wanted:
        raise SpecError(field, f"{init.kind} takes {' and '.join(sorted(wanted)) or 'no other field'}")
    _each(field, {name: value for name, value in given.items() if isinstance(value, Expression)}, visible)


def _kernel(field: str, kernel: KernelSpec, spec: SetSpec, visible: frozenset[str]) -> None:
    taken = [*spec.dimensions, *spec.dtype_variables, *spec.layout_variables, *spec.stride_names]
    taken += [arg.name for arg in spec.args]
    scratch = [array.name for array in kernel.scratch]
    _distinct(f"{field}.params", [*taken, *kernel.params], "a param, an argument or a dimension")
    _distinct(f"{field}.scratch", [*taken, *kernel.params, *scratch], "an array, a param or a dimension")
    _distinct(f"{field}.defines", [*kernel.params, *spec.dtype_variables, *kernel.defines], "a macro")
    for name, values in kernel.params.items():
        _distinct(f"{field}.params.{name}", map(str, values), "a value")
    visible |= set(kernel.params)
    _each(f"{field}.requires", kernel.requires, visible)
    _each(f"{field}.defines", kernel.defines, visible)
    for index, array in enumerate(kernel.scratch):
        _each(f"{field}.scratch[{index}].shape", array.shape, visible, lowest=1)
        _dtype(f"{field}.scratch[{index}].dtype", array.dtype, spec)
    if kernel.pack:
        _packing(f"{field}.pack", kernel.pack, kernel, spec)

    for name in _NOT_IN.get(kernel.language, _ONLY_IN_TRITON):
        if getattr(kernel, name):
            raise SpecError(f"{field}.{name}", f"a {kernel.language} kernel takes none")
    if kernel.language == "triton":
        _triton(field, kernel, visible)
    for name in LaunchSpec.model_fields if kernel.launches else ():
        if getattr(kernel, name) is not None:
            raise SpecError(f"{field}.{name}", "with launches, this goes inside each launch")
    arrays = {*scratch, *(arg.name for arg in spec.arrays)}
    for index, launch in enumerate(kernel.steps):
        where = f"{field}.launches[{index}]" if kernel.launches else field
        _launch(where, launch, kernel.language, visible)
        for position, arg in enumerate(launch.args or ()):
            bare_array = arg.value.text in arrays and arg.dtype is None
            _expression(f"{where}.args[{position}]", arg.value, visible | arrays if bare_array else visible)
            _dtype(f"{where}.args[{position}].dtype", arg.dtype or "int32", spec)
            if arg.offset and not (bare_array and spec.recorded):
                raise SpecError(f"{where}.args[{position}].offset", "only a recorded call's arrays have one")


def _triton(field: str, kernel: KernelSpec, visible: Collection[str]) -> None:
    if kernel.grid is None and not (kernel.configs and all(config.grid for config in kernel.configs)):
        raise SpecError(f"{field}.grid", "a triton kernel needs one")
    for index, config in enumerate(kernel.configs):
        _each(f"{field}.configs[{index}].grid", config.grid or [], visible, lowest=1)
        if (first := kernel.config_index(config.params)) != index:
            raise SpecError(f"{field}.configs[{index}]", f"it has the same params as configs[{first}]")


def _packing(field: str, pack: Packing, kernel: KernelSpec, spec: SetSpec) -> None:
    if kernel.language != "cuda":
        raise SpecError(field, "only a cuda kernel has packed types")
    arrays = [*(arg.name for arg in spec.arrays), *(array.name for array in kernel.scratch)]
    for name in pack.widths:
        if name not in arrays:
            raise SpecError(f"{field}.widths", unknown("array", name, arrays))
    given = [FACTOR_MACRO, *(name + suffix for name in pack.widths for suffix in (ITEM_SUFFIX, WIDTH_SUFFIX))]
    _distinct(field, [*kernel.params, *kernel.defines, *spec.dtype_variables, *given], "a macro or a type")
    # No dimension or scalar, so that one binary and one factor serve every shape.
    visible, what = {*PROPERTY_NAMES, *spec.dtype_variables, *kernel.params}, "param or dtype variable"
    _expression(f"{field}.when", pack.when, visible, what=what)
    for name, width in pack.widths.items():
        _expression(f"{field}.widths.{name}", width, visible, lowest=1, what=what)


def _launch(field: str, launch: LaunchSpec, language: str, visible: Collection[str]) -> None:
    if launch.entry is None:
        raise SpecError(f"{field}.entry", "name the function to call")
    if language in ("c", "python", "triton") and not launch.entry.isidentifier():
        raise SpecError(f"{field}.entry", f"{language} has no templates or namespaces")
    for name in ("block", "shared") if language == "triton" else ("grid", "block", "shared"):
        if language != "cuda" and getattr(launch, name) is not None:
            raise SpecError(f"{field}.{name}", "only a cuda kernel has this")
        if language == "cuda" and name != "shared" and getattr(launch, name) is None:
            raise SpecError(f"{field}.{name}", "a cuda kernel needs a grid and a block")
    _each(f"{field}.grid", launch.grid or [], visible, lowest=1)
    _each(f"{field}.block", launch.block or [], visible, lowest=1)
    if launch.shared:
        _expression(f"{field}.shared", launch.shared, visible, lowest=0)


def _dtype(field: str, name: str, spec: SetSpec) -> None:
    if name not in DTYPES and name not in spec.dtype_variables:
        raise SpecError(field, f"no array has the dtype variable {name}, so a request cannot bind it")


def _priority(field: str, expression: Expression, visible: Collection[str]) -> None:
    _expression(field, expression, visible, what="key field")
    if not expression.names:
        expression.integer({}, PRIORITIES[0], PRIORITIES[-1])


def _each(
    field: str,
    expressions: Mapping[str, Expression] | list[Expression],
    visible: Collection[str],
    lowest: int | None = None,
) -> None:
    if isinstance(expressions, list):
        labelled = {f"{field}[{index}]": expression for index, expression in enumerate(expressions)}
    else:
        labelled = {f"{field}.{name}": expression for name, expression in expressions.items()}
    for label, expression in labelled.items():
        _expression(label, expression, visible, lowest)


def _expression(
    field: str, expression: Expression, visible: Collection[str], lowest: int | None = None, what: str = "name"
) -> None:
    expression.field = field
    for name in sorted(expression.names):
        if name not in visible:
            raise SpecError(field, unknown(what, name, visible))
    if lowest is not None and not expression.names:
        expression.integer({}, lowest)


def _distinct(field: str, names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SpecError(field, f"{name!r} is used twice as {what}")
