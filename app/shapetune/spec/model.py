"""The set format, field by field. `validation.py` checks how the fields fit together."""

import keyword
import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from shapetune.spec.dtypes import DTYPES, dtype_named, is_dtype_variable
from shapetune.spec.expression import Expression
from shapetune.spec.strict import StrictModel
from shapetune.spec.strides import row_major

MAX_SOURCE = 1_000_000
MAX_EXPRESSIONS = 50_000
MAX_EXPRESSION_TEXT = 200_000
_NOT_YET = {"fields": "structs", "struct": "structs", "tensor_map": "tensor maps"}


def _matching(pattern: str, description: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text[:80]!r} is not {description}")
        return text

    return AfterValidator(check)


def _not_a_keyword(name: str) -> str:
    if keyword.iskeyword(name):
        raise ValueError(f"{name!r} is a keyword in expressions; choose another name")
    return name


class ExpressionBudget:
    """A validation's context. Parsing an expression takes a hundred times the time and memory of reading its text."""

    def __init__(self) -> None:
        self._count, self._length = 0, 0
        self._seen: set[str] = set()

    def spend(self, text: str) -> None:
        self._count += 1
        if self._count > MAX_EXPRESSIONS:
            raise ValueError(f"a set may have {MAX_EXPRESSIONS:,} expressions")
        if text not in self._seen:
            self._seen.add(text)
            self._length += len(text)
        if self._length > MAX_EXPRESSION_TEXT:
            raise ValueError(f"a set's different expressions may have {MAX_EXPRESSION_TEXT:,} characters together")


def _expression(value: object, info: ValidationInfo) -> Expression:
    if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("expected an expression or a finite number")
    if info.context:
        info.context.spend(str(value))
    return Expression(value)


def _number(value: object) -> float:
    if not isinstance(value, int | float) or not abs(value) < 1e308:
        raise ValueError("expected a finite number")
    return value


def _param_value(value: object) -> float | str:
    if isinstance(value, str) and not re.fullmatch(r"[\w .:*<>()+-]{1,64}", value, re.ASCII):
        raise ValueError(f"{value[:80]!r} is not a number or a short word")
    return value if isinstance(value, str) else _number(value)


def _stride(value: object) -> str | int:
    is_name = isinstance(value, str) and re.fullmatch(r"[A-Za-z_]\w{0,63}", value, re.ASCII)
    if not is_name and (type(value), value) != (int, 1):
        raise ValueError("expected a name for the stride, or 1")
    return _not_a_keyword(str(value)) if is_name else 1


def _dtype(name: str) -> str:
    return name if is_dtype_variable(name) else dtype_named(name).name


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _text(value: object) -> object:
    return value.text if isinstance(value, Expression) else value


_EXPRESSION_SCHEMA = WithJsonSchema({"type": ["string", "number"]})
Expr = Annotated[Expression, PlainValidator(_expression), PlainSerializer(_text), _EXPRESSION_SCHEMA]
ScalarValue = Annotated[
    Expression | float,
    PlainValidator(lambda value, info: _expression(value, info) if isinstance(value, str) else _number(value)),
    PlainSerializer(_text),
    _EXPRESSION_SCHEMA,
]
Number = Annotated[Any, PlainValidator(_number), WithJsonSchema({"type": ["number", "boolean"]})]
ParamValue = Annotated[Any, PlainValidator(_param_value), _EXPRESSION_SCHEMA]
Name = Annotated[str, _matching(r"\w[\w.+-]{0,63}", "a name of up to 64 letters, digits, '_', '-', '+' or '.'")]
Identifier = Annotated[str, _matching(r"[A-Za-z_]\w{0,63}", "an identifier"), AfterValidator(_not_a_keyword)]
Entry = Annotated[str, _matching(r"[A-Za-z_][\w:]{0,200}(<[\w\s,:<>()*/%+-]{1,300}>)?", "a function's name")]
HeaderName = Annotated[str, _matching(r"(\w[\w.+-]{0,80}/){0,8}\w[\w.+-]{0,80}", "a relative file name")]
DTypeName = Annotated[str, AfterValidator(_dtype)]
Source = Annotated[
    str,
    Field(max_length=MAX_SOURCE),
    # The same code saved on Windows is the same version.
    AfterValidator(lambda text: text.removeprefix("\ufeff").replace("\r\n", "\n")),
]
Shape = Annotated[list[Expr], Field(max_length=16)]
Stride = Annotated[str | int, PlainValidator(_stride), WithJsonSchema({"type": ["string", "integer"]})]
Extent = Annotated[list[Expr], BeforeValidator(_listed), Field(min_length=1, max_length=3)]
Conditions = Annotated[list[Expr], BeforeValidator(_listed), Field(max_length=32)]
Constants = Annotated[dict[Identifier, Annotated[str, Field(max_length=2000)]], Field(max_length=256)]
Language = Literal["cuda", "triton", "c", "c++", "python"]


class SpecModel(StrictModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _explain_absent_features(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for field, feature in _NOT_YET.items():
                if field in data:
                    raise ValueError(f"{field}: {feature} are not in the set format yet")
            if "source_file" in data:
                raise ValueError("source_file works in a set's file only; over HTTP, send source")
        return data


class Init(SpecModel):
    """How an input array is filled. A bare word stands for `{"kind": word}`."""

    kind: Literal["random", "zeros", "ones", "range", "indices", "permutation", "offsets", "generator"]
    low: Expr | None = None
    high: Expr | None = None
    source: Source | None = None
    entry: Identifier | None = None


class ToleranceSpec(SpecModel):
    """`precision` is the type whose rounding to expect, and `terms` how many inputs add up to one output."""

    rtol: float | None = Field(None, ge=0)
    atol: float | None = Field(None, ge=0)
    precision: Literal["bfloat16", "float16", "float32", "float64"] | None = None
    terms: int | None = Field(None, ge=1, le=2**62)


class Compare(SpecModel):
    """A Python function `(got, expected)` that says whether they agree. It may also take inputs by name."""

    source: Source
    entry: Identifier


class Arg(SpecModel):
    name: Identifier
    dtype: DTypeName
    shape: Shape | None = None
    role: Literal["in", "out", "inout"] = "in"
    value: ScalarValue | None = None
    init: Annotated[Init | None, BeforeValidator(lambda v: {"kind": v} if isinstance(v, str) else v)] = None
    memory: Literal["global", "constant"] = "global"
    tolerance: ToleranceSpec | None = None
    compare: Compare | None = None
    strides: list[Stride] | None = Field(None, max_length=16)
    layouts: list[Annotated[str, Field(max_length=64)]] | None = Field(None, max_length=32)

    @property
    def layout_variable(self) -> str | None:
        """The name that says how it lies in memory, if it takes more than the row-major layout."""
        return f"{self.name}_layout" if self.strides or self.layouts else None

    @property
    def row_major(self) -> str:
        """The word for its usual layout."""
        return row_major(len(self.shape or ()))

    @property
    def stride_names(self) -> dict[int, str]:
        """By axis."""
        return {axis: name for axis, name in enumerate(self.strides or ()) if isinstance(name, str)}

    @property
    def is_free(self) -> bool:
        return self.shape is None and not isinstance(self.value, Expression)


class Scratch(SpecModel):
    name: Identifier
    shape: Shape
    dtype: DTypeName
    zero: bool = False


class LaunchArg(SpecModel):
    """An argument's or a scratch array's name, or an expression, which is passed as `dtype`. In a recorded call,
    a pointer may lie `offset` elements into its array."""

    value: Expr
    dtype: DTypeName | None = None
    offset: int = Field(0, ge=0, le=2**48)


class LaunchSpec(SpecModel):
    entry: Entry | None = None
    grid: Extent | None = None
    block: Extent | None = None
    shared: Expr | None = None
    args: list[Annotated[LaunchArg, BeforeValidator(lambda v: v if isinstance(v, dict) else {"value": v})]] | None = (
        Field(None, max_length=128)
    )


class Packing(SpecModel):
    """Arrays that a kernel handles as vectors of these `widths`: in pairs, if `when` holds and they all pack."""

    widths: dict[Identifier, Expr] = Field(min_length=1, max_length=64)
    when: Expr = Field(default_factory=lambda: Expression(True))


class ConfigSpec(SpecModel):
    """One of a Triton kernel's listed configs. A bare table stands for `{"params": table}`."""

    params: dict[Identifier, ParamValue] = Field(min_length=1, max_length=64)
    grid: Extent | None = None
    constants: Constants = Field({})


def _config(value: object) -> object:
    return {"params": value} if isinstance(value, dict) and not isinstance(value.get("params"), dict) else value


class KernelSpec(LaunchSpec):
    """Code and how to call it: by its own `entry`, or by several `launches`."""

    language: Language
    source: Source
    headers: dict[HeaderName, Source] = Field({}, max_length=256)
    flags: list[Annotated[str, Field(max_length=200)]] = Field([], max_length=64)
    params: dict[Identifier, Annotated[list[ParamValue], BeforeValidator(_listed), Field(min_length=1)]] = Field(
        {}, max_length=64
    )
    defines: dict[Identifier, Expr] = Field({}, max_length=64)
    pack: Packing | None = None
    requires: Conditions = Field([])
    scratch: list[Scratch] = Field([], max_length=16)
    launches: list[LaunchSpec] | None = Field(None, min_length=1, max_length=32)
    constants: Constants = Field({})
    configs: list[Annotated[ConfigSpec, BeforeValidator(_config)]] = Field([], max_length=10_000)

    @model_validator(mode="after")
    def _take_params_from_configs(self) -> Self:
        if self.configs:
            names = self.configs[0].params.keys()
            if any(config.params.keys() != names for config in self.configs):
                raise ValueError(f"every one of its configs must have the same params: {', '.join(names)}")
            params = {n: list({str(c.params[n]): c.params[n] for c in self.configs}.values()) for n in names}
            if self.params not in ({}, params):
                raise ValueError("give params or configs, not both")
            self.__dict__["params"] = params
        return self

    def config_index(self, params: Mapping[str, Any]) -> int | None:
        """The place in `configs` of the first that has these params."""
        return self._config_indices.get(tuple(str(params[name]) for name in self.params))

    @cached_property
    def _config_indices(self) -> dict[tuple[str, ...], int]:
        places = reversed(list(enumerate(self.configs)))
        return {tuple(str(config.params[name]) for name in self.params): place for place, config in places}

    @property
    def steps(self) -> list[LaunchSpec]:
        return self.launches or [self]

    @property
    def expressions(self) -> list[Expression]:
        """All that turn a shape into a call."""
        found = [*self.defines.values(), *(size for array in self.scratch for size in array.shape)]
        for step in self.steps:
            found += [*(step.grid or ()), *(step.block or ()), *(arg.value for arg in step.args or ())]
            found += [step.shared] if step.shared else []
        return found + [size for config in self.configs for size in config.grid or () if size.names]


class TunableSpec(KernelSpec):
    name: Name
    groups: dict[Name, Expr] = Field({}, max_length=64)
    baseline: bool = False


class Reference(KernelSpec):
    name: Name = "reference"


class Group(SpecModel):
    priority: Expr = Field(default_factory=lambda: Expression(0))
    ordered: bool = False


class BoundSpec(SpecModel):
    ops_count: Expr
    throughput: Expr
    threshold: Expr


def _reference(value: object, info: ValidationInfo) -> "Reference | str":
    # Not a plain union, whose errors would speak of both alternatives.
    return value if isinstance(value, str) else Reference.model_validate(value, context=info.context)


class Recorded(SpecModel):
    """What makes a set the replay of one call of a Triton kernel, whose configs are its one tunable's.

    The result that most configs give is right, and the ranking is published for the `kernel` at this `version` and
    `key`, with each config under its entry in `names` and `digests`. `triton` is the release that the program had."""

    kernel: Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f]*$")]
    version: Annotated[str, _matching(r"[\w.+-]{1,200}", "a version")]
    key: Annotated[str, Field(max_length=4000, pattern=r"^[^\x00]*$")]
    names: list[Annotated[str, Field(max_length=4000, pattern=r"^[^\x00]*$")]] = Field(max_length=10_000)
    digests: list[Name] = Field([], max_length=10_000)
    triton: Annotated[str, _matching(r"[\w.+-]{1,200}", "a version")]
    interpreted: bool = False
    draws_random: bool = False


class SetSpec(SpecModel):
    name: Name
    description: str = Field("", max_length=10_000)
    args: list[Arg] = Field(min_length=1, max_length=64)
    leading: Identifier | None = None
    defaults: dict[Identifier, Expr] = Field({}, max_length=64)
    key: dict[Identifier, Expr] | None = Field(None, max_length=32)
    requires: Conditions = Field([])
    reference: Annotated[Reference | str, BeforeValidator(_reference)]
    bounds: list[BoundSpec] = Field([], max_length=8)
    groups: dict[Name, Group] = Field({}, max_length=64)
    timeout: float = Field(10.0, gt=0, le=3600)
    compile_timeout: float = Field(30.0, gt=0, le=3600)
    tunables: list[TunableSpec] = Field(min_length=1, max_length=1000)
    recorded: Recorded | None = None

    @property
    def arrays(self) -> list[Arg]:
        return [arg for arg in self.args if arg.shape is not None]

    @property
    def scalars(self) -> list[Arg]:
        return [arg for arg in self.args if arg.shape is None]

    @property
    def dimensions(self) -> list[str]:
        """The names that stand alone in an array's shape."""
        scalars = {arg.name for arg in self.scalars}
        sizes = (size for arg in self.arrays for size in arg.shape or ())
        return list(dict.fromkeys(size.text for size in sizes if size.is_name and size.text not in scalars))

    @property
    def dtype_variables(self) -> list[str]:
        return list(dict.fromkeys(arg.dtype for arg in self.arrays if arg.dtype not in DTYPES))

    @property
    def layout_variables(self) -> dict[str, Arg]:
        return {arg.layout_variable: arg for arg in self.arrays if arg.layout_variable}

    @property
    def stride_names(self) -> list[str]:
        return [name for arg in self.arrays for name in arg.stride_names.values()]

    def is_led(self, array: Arg) -> bool:
        """May a call give it any number of dimensions in place of its first?"""
        return bool(array.shape and array.shape[0].text == self.leading)

    @property
    def names_in_expressions(self) -> set[str]:
        """All that can change a key, a shape, a binary or a launch."""
        found = [*(self.key or {}).values(), *self.requires, *(size for arg in self.args for size in arg.shape or ())]
        found += [arg.value for arg in self.args if isinstance(arg.value, Expression)]
        for kernel in [*self.tunables, *([self.reference] if isinstance(self.reference, KernelSpec) else [])]:
            found += [*kernel.requires, *kernel.expressions]
        return {name for expression in found for name in expression.names}
